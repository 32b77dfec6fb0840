"""The games that are played in another process, and the Python that each needs."""

import sys
from pathlib import Path
from typing import Any

from ..base import Observation
from ..errors import BadInput
from ..extras import imported, need, own_python
from ..hosting import Hosted


class NetHack(Hosted):
    game, engine = "nethack", "nethack.engine:NetHack"

    def __init__(self, task: str = "score") -> None:
        super().__init__(task)

    @staticmethod
    def python() -> Path:
        """`nle` has no wheel for a later Python, and MiniHack imports `pkg_resources`."""
        return own_python("nethack", ">=3.11,<3.14", "nle>=1.3,<1.4", "minihack>=1.0.2,<1.1", "setuptools<81")


class MiniHack(NetHack):
    """`levels` is a folder with Boxoban's levels, if they are not where MiniHack's own script puts them."""

    game, engine = "minihack", "nethack.engine:MiniHack"

    def __init__(self, task: str, levels: str | None = None) -> None:
        Hosted.__init__(self, task, levels=levels and str(Path(str(levels)).expanduser().resolve()))


class GEM(Hosted):
    game, engine = "gem", "gem:Game"

    def __init__(self, task: str, **options: Any) -> None:
        if task.partition(":")[0] not in ("game", "rg"):  # of the others, some run a model's code unconfined
            raise BadInput(
                f"GEM's games (gem/game:Sudoku-v0-easy) and generated puzzles (gem/rg:leg_counting) can be played, "
                f"but not {task!r}. Give a set of questions as a data set."
            )
        super().__init__(task, **options)

    @staticmethod
    def python() -> Path:
        """`gem-llm` refuses a later Python, and pins old releases. Its crosswords also need pandas."""
        return own_python("gem", "3.11", "gem-llm==0.1.0", "pandas")


class TextArena(Hosted):
    """`opponent` names a function from all that a player has been told to its move. Without it, they play at random."""

    game, engine = "textarena", "textarena:Game"

    def __init__(self, task: str, opponent: str | None = None, **options: Any) -> None:
        self._opponent = None if opponent in (None, "random") else imported(str(opponent))
        self.free = self._opponent is None
        super().__init__(task, **options, at_random=self.free)

    @staticmethod
    def python() -> Path:
        need("textarena", "textarena")
        return Path(sys.executable)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        observation, info = super().reset(seed=seed)
        return self._answered((observation, 0.0, False, False, info))[::4]

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        return self._answered(super().step(action))

    def _answered(self, result: Any) -> Any:
        while self._opponent and result[4].get("opponent"):
            result = super().step(str(self._opponent("{mission}\n\n{text}".format_map(result[0]))))
        return result
