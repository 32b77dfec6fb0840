"""A data set as it was read, before anything is made of its cells."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...envs.errors import BadInput

MAX_ROWS, CELL_CHARS = 1_000_000, 200_000


class Rows(list[dict[str, Any]]):
    """Dicts from column to cell. `places` names each for messages, and `folder` is where the paths in them start."""

    def __init__(
        self, name: str, placed: Iterable[tuple[str, dict[str, Any]]], folder: Path = Path(), separator: str = ""
    ) -> None:
        self.name, self.folder, self.places = name, folder, list[str]()
        self.separator = separator  # of a CSV file, whose numbers are written as its author's country writes them
        for place, row in placed:
            if len(self) == MAX_ROWS:
                raise BadInput(f"{name} has more than {MAX_ROWS:,} rows, which is the most.")
            self.places.append(place)
            self.append(row)
        if not self:
            raise BadInput(f"{name} holds no rows.")
        self.columns = list(dict.fromkeys(column for row in self for column in row))

    def column(self, *names: str) -> str | None:
        """The column for the first of these names that has one: `ticket_text` finds `Ticket Text` or `ticketText`."""
        for name in names:
            if name in self.columns:
                return name
            if len(alike := [each for each in self.columns if loose(each) == loose(name)]) > 1:
                raise BadInput(f"{self.name} has two columns for `{name}`: {alike[0]!r} and {alike[1]!r}. Rename one.")
            if alike:
                return alike[0]
        return None


@functools.lru_cache(4096)
def loose(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
