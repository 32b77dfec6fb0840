"""The run's context: what every model call passes through. It is one entry of `dspy.settings`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict, Unpack

import dspy
from dspy.dsp.utils.settings import thread_local_overrides
from dspy.lm15 import Request, Response

from .allowance import Allowance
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


class Changes(TypedDict, total=False):
    journal: Memory | None
    common: Memory | None
    allowance: Allowance | None
    listeners: tuple[Callable[[Any], None], ...]
    scope: Scope | None
    tap: Callable[[Request, Response], None] | None
    compressor: str | None
    form: Form | None


_OUTSIDE = RunContext()


def current() -> RunContext:
    return dspy.settings.get("rapoa", _OUTSIDE)


@contextmanager
def using(**changes: Unpack[Changes]) -> Iterator[None]:
    """Change the context, for this thread and the threads that it starts through DSPy.

    `dspy.context` would also freeze every other setting, and so hide a `dspy.configure` made inside the block.
    """
    overrides: Any = {**thread_local_overrides.get(), "rapoa": replace(current(), **changes)}
    token = thread_local_overrides.set(overrides)
    try:
        yield
    finally:
        thread_local_overrides.reset(token)
