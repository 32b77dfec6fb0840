"""`gym/ID`: any registered Gymnasium environment that can be told in words."""

import warnings
from typing import Any

import gymnasium

from ..adopted import Adopted
from ..errors import BadInput
from .toy_text import words_for


def gym(task: str, **options: Any) -> Adopted:
    task = next((name for name in gymnasium.registry if name.lower() == task.lower()), task)
    try:
        with warnings.catch_warnings(action="ignore"):  # about a name without a version
            env = gymnasium.make(task, disable_env_checker=True, **options)
        if words := words_for(env.unwrapped):
            words.free, env.unwrapped.render_mode = True, "rgb_array"
        game = Adopted(env, words)
        game.size = None  # to others, that is the size of a grid
        if not words:
            game.reset(seed=0)  # to see that it has a text
    except Exception as error:
        raise BadInput(f"gym/{task} cannot be played: {error}") from error
    return game
