"""Text environments as Gymnasium environments. Nothing here knows a model."""

from .base import Observation, TextEnv
from .checker import check_env
from .reference import random_return, solver_return
from .registry import ENVS, episodes, make

__all__ = ["ENVS", "Observation", "TextEnv", "check_env", "episodes", "make", "random_return", "solver_return"]
