"""The command line. A command's module is imported only when it runs, so `--help` is instant."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from .flags import parser


def run(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    flags = {name: value for name, value in vars(parser().parse_args(argv)).items() if value is not None}
    from ..display.terminal import FAULT, complain, show, status_of

    command, as_json = importlib.import_module(_module(flags.pop("command")), __package__), flags.pop("json", False)
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints must not spoil the result
            output = command.run(flags)
        show(output, as_json)
    except BaseException as error:
        if (status := status_of(error)) == FAULT:
            raise
        complain(error)
        return status
    return output.status


def _module(command: str) -> str:
    if command in ("campaign", "compare", "status", "sweep"):
        return f"..batch.{command}"
    return "..report" if command == "report" else f".{command}"


def main() -> None:
    gc.set_threshold(50_000)  # at Python's own, searching the libraries' objects for cycles takes a sixth of the time
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = run()
    if status > 2:  # it was stopped. Everything is saved, so do not wait for calls that may never return
        sys.stdout.flush()
        os._exit(status)
    gc.freeze()  # spares the search of all objects for cycles with which Python ends
    sys.exit(status)
