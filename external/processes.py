"""Programs that run beside this one, most of them in a Python environment of their own."""

import atexit
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from uv import find_uv_bin


def uv_tool(*words: str) -> list[str]:
    """The command that runs a tool in an environment that uv makes on first use."""
    return [find_uv_bin(), "tool", "run", "--python", sys.executable, *words]


class Child(subprocess.Popen[str]):
    """Ctrl-C does not reach it. Our own helpers end when their input closes, so even `kill -9` leaves none behind."""

    stdin: Any
    stdout: Any

    def __init__(self, command: Sequence[Any], **options: Any) -> None:
        options = {"stdout": subprocess.PIPE} | options
        super().__init__(command, stdin=subprocess.PIPE, text=True, start_new_session=True, **options)
        self._writing = threading.Lock()

    @property
    def alive(self) -> bool:
        return self.poll() is None

    def tell(self, line: str) -> None:
        """A child that has died is noticed by whoever reads its answer."""
        with suppress(OSError), self._writing:
            print(line, file=self.stdin, flush=True)

    def stop(self, grace: float = 0) -> None:
        """End it, and all that it started. They have `grace` seconds to do so themselves."""
        try:
            with suppress(OSError):
                self.stdin.close()
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.pid, signal.SIGTERM)
                self.wait(grace)
        finally:  # a second Ctrl-C must not leave a GPU taken
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.wait()


class Workers[C: Child]:
    """Children that each serve one episode at a time, and are then reused."""

    def __init__(self, start: Callable[[], C]) -> None:
        self._start, self._lock = start, threading.Lock()
        self._idle: list[C] = []
        atexit.register(self.stop)

    def take(self) -> C:
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).alive:
                    return worker
        return self._start()

    def give_back(self, worker: C) -> None:
        with self._lock:
            self._idle.append(worker)

    def stop(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().stop()
