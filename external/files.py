"""Files that people write, and the small JSON records of a run folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..programs import Outage

MAX_BYTES = 100_000


def read_text(path: Path) -> str:
    """A config, a `.env` or a list of servers."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES:,} bytes, which no file of settings is.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it again with that encoding.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which then takes the file's place. A reader never sees half a file."""
    unfinished = path.with_name(f".{path.name}")
    try:
        yield unfinished
        unfinished.replace(path)
    except (OSError, RuntimeError) as error:  # DSPy wraps a failed write in the latter
        raise Outage(f"{path} cannot be written. {error}") from None


def write_record(path: Path, version: int, content: Mapping[str, Any]) -> None:
    with replacing(path) as unfinished:
        unfinished.write_text(json.dumps({"format": version, **content}, indent=1))


def read_record(path: Path, version: int, *keys: str) -> dict[str, Any]:
    """What `write_record` wrote, which must have these keys."""
    try:
        record = json.loads(path.read_bytes())
        found, content = int(record["format"]), {key: record[key] for key in keys}
    except (ValueError, LookupError, TypeError):
        raise ValueError(f"{path} was not written by rapoa, or is damaged. Choose another folder.") from None
    if found > version:
        raise ValueError(f"{path} has format {found}, from a newer release. Upgrade rapoa.")
    return record | content
