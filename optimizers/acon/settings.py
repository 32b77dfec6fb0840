"""ACON's settings, and the episodes that they plan."""

import math
from typing import Literal

from pydantic import Field

from ..core.settings import Asking, AskingOptions

UNSEEN = 40  # the most examples that the result is confirmed on


class AconSettings(Asking, frozen=True):
    cycles: int | None = Field(default=None, ge=0)  # rounds of the stages
    stages: Literal["ut", "co", "utco"] = "utco"  # the utility step, the compression step, or both
    selection: Literal["race", "full"] = "race"
    tasks: int = Field(default=40, ge=1)  # training examples that a guideline is judged on
    candidates: int = Field(default=5, ge=1, le=100)  # guidelines that are written in one step
    analyses: int = Field(default=30, ge=1)  # the most that one rewrite reads
    demonstrations: int = Field(default=3, ge=0)  # in a candidate that has them
    screened: int = Field(default=8, ge=0)  # compressions that a candidate is tried on before any episode
    slow_tasks: bool = False  # whether a task that passes with many more steps is analyzed too
    cost_weight: float = Field(default=0.1, ge=0)  # λ: the success rate that all the context tokens are worth

    @property
    def limits(self) -> tuple[float, float]:
        return 1 if self.cycles is None else self.cycles, self.max_episodes or math.inf

    @property
    def steps(self) -> list[str]:
        """Those of one compressor in one round."""
        return [stage for stage in ("ut", "co") if stage in self.stages]

    def per_task(self, compressors: int) -> int:
        """The episodes that a search plans for each of its tasks."""
        each = 3 if self.selection == "race" else self.candidates + 1
        return 1 + int(self.limits[0]) * compressors * len(self.steps) * each

    def planned(self, compressors: int) -> int:
        """The episodes of a search with its confirmation."""
        return int(min(self.limits[1], self.tasks * self.per_task(compressors) + 2 * UNSEEN))


class AconOptions(AskingOptions, total=False):
    cycles: int | None
    stages: Literal["ut", "co", "utco"]
    selection: Literal["race", "full"]
    tasks: int
    candidates: int
    analyses: int
    demonstrations: int
    screened: int
    slow_tasks: bool
    cost_weight: float
