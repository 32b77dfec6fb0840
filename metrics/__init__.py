"""Pure functions: metrics, intervals and paired tests."""

from .answers import answer_correct
from .exact import exact_match
from .intervals import Estimate, over_runs
from .paired import Paired, paired
from .returns import episode_return
from .shaping import shaped_reward
from .tokens import context_figures

__all__ = [
    "Estimate",
    "Paired",
    "answer_correct",
    "context_figures",
    "episode_return",
    "exact_match",
    "over_runs",
    "paired",
    "shaped_reward",
]
