"""What every optimizer keeps of a search, and how it announces one."""

import math
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import dspy
from dspy.teleprompt import Teleprompter

from ..programs import Usage
from .candidates import Candidate, Prompts, prompts_of
from .events import Finished, Started, emit
from .rollouts import Metric, Rollouts
from .settings import Settings

S = TypeVar("S", bound=Settings)


class Optimizer(Teleprompter, Generic[S]):
    """After `compile`, `lineage` holds every candidate, `played` counts the episodes and `usage` the model calls.

    `tokens` is what the search needs when it is run alone and from the start, whoever paid for them.
    """

    def __init__(self, metric: Metric, settings: S) -> None:
        super().__init__()
        self.metric, self.settings = metric, settings
        self.lineage: list[Candidate] = []
        self.usage, self.played, self.tokens = Usage(), 0, 0

    def _announce(
        self, rollouts: Rollouts, key: str, about: dict[str, Any], episodes: float, cycles: float = math.inf
    ) -> None:
        self.usage, self._key = rollouts.usage, key
        emit(
            Started(
                "optimize",
                key,
                about,
                rollouts.program,
                prompts_of(rollouts.program),
                episodes,
                cycles,
                usage=self.usage,
            )
        )
        self._tokens_before = rollouts.tokens_at(key)

    def _conclude(
        self,
        rollouts: Rollouts,
        prompts: Prompts,
        figures: Mapping[str, float] | None = None,
        program: dspy.Module | None = None,
    ) -> None:
        """`program` is the result, if more than its prompts has changed."""
        self.played = rollouts.played
        self.tokens = rollouts.tokens_at(self._key, self.played) - self._tokens_before
        accepted = sum(candidate.verdict == "accepted" for candidate in self.lineage)
        counts = {"episodes": self.played, "tokens": self.tokens, "candidates": len(self.lineage), "accepted": accepted}
        emit(Finished(prompts, {**(figures or {}), **counts}, self.usage, program))
