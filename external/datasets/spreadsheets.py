"""Questions in a CSV file, as spreadsheets save them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...envs.errors import BadInput
from ..files import MAX_DATA_BYTES, opened
from .questions import QUESTION, QUESTION_CHARS, column

HEAD_LINES = 20  # among which the columns' names are, below any title


def read_table(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """The rows, each with its place for messages."""
    csv.field_size_limit(max(csv.field_size_limit(), QUESTION_CHARS))
    with opened(path, MAX_DATA_BYTES) as file:
        head = list(itertools.islice(file, HEAD_LINES))
        skipped, separator = _heading(head)
        lines = itertools.chain(head[skipped:], file)
        reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
        rows = (cells for cells in reader if "".join(cells).strip())
        try:
            names = list(map(column, next(rows, ())))
            if twice := [name for name, count in Counter(names).items() if name and count > 1]:
                raise csv.Error(f"the column {twice[0]} comes twice")
            for cells in rows:
                if "".join(cells[len(names) :]).strip():
                    raise csv.Error(f"it has more cells than the heading; put quotes around a text with {separator!r}")
                row = dict(zip(names, [*cells, *[""] * len(names)], strict=False))
                if separator != "," and "answer" in row:
                    row["answer"] = _decimal(row["answer"])
                yield f"Line {skipped + reader.line_num} of {path.name}", row
        except csv.Error as error:
            raise BadInput(f"Line {skipped + reader.line_num} of {path.name} cannot be read: {error}.") from None


def _heading(lines: Sequence[str]) -> tuple[int, str]:
    """The first line that has a question column under some separator, and that separator."""
    for (at, line), separator in itertools.product(enumerate(lines), ",;\t|"):
        names = next(csv.reader([line[:QUESTION_CHARS]], delimiter=separator, skipinitialspace=True), [])
        if len(names) > 1 and not {*map(column, names)}.isdisjoint(QUESTION):
            return at, separator
    return 0, ","


def _decimal(answer: str) -> str:
    """Where a spreadsheet does not separate with commas, it may well write decimals with them."""
    if re.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*", answer):
        raise csv.Error(f"the comma in {answer} may mark decimals or thousands; use a point, or leave it out")
    return answer.replace(",", ".") if re.fullmatch(r"\s*-?\d+,\d+\s*", answer) else answer
