"""The engines, for `worker.py`."""

import functools
import random
import sys
from typing import Any

import gymnasium
import nle.nethack  # pyright: ignore[reportMissingImports]
from minihack.envs import boxohack  # pyright: ignore[reportMissingImports]

from .keys import vocabulary
from .progress import progress
from .scene import KEYS, describe, message

LEVELS = boxohack.LEVELS_PATH
IDLE_LIMIT = 150  # steps in a row in which no game time passes
PAGES = 50  # of --More-- that are turned after one action
MISSIONS = {
    "Boxoban": "Push every boulder onto a fountain.",
    "CorridorBattle": "Reach the staircase down. Monsters are in the way.",
    "Quest": "Reach the staircase down. You will need items to cross the lava.",
    "": "Explore until you find the staircase down, and step onto it.",
}


class Dungeon:
    mission: str
    _keys: dict[str, int]  # for each action
    _env: Any = None

    @property
    def actions(self) -> list[str]:
        return list(self._keys)

    def _open(self, seed: int) -> Any:
        raise NotImplementedError

    def _outcome(self, reward: float) -> dict[str, Any]:
        raise NotImplementedError

    def reset(self, seed: int) -> Any:
        self._env = env = self._open(seed)
        env.seed(seed, seed, reseed=False)
        self._seen, self._idle, self._best = env.reset()[0], 0, 0.0
        self._said = message(self._seen)
        return self._observe(), self._outcome(0)

    def step(self, action: str) -> Any:
        env, key, turn, total, said = self._env, self._keys[action], self._turn, 0.0, []
        done = False
        for _ in range(PAGES):
            seen, reward, done, _, _ = env.step(env.actions.index(key))
            total, key = total + reward, ord("\r")
            said.append(message(seen))
            if done or key not in env.actions or b"--More--" not in seen["tty_chars"].tobytes():
                break
        self._said, self._idle = " ".join(filter(None, said)), self._idle + 1 if turn == self._turn else 0
        # At the end, its arrays are blank.
        over = {"mission": self.mission, "text": f"{self._said} The game is over.".strip()}
        info = {"blocked": self._idle > 0} | self._outcome(total)
        return over if done else self._observe(), float(total), bool(done), self._idle >= IDLE_LIMIT, info

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _observe(self) -> dict[str, str]:
        return {"mission": self.mission, "text": describe(self._seen, self._said)}

    @property
    def _turn(self) -> int:
        return int(self._seen["blstats"][20])  # NLE writes each observation into the same arrays


class NetHack(Dungeon):
    mission = "Stay alive, descend as deep as you can, and gain experience."
    default_action = "esc"
    step_cap = 2000

    def __init__(self, task: str) -> None:
        self._keys = vocabulary(nle.nethack.ACTIONS)

    def _open(self, seed: int) -> Any:
        return _made(
            "NetHackScore-v0",
            actions=tuple(dict.fromkeys(self._keys.values())),
            penalty_step=0.0,
            allow_all_modes=True,
            allow_all_yn_questions=True,
        )

    def _outcome(self, reward: float) -> dict[str, Any]:
        status = self._seen["blstats"]
        self._best = max(self._best, progress(depth=int(status[12]), level=int(status[18])))
        return {"progress": self._best}


class MiniHack(Dungeon):
    default_action = "north"
    step_cap = 100

    def __init__(self, task: str, levels: str | None) -> None:
        boxohack.LEVELS_PATH = levels or LEVELS  # it is read when a game is made, within the same request
        self._id, self._keys = f"MiniHack-{task}-v0", _task_keys(f"MiniHack-{task}-v0", levels)
        self.mission = next(text for prefix, text in MISSIONS.items() if task.startswith(prefix))

    def _open(self, seed: int) -> Any:
        env = _made(self._id, autopickup=False, penalty_step=-0.01)
        if levels := getattr(env, "_levels", None):  # Boxoban would draw its level from the process's own dice
            env._levels = [random.Random(seed).choice(sorted(levels))]
            env._goal_pos_set = None  # NLE 1.3 asks for it before Boxoban's reset has set it
        return env

    def _outcome(self, reward: float) -> dict[str, Any]:
        won = bool(reward > 0.5)  # a win pays 1, less any penalty for the step
        return {"won": won, "progress": float(won)}


def _made(name: str, **options: Any) -> Any:
    """The steps are counted here, and the real moon's phase must not change the game."""
    spec = gymnasium.spec(name)
    factory: Any = gymnasium.envs.registration.load_env_creator(spec.entry_point)  # pyright: ignore
    return factory(
        **spec.kwargs, observation_keys=KEYS, character="@", max_episode_steps=10**9, fix_moon_phase=True, **options
    )


@functools.cache
def _task_keys(name: str, levels: str | None) -> dict[str, int]:
    try:
        env = _made(name)
    except ModuleNotFoundError:
        command = f"{sys.executable} -m minihack.scripts.download_boxoban_levels"
        raise ValueError(f"{levels or LEVELS} lacks Boxoban's levels. Download them: `{command}`.") from None
    with env:
        return vocabulary(env.actions)
