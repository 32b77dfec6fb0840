"""Failures that must never become a score.

They derive from `BaseException`, as `KeyboardInterrupt` does, because `dspy.Evaluate` and DSPy's optimizers score
any ordinary exception as 0 and carry on.
"""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import dspy
from dspy.utils.exceptions import ContextWindowExceededError, is_retryable_lm_error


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
def blaming(env: str, seed: int) -> Iterator[None]:
    """Whatever is raised inside is the environment's fault."""
    try:
        yield
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise EnvironmentFailed(
            f"The environment {env} failed on seed {seed}: {type(error).__name__}: {str(error).rstrip('.')} "
            f"({place.filename}, line {place.lineno})."
        ) from error


def stop_for(error: dspy.LMError, key: object = None) -> RunStopped:
    """The failure in one paragraph, without any key that the provider may have quoted."""
    message = str(error.message).partition("\n\n")[0]
    message = "".join(c if c.isprintable() else " " for c in message)  # it is logged, and may quote the model
    for secret in (key, *(value for name, value in os.environ.items() if name.endswith("_KEY"))):
        if isinstance(secret, str) and len(secret) >= 8:
            message = message.replace(secret, "[key]")
    if isinstance(error, ContextWindowExceededError):
        return Overflow(f"A prompt does not fit the model's context; give the model a larger one. {message}")
    return (Outage if is_retryable_lm_error(error) else SetupError)(message)
