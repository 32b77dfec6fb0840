"""What all stored files share: a version that is checked, and a clear refusal of a file that is something else."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MAX_BYTES = 20_000_000


def check_format(what: object, found: int, known: int) -> None:
    if found > known:
        raise ValueError(f"{what} has format {found}, from a newer release. Upgrade rapoa.")


@contextmanager
def loading(path: Path, advice: str, limit: int = MAX_BYTES) -> Iterator[Any]:
    """Gives a JSON file's content. Whatever the block finds wrong with it becomes one `ValueError`."""
    if path.stat().st_size > limit:
        raise ValueError(f"{path} is larger than {limit:,} bytes, which is the most for such a file.")
    try:
        yield json.loads(path.read_bytes())
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{path} cannot be loaded: {cause}. {advice}") from None
