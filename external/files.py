"""Files that people write, and the small JSON records of a run folder."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ..envs.errors import BadInput
from ..programs import Outage
from ..programs.runtime.stored import check_format, check_size, loading, parse_json

MAX_BYTES = 100_000  # of a config, a `.env`, a prompt or a list of servers
MAX_DATA_BYTES = 1_000_000_000


@contextmanager
def opened(path: Path, limit: int) -> Iterator[TextIO]:
    check_size(path, limit)
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it again with that encoding.") from None


def read_text(path: Path) -> str:
    with opened(path, MAX_BYTES) as file:
        return file.read()


def read_prompt(path: Path) -> str:
    """Without the white space that editors leave or take away unseen."""
    return "\n".join(line.rstrip() for line in read_text(path).strip().split("\n"))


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


def read_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of a JSONL file, or of one JSON document, each with its place for messages."""
    with opened(path, MAX_DATA_BYTES) as file:
        listed = bool(re.match(r"\s*(\[|\{[ \t]*\n)", file.read(1000)))
        file.seek(0)
        for line, text in enumerate([file.read()] if listed else file, 1):
            place = path.name if listed else f"Line {line} of {path.name}"
            try:
                content = parse_json(text) if text.strip() else {}
            except json.JSONDecodeError as error:
                where = f"line {error.lineno}, " * listed + f"column {error.colno}"
                raise BadInput(f"{place} is not valid JSON ({where}): {error.msg}.") from None
            except ValueError as error:
                raise BadInput(f"{place} cannot be read: {error}.") from None
            for item, row in enumerate(content if isinstance(content, list) and listed else [content], 1):
                if not isinstance(row, dict):
                    raise BadInput(f'{place} must hold JSON objects, such as {{"question": ...}}.')
                if row:
                    yield f"Item {item} of {place}" if listed else place, row
