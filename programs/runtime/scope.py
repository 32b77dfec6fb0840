"""One piece of sequential work within a run."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import dspy

from .digest import digest
from .memory import Memory
from .usage import Usage


@dataclass
class Scope:
    """One piece of sequential work, such as an episode, and how its calls are treated.

    A call that may not be shared is stored under the scope's name and its turn, so only a replay finds it.
    """

    name: str
    memory: Memory
    share: bool = True
    seed: int | None = None  # the inference seed
    short_look: bool = False  # whether an agent that goes round in circles is stopped
    usage: Usage = field(default_factory=Usage)
    total: Callable[..., None] | None = None  # also told of each call, as `Usage.add` is
    stop: threading.Event = field(default_factory=threading.Event)
    turns: Counter[str] = field(default_factory=Counter)
    unshared: int = 0  # calls whose reply a repeat would not get
    conversations: tuple[Any, Any] = None, None  # a compressed agent's last call, and each role's messages after it

    @property
    def calls(self) -> int:
        return self.usage.calls + self.usage.reused

    def part(self, *name: Any) -> Scope:
        """For work inside this one that takes its own turns. Its calls count towards the same usage."""
        return replace(self, name=digest(self.name, *name), turns=Counter())

    def count(self, **counts: int) -> None:
        self.usage.add(None, **counts)
        if self.total:
            caller = (dspy.settings.caller_modules or [None])[-1]
            self.total(vars(caller).get("role") if caller else None, **counts)
