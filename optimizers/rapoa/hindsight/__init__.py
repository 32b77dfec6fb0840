"""Hindsight: which steps or calls were right, and what would have been. None of it costs a model call."""

from collections.abc import Callable, Sequence

import dspy

from ...core.rollouts import Rollouts
from .labels import from_labels
from .lessons import Lesson, Moment, Source
from .rewards import from_rewards
from .search import from_search

__all__ = ["Lesson", "Moment", "Source", "source_for"]

# Each is given the search's rollouts, the examples that it may study, the episodes that it may spend and the run's
# seed. The first that does not return None serves the run.
SOURCES: list[Callable[[Rollouts, Sequence[dspy.Example], int, int], Source | None]] = [
    from_search,
    from_rewards,
    from_labels,
]


def source_for(rollouts: Rollouts, examples: Sequence[dspy.Example], episodes: int, seed: int) -> Source:
    return next(source for offer in SOURCES if (source := offer(rollouts, examples, episodes, seed)))
