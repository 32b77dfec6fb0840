"""Text environments as Gymnasium environments. Nothing here knows a model."""

from .base import Observation, TextEnv
from .reference import random_return, solver_return
from .registry import ENVS, episodes, make

__all__ = ["ENVS", "Observation", "TextEnv", "episodes", "make", "random_return", "solver_return"]
