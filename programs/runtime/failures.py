"""Failures that must never become a score.

They derive from `BaseException`, as `KeyboardInterrupt` does, because `dspy.Evaluate` and DSPy's optimizers score
any ordinary exception as 0 and carry on. Where one leaves our own functions, `catchable` makes it an `Exception` too.
"""

import functools
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dspy
from dspy.utils.exceptions import ContextWindowExceededError, is_retryable_lm_error

from .secrets import redacted


class RunStopped(BaseException):
    """The model could not be asked, so nothing is known about the agent."""


class Outage(RunStopped):
    """The server failed for longer than the retries last. Running again resumes."""


class SetupError(RunStopped):
    """The server refuses the request as it is configured. Running again unchanged would fail again."""


class Overflow(SetupError):
    """A prompt does not fit the model's context."""


class EnvironmentFailed(Outage):
    """The environment raised an exception. Running again, once that is mended, resumes."""


class BudgetSpent(RunStopped):
    """A cap on tokens, money or time allows no further call. Running again with a higher one resumes."""


class Refused(Exception):
    """A content filter refused one prompt. Its example fails, and the run goes on."""


@contextmanager
def catchable() -> Iterator[None]:
    """A stop leaves this block as one of its own class that the caller's `except Exception` catches as well."""
    try:
        yield
    except RunStopped as stop:
        if isinstance(stop, Exception):
            raise
        raise _ordinary(type(stop), stop.args, vars(stop)).with_traceback(stop.__traceback__) from stop.__cause__


def _ordinary(kind: type[RunStopped], arguments: tuple[Any, ...], state: dict[str, Any]) -> Exception:
    error = _ordinary_class(kind)(*arguments)
    vars(error).update(state)
    return error


@functools.cache
def _ordinary_class(kind: type[RunStopped]) -> Any:
    members = {"__module__": kind.__module__, "__reduce__": lambda self: (_ordinary, (kind, self.args, vars(self)))}
    return type(kind.__name__, (kind, Exception), members)


def cause_of(error: BaseException) -> str:
    """An exception and where it was raised, in one line that is safe to show."""
    text = f"{type(error).__name__}: {printable(str(error))[:500].rstrip('.')}"
    return text + "".join(
        f" ({at.filename}, line {at.lineno})" for at in traceback.extract_tb(error.__traceback__)[-1:]
    )


def printable(text: str, *settings: Any) -> str:
    """It is logged, and may quote a key or the model."""
    return "".join(each if each.isprintable() else " " for each in redacted(text, *settings))


@contextmanager
def blaming(env: str, seed: int) -> Iterator[None]:
    """Whatever is raised inside is the environment's fault."""
    try:
        yield
    except Exception as error:
        raise EnvironmentFailed(f"The environment {env} failed on seed {seed}: {cause_of(error)}.") from error


def stop_for(error: dspy.LMError, *settings: Any) -> RunStopped:
    """The failure in one paragraph, without any secret of these settings that the provider may have quoted."""
    message = printable(str(error.message).partition("\n\n")[0], *settings)
    if isinstance(error, ContextWindowExceededError):
        return Overflow(f"A prompt does not fit the model's context; give the model a larger one. {message}")
    return (Outage if is_retryable_lm_error(error) else SetupError)(message)
