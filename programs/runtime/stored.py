"""What all stored files share: a version that is checked, and a clear refusal of a file that is something else."""

import json
from collections.abc import Iterator, ValuesView
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...envs.errors import BadInput

MAX_BYTES = 50_000_000  # a policy that has seen a million questions needs 20
DEEPEST = 50  # levels of JSON; Python can read more than it can then copy or print


def check_format(what: object, found: object, known: int) -> None:
    if not isinstance(found, int | float):
        raise BadInput(f"{what} has no version number, only {found!r:.40}.")
    if found > known:
        raise BadInput(f"{what} has format {found}, from a newer release. Upgrade rapoa.")


def parse_json(text: str | bytes) -> Any:
    with suppress(RecursionError):
        level = [content := json.loads(text)]
        for _ in range(DEEPEST):
            inner = (each.values() if isinstance(each, dict) else each for each in level)
            if not (level := [each for values in inner if isinstance(values, list | ValuesView) for each in values]):
                return content
    raise BadInput(f"it is nested more than {DEEPEST} levels deep")


def check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise BadInput(f"{path} is larger than {limit:,} bytes, which is the most for such a file.")
    if not path.is_file():  # a device or a pipe has no size, and may never end
        raise BadInput(f"{path} is not a plain file.")


@contextmanager
def loading(path: Path, advice: str) -> Iterator[Any]:
    """Gives a JSON file's content. Whatever the block finds wrong with it becomes one `ValueError`."""
    check_size(path, MAX_BYTES)
    try:
        yield parse_json(path.read_bytes())
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise BadInput(f"{path} cannot be loaded: {cause}. {advice}") from None
