"""What a command prints, and the status that it exits with."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text
from tqdm import tqdm

from ...optimizers.core.progress import errors, plain
from ...programs import BadInput, BudgetSpent, Outage, SetupError
from ...programs.runtime.secrets import redacted

FAULT, BAD_INPUT, OUTAGE, INTERRUPTED = 1, 2, 3, 130  # exit statuses
WIDE = 160  # columns, where there is no terminal to fit


class Output(NamedTuple):
    data: dict[str, Any]  # for --json
    parts: list[RenderableType]  # for people
    status: int = 0


def table(headings: list[str], rows: list[list[object]], left: tuple[int, ...] = (0,)) -> Table:
    grid = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        grid.add_column(plain(heading), justify="left" if index in left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(plain, row))
    return grid


@contextmanager
def hushed() -> Iterator[None]:
    """Keep the libraries' own progress bars and chatter from burying ours. Cut replies are counted, not announced.

    DSPy's optimizers have no option for their bars, and tqdm's variables would hide those of downloads for good.
    """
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


def show(output: Output, as_json: bool) -> None:
    if as_json:
        print(json.dumps(output.data))
    else:
        console = Console(width=None if sys.stdout.isatty() else WIDE)
        for part in output.parts:
            console.print(part, soft_wrap=isinstance(part, Text))


def status_of(error: BaseException) -> int:
    """`FAULT` for whatever is not known to be the user's, a server's or a cap's doing."""
    if isinstance(error, Outage | BudgetSpent):
        return OUTAGE
    if isinstance(error, BadInput | SetupError) or (isinstance(error, OSError) and error.filename):
        return BAD_INPUT
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else FAULT


def message_of(error: BaseException) -> str:
    return redacted(f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else str(error))


def complain(error: BaseException) -> None:
    errors.print(plain(" ".join(["rapoa:", message_of(error) or "Interrupted.", *getattr(error, "__notes__", ())])))
