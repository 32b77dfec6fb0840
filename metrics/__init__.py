"""Pure functions: returns, intervals and paired tests."""

from .paired import Paired, paired
from .returns import episode_return

__all__ = ["Paired", "episode_return", "paired"]
