"""What an optimizer tells whoever listens. Listeners never influence it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import dspy
from dspy.dsp.utils.settings import thread_local_overrides

from ..programs import Usage
from ..programs.instructions import Prompts
from .candidates import Candidate

if TYPE_CHECKING:
    from .rollouts import Rollout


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

    rollout: "Rollout"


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
    rollouts: Sequence["Rollout"]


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
    program: dspy.Module | None = None  # the result of an optimization


Event = Started | Played | CycleBegan | Noted | Judged | Best | Finished


def emit(event: Event) -> None:
    for listener in dspy.settings.get("rapoa_listeners", ()):
        listener(event)


@contextmanager
def listening(listener: Callable[[Event], None], **settings: Any) -> Iterator[None]:
    """Add a listener, and any further DSPy settings, for this thread and the threads that it starts through DSPy.

    `dspy.context` would also freeze every other setting, and so hide a `dspy.configure` made inside the block.
    """
    listeners = (*dspy.settings.get("rapoa_listeners", ()), listener)
    overrides: Any = {**thread_local_overrides.get(), **settings, "rapoa_listeners": listeners}
    token = thread_local_overrides.set(overrides)
    try:
        yield
    finally:
        thread_local_overrides.reset(token)
