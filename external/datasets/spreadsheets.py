"""CSV files, as spreadsheets save them."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...envs.errors import BadInput
from ..files import MAX_DATA_BYTES, opened
from .rows import CELL_CHARS, Rows, loose

HEAD_LINES = 50  # among which the columns' names are, below any title
SEPARATORS = ",;\t|"
TOTAL = re.compile(
    r"(?i)(?:(?:grand |(?P<part>sub[ -]?))?totals?|sum|summe|gesamt\w*|totale|totaal|suma|somme|итого|合计|合計):?"
)
FIGURE = re.compile(r"[\W\d]*")  # or nothing


def read_table(path: Path, wanted: Collection[str]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), CELL_CHARS))
    with opened(path, MAX_DATA_BYTES) as file:
        head = list(itertools.islice(file, HEAD_LINES))
        skipped, separator = _heading(head, {*map(loose, wanted)})
        placed = _placed(itertools.chain(head[skipped:], file), separator, skipped, path.name)
        return Rows(path.name, placed, path.parent, separator)


def _heading(lines: Sequence[str], wanted: set[str]) -> tuple[int, str]:
    """The line with the columns' names, and the separator.

    It holds the most of the wanted names, then is as wide as most lines below it, then names the most columns.
    """
    ranks = {}
    for separator in SEPARATORS:
        reader, rows, at = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t"), {}, 0
        with suppress(csv.Error):  # it is met again, and named, when the file is read
            for cells in reader:
                rows, at = rows | ({at: cells} if "".join(cells).strip() else {}), reader.line_num
        usual = Counter(map(len, reversed(rows.values()))).most_common(1)
        for at, cells in rows.items():
            names = [name for each in cells if (name := loose(each))]
            # pandas leaves the first column unnamed, and a line of data has a figure where names have none.
            width = len(names) + (not cells[0].strip()) - sum(map(bool, map(FIGURE.fullmatch, names)))
            fits = len(cells) >= usual[0][0] > 1
            ranks[at, separator] = (len(wanted.intersection(names)), fits, min(width, max(2, usual[0][0] // 2 + 1)))
    return max(ranks, key=lambda place: (*ranks[place], -place[0]), default=(0, ","))


def _placed(lines: Iterator[str], separator: str, skipped: int, name: str) -> Iterator[tuple[str, dict[str, str]]]:
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    rows = ((skipped + reader.line_num, cells) for cells in reader if "".join(cells).strip() not in ("", "```"))
    try:
        names = [each.strip() for each in next(rows, (0, []))[1]]
        if twice := [each for each, count in Counter(names).items() if each and count > 1]:
            raise csv.Error(f"the column {twice[0]} comes twice")
        for (line, cells), (more, _) in itertools.pairwise(itertools.chain(rows, [(0, [])])):
            place = f"Line {line} of {name}"
            if "".join(cells[len(names) :]).strip():
                raise BadInput(f"{place} has more cells than the heading. Put quotes around a text with {separator!r}.")
            if _is_total(cells[: len(names)], last=not more):
                logging.getLogger("rapoa").warning("%s is left out: it is a total.", place)
            elif [each.strip() for each in cells] != names:  # files that were joined repeat their heading
                yield place, {each: cell for each, cell in itertools.zip_longest(names, cells, fillvalue="") if each}
    except csv.Error as error:
        raise BadInput(f"Line {skipped + reader.line_num} of {name} cannot be read: {error}.") from None


def _is_total(cells: Sequence[str], last: bool) -> bool:
    """The word "Total" and otherwise only figures. Amid the data, a full row may be a text to classify."""
    words = [cell.strip() for cell in cells if not FIGURE.fullmatch(cell)]
    total = TOTAL.fullmatch(words[0]) if len(words) == 1 < len(cells) else None
    return bool(total and (last or total["part"] or not all(cells)))
