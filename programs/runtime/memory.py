"""Where replies are kept, so that none is paid for twice."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from .failures import Outage, SetupError


class Memory:
    """Texts by key, for as long as this object lives. The journal is the one that outlives a process."""

    durable = False  # whether a later process can replay from it

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._in_flight: dict[str, Future[None]] = {}

    def get(self, key: str) -> str | None:
        return self._texts.get(key)

    def spent(self) -> list[tuple[str, int, int]]:
        """For each model, the prompt and completion tokens that earlier processes paid for."""
        return []

    def put(self, key: str, text: str) -> None:
        self._texts[key] = text

    @contextmanager
    def alone(self, key: str) -> Iterator[None]:
        """Admit one thread at a time for a key, so that the others find its result. They share its outage too."""
        mine: Future[None] = Future()
        while (other := self._in_flight.setdefault(key, mine)) is not mine:
            other.result()
        failure = None
        try:
            yield
        except (Outage, SetupError) as error:
            failure = error
            raise
        finally:
            del self._in_flight[key]
            mine.set_exception(failure) if failure else mine.set_result(None)


class Shared(Memory):
    """One job's journal, backed by that of all the jobs beside it. The job's own still gets every reply it uses."""

    durable = True

    def __init__(self, own: Memory, common: Memory) -> None:
        self._own, self._common, self._in_flight = own, common, common._in_flight

    def get(self, key: str) -> str | None:
        if (text := self._own.get(key)) is None and (text := self._common.get(key)) is not None:
            self._own.put(key, text)
        return text

    def put(self, key: str, text: str) -> None:
        self._common.put(key, text)
        self._own.put(key, text)
