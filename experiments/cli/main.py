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
    from ...programs import BadInput, BudgetSpent, Outage, SetupError
    from ..display.terminal import BAD_INPUT, INTERRUPTED, OUTAGE, complain, show

    command, as_json = importlib.import_module(_module(flags.pop("command")), __package__), flags.pop("json", False)
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints must not spoil the result
            result = command.run(flags)
        show(result, as_json)
    except (BadInput, OSError, SetupError) as error:
        return complain(error, BAD_INPUT)
    except (Outage, BudgetSpent) as error:
        return complain(error, OUTAGE)
    except KeyboardInterrupt as error:
        return complain(error, INTERRUPTED)
    return result.status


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
    sys.exit(status)
