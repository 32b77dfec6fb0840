"""What every source of hindsight gives, and the interface that it has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import dspy

from ....programs import Step
from ....programs.runtime.instructions import Demo
from ...core.rollout import Rollout


@dataclass(frozen=True)
class Moment:
    """A point in an episode at which an agent can be asked for its decision."""

    env: str
    mission: str
    step: Step  # as it should have been
    past: Sequence[Step]


@dataclass(frozen=True, eq=False)
class Lesson:
    """A question that the program can meet, and what is right for it."""

    example: dspy.Example  # that it comes from
    text: str  # what decides the answer, in words that rules may name
    right: tuple[str, ...]  # the answers that count, the best first
    calls: Mapping[str, Demo] = field(default_factory=dict)  # that would have given it; an agent's are made on demand
    moment: Moment | None = None  # if the program is an agent

    @property
    def answer(self) -> str:
        return self.right[0]


class Source(Protocol):
    origin: str  # how a result names it: "mined from ..."

    def lessons(self, played: Sequence[Rollout]) -> list[Lesson]:
        """What is known now that these episodes have been played. A question that is common comes several times."""
        ...
