"""The floor and the ceiling: what random play and the solver bot score."""

import itertools
import random
from collections.abc import Callable
from typing import NamedTuple

from .base import TextEnv, ending_of
from .registry import make


class Reference(NamedTuple):
    score: float
    won: bool
    progress: float | None


def random_play(name: str, seed: int, max_steps: int | None = None) -> Reference | None:
    """None where actions are free text, and the game cannot list any."""
    task = name.partition("?")[0].rpartition("/")[2]
    choose = random.Random(f"{task}:{seed}").choice
    return _play(name, seed, lambda env: choose(actions) if (actions := env.possible_actions()) else None, max_steps)


def solver_play(name: str, seed: int, max_steps: int | None = None) -> Reference | None:
    """None if the game has no solver."""
    return _play(name, seed, lambda env: env.solver_action(), max_steps)


def random_return(name: str, seed: int, max_steps: int | None = None) -> float | None:
    """The return of random play; None if the game cannot list its actions."""
    return (played := random_play(name, seed, max_steps)) and played.score


def solver_return(name: str, seed: int, max_steps: int | None = None) -> float | None:
    """The return of the game's solver; None if it has none."""
    return (played := solver_play(name, seed, max_steps)) and played.score


def _play(name: str, seed: int, policy: Callable[[TextEnv], str | None], max_steps: int | None) -> Reference | None:
    with make(name) as env:
        env.reset(seed=seed, options={"reference": True})
        total, info = 0.0, None
        for action in itertools.islice(iter(lambda: policy(env), None), max_steps or env.step_cap):
            _, reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
    if info is None:
        return None
    won, progress = ending_of(info)
    return Reference(total, total > 0 if won is None else won, progress)
