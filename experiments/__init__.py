"""Experiments: tasks and optimizers put together as jobs, from the command line or through `compare`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .batch.library import compare

__all__ = ["compare"]


def __getattr__(name: str) -> Any:
    """`compare` is imported when it is used, so that `rapoa --help` imports no library."""
    if name != "compare":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .batch.library import compare

    return compare
