"""Files that people write, and the small JSON records of a run folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..programs import Outage
from ..programs.stored import check_format, loading

MAX_BYTES = 100_000  # of a config, a `.env`, a prompt or a list of servers
MAX_DATA_BYTES = 1_000_000_000


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    if path.stat().st_size > limit:
        raise ValueError(f"{path} is larger than {limit:,} bytes, which is the most for such a file.")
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
    with loading(path, "It was not written by rapoa, or is damaged. Choose another folder.") as record:
        found, content = int(record["format"]), {key: record[key] for key in keys}
    check_format(path, found, version)
    return record | content


def read_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSONL file, with their line numbers."""
    for number, line in enumerate(read_text(path, MAX_DATA_BYTES).split("\n"), 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise ValueError(f"Line {number} of {path} is not a JSON object. The file needs one on each line.")
            yield number, row
