"""Pure functions: returns, intervals and paired tests."""

from .intervals import Estimate, over_runs
from .paired import Paired, paired
from .returns import episode_return
from .tokens import context_figures

__all__ = ["Estimate", "Paired", "context_figures", "episode_return", "over_runs", "paired"]
