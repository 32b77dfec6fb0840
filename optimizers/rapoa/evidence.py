"""What a proposer is given."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import dspy

from ..core.asking import rules_of
from ..core.rollout import Rollout


@dataclass
class Evidence:
    cycle: int
    played: Sequence[Rollout]
    size: int  # of a sample
    modules: Sequence[str]  # the predictors that may be edited in this cycle
    trainset: Sequence[dspy.Example]  # the examples that may be studied; none of them is used for a final decision
    rng: random.Random
    episodes: Sequence[Rollout] = field(init=False)  # the present sample of `played`

    def __post_init__(self) -> None:
        self.resample()

    def resample(self) -> None:
        self.episodes = self.rng.sample(self.played, min(self.size, len(self.played)))

    @property
    def rules(self) -> str | None:
        """How the world works, if the program is an agent and its game says."""
        trajectory = self.played[0].trajectory
        return rules_of(trajectory.env) if trajectory else None
