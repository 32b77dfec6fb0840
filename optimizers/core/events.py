"""What an optimizer tells whoever listens. Listeners never influence it."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import dspy

from ...programs import Usage
from ...programs.runtime.context import current, using
from ...programs.runtime.instructions import Prompts
from .candidates import Candidate
from .result import Result
from .rollout import Rollout


@dataclass(frozen=True)
class Started:
    kind: str  # "optimize" or "evaluate"
    key: str  # the same for a run and its resumption
    settings: dict[str, Any]
    program: dspy.Module
    prompts: Prompts
    episodes: float  # the most that will be played; may be infinite
    cycles: float = math.inf
    label: str = ""  # tells the runs of one folder apart
    usage: Usage = field(default_factory=Usage)  # grows while the run goes on


@dataclass(frozen=True)
class Played:
    """Comes from the thread that played the episode."""

    rollout: Rollout


@dataclass(frozen=True)
class CycleBegan:
    cycle: int


@dataclass(frozen=True)
class Noted:
    """Something that a user would want to know and that is no verdict, such as a skip."""

    text: str


@dataclass(frozen=True)
class Judged:
    """A verdict. It is given again if an accepted edit is shed later."""

    candidate: Candidate
    rollouts: Sequence[Rollout]


@dataclass(frozen=True)
class Best:
    """The incumbent, or what is known of its score, has changed."""

    prompts: Prompts
    score: float
    program: dspy.Module | None = None  # if more than the prompts has changed


@dataclass(frozen=True)
class Finished:
    prompts: Prompts
    figures: Mapping[str, float]
    usage: Usage
    program: dspy.Module | None = None  # what an optimization returns
    result: Result | None = None  # what it came to


@dataclass(frozen=True)
class Tested:
    """The latest search's result, with the figures of a test set in place of its confirmation's."""

    result: Result


Event = Started | Played | CycleBegan | Noted | Judged | Best | Finished | Tested


def emit(event: Event) -> None:
    for listener in current().listeners:
        listener(event)


def listening(listener: Callable[[Event], None]) -> AbstractContextManager[None]:
    return using(listeners=(*current().listeners, listener))
