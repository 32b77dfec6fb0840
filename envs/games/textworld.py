"""TextWorld: text adventures, each generated from its seed when it is first played."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..base import Observation, TextEnv
from ..errors import BadInput
from ..extras import cache_folder, require

# For each task: its generator's flags, the default and the highest level, and the mission.
TASKS = {
    "coin_collector": ("tw-coin_collector --level {level}", 10, 300, "Explore the rooms, find the coin and take it."),
    "treasure_hunter": (
        "tw-treasure_hunter --level {level}",
        15,
        30,
        "Find {} and take it. Taking the wrong treasure loses.",
    ),
    "the_cooking_game": (
        "tw-cooking --recipe {level} --take {level} --go 6 --open --cook --cut",
        3,
        5,
        "Read the cookbook in the kitchen, follow its recipe, prepare the meal and eat it.",
    ),
}
_GENERATING = threading.BoundedSemaphore(os.cpu_count() or 1)
_LOADING = threading.Lock()  # TextWorld's parser of game logic is one object for the whole process


class TextWorld(TextEnv):
    game = "textworld"
    default_action = "look"
    step_cap = 80

    def __init__(self, task: str, level: int | None = None) -> None:
        super().__init__()
        flags, default, highest, self._mission = TASKS[task]
        level = default if level is None else level
        if not isinstance(level, int) or not 1 <= level <= highest:
            raise BadInput(f"level must be a whole number from 1 to {highest}, not {level!r}.")
        self._package, self._env = require("textworld", "textworld"), None
        self._flags, self._folder = flags.format(level=level).split(), cache_folder("textworld") / f"{task}-{level}"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        path, listed = self._generated(seed), bool(options and options.get("reference"))  # listing commands is slow
        wanted = dict.fromkeys(("objective", "score", "max_score", "won", "lost"), True)
        with _LOADING:
            self._env = self._package.start(
                str(path), self._package.EnvInfos(**wanted, admissible_commands=listed, extras=["walkthrough"])
            )
            self._env.seed(1)
            self._state = self._env.reset()
        game = self._state["game"]
        self._walkthrough, self._room = list(self._state.get("extra.walkthrough") or game.walkthrough or ()), ""
        self._goal = self._mission.format(
            "the " + (self._walkthrough or [""])[-1].removeprefix("take ").partition(" from ")[0]
        )
        return self.observe()

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Commands for the interpreter are not played: they would write files, or take moves back."""
        command = " ".join(
            re.sub(r"[^a-z0-9' -]", " ", action.lower().splitlines()[0] if action.strip() else "").split()
        )[:120]
        if not command or re.search(
            r"\b(save|restore|restart|undo|quit|q|(un|no|tran)?script|then|tw-\S*|print_state|enable|disable|tree|scope)\b",
            command,
        ):
            command = self.default_action
        before = self._state["score"]
        self._state, score, done = self._env.step(command)  # pyright: ignore[reportOptionalMemberAccess]
        observation, info = self.observe()
        return observation, float(score - before), bool(done), False, info

    def observe(self) -> tuple[Observation, dict[str, Any]]:
        state = self._state
        text = state.feedback.rpartition(state["objective"] or "\0")[2]
        text = re.sub(
            r"\n\s*\n+", "\n", re.sub(r">[^\n>]*-=.*=-\s*\d+/\d+\s*$|>\s*$", "", text)
        ).strip()  # the status line
        self._room = next(reversed(re.findall(r"-= (.*?) =-", text)), self._room)
        progress = 1.0 if state["won"] else state["score"] / (state["max_score"] or 1)
        return Observation(mission=self._goal, text=text), {
            "pose": self._room,
            "won": bool(state["won"]),
            "progress": progress,
        }

    def possible_actions(self) -> tuple[str, ...]:
        return tuple(self._state.get("admissible_commands") or ())

    def solver_action(self) -> str | None:
        return self._walkthrough.pop(0) if self._walkthrough else None

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = None

    def _generated(self, seed: int) -> Path:
        game = self._folder / str(seed) / "game.z8"
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / f"{seed}.lock"):
            if not game.exists():
                with _GENERATING, tempfile.TemporaryDirectory(dir=self._folder) as unfinished:
                    self._generate(seed, Path(unfinished, "made", game.name))
                    shutil.move(Path(unfinished, "made"), game.parent)
        return game

    def _generate(self, seed: int, path: Path) -> None:
        """Some seeds give no game of the wanted kind, and pass on to another."""
        for attempt in range(10):
            dice = (seed + attempt * 1_000_003) % (2**32 - 1) + 1  # 0 would stand for a random seed
            command = [
                sys.executable,
                "-P",
                Path(sysconfig.get_path("scripts"), "tw-make"),
                *self._flags,
                "--seed",
                str(dice),
                "--output",
                str(path),
                "-f",
            ]
            done = subprocess.run(
                command, capture_output=True, text=True, env=os.environ | {"PYTHONHASHSEED": "0"}, check=False
            )
            if not done.returncode:
                return
            if "GenerationError" not in done.stderr:
                break
        raise RuntimeError(f"TextWorld could not generate a game: {done.stderr.strip()[-300:]}")  # pyright: ignore[reportPossiblyUnboundVariable]
