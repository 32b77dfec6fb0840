"""Pure functions: returns, intervals and paired tests."""

from .intervals import Estimate, over_runs
from .paired import Paired, paired
from .returns import episode_return

__all__ = ["Estimate", "Paired", "episode_return", "over_runs", "paired"]
