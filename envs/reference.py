"""The floor and the ceiling: what random play and the solver bot score."""

import itertools
import random
from collections.abc import Callable

from .base import TextEnv
from .registry import make


def random_return(name: str, seed: int, max_steps: int | None = None) -> float:
    env = make(name)
    task = name.partition("?")[0].rpartition("/")[2]
    choose = random.Random(f"{task}:{seed}").choice
    return _play(env, seed, lambda: choose(env.actions), max_steps)


def solver_return(name: str, seed: int, max_steps: int | None = None) -> float:
    env = make(name)
    return _play(env, seed, env.solver_action, max_steps)


def _play(env: TextEnv, seed: int, policy: Callable[[], str | None], max_steps: int | None) -> float:
    env.reset(seed=seed)
    total = 0.0
    for action in itertools.islice(iter(policy, None), max_steps or env.step_cap):
        _, reward, terminated, truncated, _ = env.step(action)
        total += float(reward)
        if terminated or truncated:
            break
    return total
