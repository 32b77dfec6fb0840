"""NetHack, and MiniHack's small tasks in it."""

import functools
import random
import warnings
from typing import Any

import gymnasium

from ...base import Observation, TextEnv
from ...errors import BadInput
from ...extras import require
from .keys import vocabulary
from .progress import progress
from .scene import KEYS, describe, message

IDLE_LIMIT = 150  # steps in a row in which no game time passes
PAGES = 50  # of --More-- that are turned after one action
MISSIONS = {
    "Boxoban": "Push every boulder onto a fountain.",
    "CorridorBattle": "Reach the staircase down. Monsters are in the way.",
    "Quest": "Reach the staircase down. You will need items to cross the lava.",
    "": "Explore until you find the staircase down, and step onto it.",
}


class Dungeon(TextEnv):
    mission: str
    _keys: dict[str, int]  # for each action

    def __init__(self) -> None:
        self.actions, self._env = tuple(self._keys), None
        super().__init__()

    def _open(self, seed: int) -> Any:
        raise NotImplementedError

    def _outcome(self, reward: float) -> dict[str, Any]:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self._env = env = self._open(seed)
        env.seed(seed, seed, reseed=False)
        self._seen, self._idle, self._best = env.reset()[0], 0, 0.0
        self._said = message(self._seen)
        observation, info = self.observe()
        return observation, info | self._outcome(0)

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        env: Any = self._env
        key, turn, total, said = (
            self._keys[action if self.accepts(action) else self.default_action],
            self._turn,
            0.0,
            [],
        )
        done = False
        for _ in range(PAGES):
            seen, reward, done, _, _ = env.step(env.actions.index(key))
            total, key = total + reward, ord("\r")
            said.append(message(seen))
            if done or key not in env.actions or b"--More--" not in seen["tty_chars"].tobytes():
                break
        self._said, self._idle = " ".join(filter(None, said)), self._idle + 1 if turn == self._turn else 0
        if done:  # its arrays are blank by now
            observation, info = Observation(mission=self.mission, text=f"{self._said} The game is over.".strip()), {}
        else:
            observation, info = self.observe()
        info |= {"blocked": self._idle > 0} | self._outcome(total)
        return observation, float(total), bool(done), self._idle >= IDLE_LIMIT, info

    def observe(self) -> tuple[Observation, dict[str, Any]]:
        return Observation(mission=self.mission, text=describe(self._seen, self._said)), {}

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = None

    @property
    def _turn(self) -> int:
        return int(self._seen["blstats"][20])  # NLE writes each observation into the same arrays


class NetHack(Dungeon):
    game, tasks = "nethack", ("score",)
    mission = "Stay alive, descend as deep as you can, and gain experience."
    default_action = "esc"
    step_cap = 2000

    def __init__(self, task: str = "score") -> None:
        self._keys = vocabulary(require("nle.nethack", "nethack").ACTIONS)
        super().__init__()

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
    game = "minihack"
    tasks = (
        *("MazeWalk-9x9", "MazeWalk-15x15", "Corridor-R3", "CorridorBattle-Dark"),
        *("Quest-Easy", "Quest-Medium", "Boxoban-Medium", "Boxoban-Hard"),
    )
    default_action = "north"
    step_cap = 100

    def __init__(self, task: str) -> None:
        self._id, self._keys = f"MiniHack-{task}-v0", _task_keys(f"MiniHack-{task}-v0")
        self.mission = next(text for prefix, text in MISSIONS.items() if task.startswith(prefix))
        super().__init__()

    def _open(self, seed: int) -> Any:
        env = _made(self._id, autopickup=False, penalty_step=-0.01)
        if levels := getattr(env, "_levels", None):  # Boxoban would draw its level from the process's own dice
            env._levels = [random.Random(seed).choice(sorted(levels))]
            env._goal_pos_set = None  # NLE 1.3 asks for it before Boxoban's reset has set it
        return env

    def _outcome(self, reward: float) -> dict[str, Any]:
        won = reward > 0.5  # a win pays 1, less any penalty for the step
        return {"won": won, "progress": float(won)}


def _made(name: str, **options: Any) -> Any:
    """The steps are counted here, and the real moon's phase must not change the game."""
    spec = gymnasium.spec(name)
    factory: Any = gymnasium.envs.registration.load_env_creator(spec.entry_point)  # pyright: ignore
    return factory(
        **spec.kwargs, observation_keys=KEYS, character="@", max_episode_steps=10**9, fix_moon_phase=True, **options
    )


@functools.cache
def _task_keys(name: str) -> dict[str, int]:
    with warnings.catch_warnings(action="ignore"):  # about its own imports
        require("minihack", "minihack")
    try:
        env = _made(name)
    except ModuleNotFoundError:
        raise BadInput(
            "Boxoban's levels are a separate download: `python -m minihack.scripts.download_boxoban_levels`."
        ) from None
    with env:
        return vocabulary(env.actions)
