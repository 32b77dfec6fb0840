"""GEM's games and generated puzzles. An engine for `worker.py`."""

import difflib
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gem.envs.registration import ENV_REGISTRY, make  # pyright: ignore[reportMissingImports]

SHOWN = 200  # of the latest messages
STEP_CAP = 500  # where a game names no limit
# These puzzles give an answer to `eval`, so they get none that holds more than mathematics.
EVALUATED = {"binary_matrix", "countdown", "intermediate_integration", "n_queens", "polynomial_multiplication"}
EVALUATED |= {"puzzle24", "simple_integration", "spiral_matrix", "string_insertion"}
MATHEMATICS = re.compile(r"(?a)(\\boxed|[\d\s+*/^=.,(){}\[\]-]|([A-E]+|\w|a?(sin|cos|tan)h?|exp|log|ln|sqrt|pi)\b)*+")


class Game:
    actions, default_action = (), ""

    def __init__(self, task: str, **options: Any) -> None:
        if task not in ENV_REGISTRY:
            near = difflib.get_close_matches(task, ENV_REGISTRY, 3, 0)
            raise ValueError(f"GEM has no such game. The nearest names are {', '.join(near)}.")
        self._puzzle, self._told = task.startswith("rg:"), []
        self._evaluated = task.removeprefix("rg:") in EVALUATED
        # A puzzle is drawn from a list, and in GEM's own list of 500, test seeds would meet those of training.
        self._game = make(task, **({"size": 10**9} if self._puzzle else {}) | options)
        known = [name for name in inspect.signature(type(self._game)).parameters if name != "_"]
        if unknown := sorted(options.keys() - known):  # GEM would ignore it
            raise ValueError(f"It has no option {unknown[0]!r}. It has: {', '.join(known)}.")
        turns = None if task.endswith("-random") else getattr(self._game, "max_turns", None)
        self.step_cap = 1 if self._puzzle else turns or STEP_CAP

    def reset(self, seed: int) -> Any:
        self._mission, info = self._game.reset(seed % 2**32)
        return self._seen(info), {}

    def step(self, action: str) -> Any:
        """GEM reads the move from a box, which an agent need not write."""
        action = "" if self._evaluated and not MATHEMATICS.fullmatch(action) else action
        said, reward, terminated, truncated, info = self._game.step(_boxed(action))
        self._told.append("That was your answer." if self._puzzle else said)
        won = bool(reward >= 1 if self._puzzle else said.startswith("Congratulations"))
        return self._seen(info), float(reward), bool(terminated), bool(truncated and not terminated), {"won": won}

    def moves(self) -> Iterator[str]:
        with suppress(NotImplementedError):  # not every game can draw one
            while True:
                yield self._game.sample_random_action()

    def close(self) -> None:
        """It holds nothing."""

    def _seen(self, info: dict[str, Any]) -> dict[str, str]:
        text = "\n".join([*self._told[-SHOWN:], info.get("suffix", "")]).strip()
        return {"mission": self._mission.strip(), "text": text or "Give your answer."}


def _boxed(action: str) -> str:
    return action if "\\boxed{" in action else f"\\boxed{{{action}}}"
