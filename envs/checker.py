"""Tests an environment against the contract that agents rely on. It calls no model."""

import math
import random
from typing import Any

from .base import TextEnv, ending_of, facts_of
from .errors import BadInput
from .registry import make

STEPS = 40  # of each episode that it plays


def check_env(name: str, seed: int = 0) -> dict[str, str]:
    """Test an environment with random actions. Raises a `ValueError` at the first breach, or returns what it found."""
    try:
        with make(name) as first, make(name) as second:
            actions, alone = _play(first, seed)
            repeats = _play(first, seed, actions)[1] == alone
            if repeats and _play(first, seed, actions, second)[1] != alone:
                raise BadInput("two instances disturb each other; keep all state in the instance")
            differs = any(_play(second, seed + offset, actions)[1] != alone for offset in (1, 2))
            kind = f"{len(first.actions)} named" if first.actions else "free text"
    except Exception as error:
        cause = (
            str(error) if isinstance(error, ValueError | TypeError) else f"it raised {type(error).__name__}: {error}"
        )
        raise BadInput(f"{name} breaks the contract: {cause.rstrip('.')}.") from error
    return {
        "actions": kind,
        "a seed": "repeats its episode" if repeats else "does not repeat its episode, so comparisons need more of them",
        "other seeds": "give other episodes"
        if differs
        else "gave the same episode, so nothing learned is tested afresh",
    }


def _play(env: TextEnv, seed: int, actions: Any = None, beside: TextEnv | None = None) -> tuple[list[str], list[Any]]:
    """With `beside`, that instance plays another seed between the steps."""
    rng, played = random.Random(seed), []
    observation, info = env.reset(seed=seed)
    record: list[Any] = [_checked(observation, info)]
    other_ended = True
    for index in range(STEPS if actions is None else len(actions)):
        if env.actions and env.default_action not in env.actions:
            raise BadInput(f"the default action {env.default_action!r} is none of its actions")
        if beside:
            if other_ended:
                beside.reset(seed=seed + 1)
            other_ended = any(beside.step(_any_action(beside, rng))[2:4])
        played.append(actions[index] if actions else _any_action(env, rng))
        observation, reward, terminated, truncated, info = env.step(played[-1])
        if not math.isfinite(float(reward)):
            raise BadInput(f"a reward was {reward}")
        record.append((_checked(observation, info), float(reward), bool(terminated), bool(truncated)))
        if terminated or truncated:
            break
    return played, record


def _any_action(env: TextEnv, rng: random.Random) -> str:
    return rng.choice(env.possible_actions() or [env.default_action])


def _checked(observation: Any, info: Any) -> Any:
    if not isinstance(observation, dict) or not all(
        isinstance(observation.get(key), str) for key in ("mission", "text")
    ):
        raise BadInput("an observation must be a dict with the texts `mission` and `text`")
    if not all(isinstance(text, str) for text in facts_of(info).values()):
        raise BadInput("`pose`, `carrying` and the `facts` in its info must be texts")
    if not 0 <= (ending_of(info)[1] or 0) <= 1:
        raise BadInput("`progress` in its info must be from 0 to 1")
    return dict(observation)
