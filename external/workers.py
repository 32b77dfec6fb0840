"""Helper processes that live in another Python environment. Each serves one episode at a time, and is then reused."""

import atexit
import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar


class Worker(Protocol):
    @property
    def alive(self) -> bool: ...

    def stop(self) -> None: ...


W = TypeVar("W", bound=Worker)


class Workers(Generic[W]):
    def __init__(self, start: Callable[[], W]) -> None:
        self._start, self._lock = start, threading.Lock()
        self._idle: list[W] = []
        atexit.register(self.stop)

    def take(self) -> W:
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).alive:
                    return worker
        return self._start()

    def give_back(self, worker: W) -> None:
        with self._lock:
            self._idle.append(worker)

    def stop(self) -> None:
        """A busy worker ends with this process, when its input closes."""
        with self._lock:
            while self._idle:
                self._idle.pop().stop()
