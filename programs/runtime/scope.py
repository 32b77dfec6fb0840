"""One piece of sequential work within a run."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import dspy

from .digest import digest
from .memory import Memory
from .usage import Usage

_TURNING = threading.Lock()


@dataclass
class Scope:
    """One piece of sequential work, such as an episode, and how its calls are treated.

    A call that may not be shared is stored under the scope's name and its turn, so only a replay finds it.
    """

    name: str
    memory: Memory
    share: bool = True
    seed: int | None = None  # the inference seed
    usage: Usage = field(default_factory=Usage)
    total: Callable[..., None] | None = None  # also told of each call, as `Usage.add` is
    stop: threading.Event = field(default_factory=threading.Event)
    turns: Counter[str] = field(default_factory=Counter)
    stops: list[BaseException] = field(default_factory=list)  # of its calls, even those that a program caught
    witness: Any = None  # records the calls of the program's predictors
    place: tuple[int, ...] = ()  # among the threads of an episode
    moments: Iterator[int] = field(default_factory=itertools.count)
    unshared: int = 0  # calls whose reply a repeat would not get
    conversations: tuple[Any, Any] = None, None  # a compressed agent's last call, and each role's messages after it

    @property
    def calls(self) -> int:
        return self.usage.calls + self.usage.reused

    def part(self, *name: Any) -> Scope:
        """For work inside this one that takes its own turns. Its calls count towards the same usage."""
        return replace(self, name=digest(self.name, *name), turns=Counter(), moments=itertools.count())

    def moment(self) -> tuple[int, ...]:
        """Sorts after all earlier ones of this scope, and the same way whichever thread is faster."""
        return *self.place, next(self.moments)

    def branch(self) -> Scope:
        """For work that goes to another thread."""
        place = self.moment()
        return replace(self.part("thread", place), place=place)

    def turn(self, key: str) -> int:
        """How often this request has now been made here."""
        with _TURNING:
            self.turns[key] += 1
            return self.turns[key]

    def count(self, **counts: int) -> None:
        self.usage.add(None, **counts)
        if self.total:
            caller = (dspy.settings.caller_modules or [None])[-1]
            self.total(vars(caller).get("role") if caller else None, **counts)
