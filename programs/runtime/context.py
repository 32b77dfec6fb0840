"""The run's context: what every model call passes through. It is one entry of `dspy.settings`."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict, Unpack

import dspy
from dspy.lm15 import Request, Response

from .allowance import Allowance
from .internals import overriding
from .memory import Memory
from .scope import Scope


class Form(NamedTuple):
    """The replies that parse, for engines that can keep a model to them."""

    pattern: str | None  # a regular expression
    lines: int | None  # None if there may be any number


@dataclass(frozen=True, slots=True)
class RunContext:
    journal: Memory | None = None  # the run folder's
    common: Memory | None = None  # the journal that the jobs of a batch share
    allowance: Allowance | None = None
    listeners: tuple[Callable[[Any], None], ...] = ()
    scope: Scope | None = None  # the episode or question under way, which counts its usage
    tap: Callable[[Request, Response], None] | None = None  # is shown each call
    compressor: str | None = None  # the one that is being asked
    form: Form | None = None  # of the reply that is being asked for
    optional: bool = False  # whether the run goes on if the caps refuse this call
    lender: threading.Thread | None = None  # the run's thread, if this is one that a program started from it


class Changes(TypedDict, total=False):
    journal: Memory | None
    common: Memory | None
    allowance: Allowance | None
    listeners: tuple[Callable[[Any], None], ...]
    scope: Scope | None
    tap: Callable[[Request, Response], None] | None
    compressor: str | None
    form: Form | None
    optional: bool


_OUTSIDE = RunContext()


def current() -> RunContext:
    context: RunContext = dspy.settings.get("rapoa", _OUTSIDE)
    # A thread that a program once started may live on after the run.
    if context.lender and context.scope and context.scope.stop.is_set() and not context.lender.is_alive():
        return _OUTSIDE
    return context


def using(**changes: Unpack[Changes]) -> AbstractContextManager[None]:
    """Change the context, for this thread and the threads that it starts through DSPy."""
    return overriding(rapoa=replace(current(), **changes))


def carrying[Work: Callable[..., Any]](work: Work) -> Work | Callable[..., Any]:
    """Work that a program, a metric or a proposer hands to a thread of its own stays part of their run."""
    context = current()
    if context.scope is None:
        return work
    lent = replace(context, scope=context.scope.branch(), lender=context.lender or threading.current_thread())
    watching = {name: dspy.settings.get(name) for name in ("trace", "callbacks", "disable_history")}

    def carried(*arguments: Any, **options: Any) -> Any:
        with overriding(rapoa=lent, **watching):
            return work(*arguments, **options)

    return carried
