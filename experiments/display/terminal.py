"""Output. Everything passes through `plain`, so a model's text can never act as markup or as a control sequence."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text
from tqdm import tqdm

BAD_INPUT, OUTAGE, INTERRUPTED = 2, 3, 130  # exit statuses
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
clock = tqdm.format_interval
errors = Console(stderr=True, soft_wrap=True)


class Result(NamedTuple):
    data: dict[str, Any]  # for --json
    parts: list[RenderableType]  # for people
    status: int = 0


def plain(text: object, style: str = "") -> Text:
    return Text(CONTROL.sub("", str(text)), style)


def table(headings: list[str], rows: list[list[object]], left: tuple[int, ...] = (0,)) -> Table:
    grid = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        grid.add_column(plain(heading), justify="left" if index in left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(plain, row))
    return grid


@contextmanager
def hushed() -> Iterator[None]:
    """Keep the libraries' own progress bars and chatter from burying ours. Cut replies are counted, not announced."""
    for name in ("dspy", "optuna"):
        logging.getLogger(name).setLevel(logging.ERROR)
    bar: Any = tqdm
    original = bar.__init__

    def hidden(self: Any, *arguments: Any, **options: Any) -> None:
        self._instances = {self}  # a hidden bar must find itself there, and DSPy clears the shared set from any thread
        original(self, *arguments, **options | {"disable": True})

    bar.__init__ = hidden
    try:
        yield
    finally:
        bar.__init__ = original


def show(result: Result, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.data))
    else:
        for part in result.parts:
            Console().print(part, soft_wrap=isinstance(part, Text))


def complain(error: BaseException, status: int) -> int:
    message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
    errors.print(plain(" ".join(["rapoa:", message or "Interrupted.", *getattr(error, "__notes__", ())])))
    return status
