"""`track`: the journal, the folder's files and MLflow, for everything that runs inside one block."""

import logging
import math
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...envs.errors import BadInput
from ...optimizers.core.events import Event, Finished, Started, Tested, listening
from ...programs.runtime.context import using
from .folder import RunFolder
from .journal import Journal
from .store import database_file, tracking_uri, warn_of
from .text_log import TextLog

log = logging.getLogger("rapoa")

SEND_SECONDS = 10  # how long an episode may wait for others to be logged with
REST_SECONDS = 60  # how long MLflow is left alone after a failure
GIVE_UP_SECONDS = 30  # how long the end of a block waits for a server that makes no progress


@contextmanager
def claimed(folder: Path, patience: float = 0) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(patience)
    except Timeout:
        raise BadInput(f"{folder} is in use by another run. Wait for it, or choose another folder.") from None
    with held:
        yield


@contextmanager
def track(folder: str | Path, tags: Mapping[str, str] | None = None) -> Iterator[Path]:
    """Journal every model call in `folder`, and log every run to MLflow, with `tags`. Running it again resumes."""
    folder, uri = Path(folder).expanduser().resolve(), tracking_uri()
    with ExitStack() as stack:
        stack.enter_context(claimed(folder))
        journal = stack.enter_context(closing(Journal(folder / "journal.db")))
        recorder = stack.enter_context(closing(Recorder(uri, journal.id, folder.name, tags or {})))
        stack.enter_context(using(journal=journal))
        for listener in (recorder, TextLog(folder / "run.log"), RunFolder(folder)):
            stack.enter_context(listening(listener.hear))
        yield folder


class Recorder:
    """Feeds MLflow from a thread of its own, so that tracking can neither stall nor end a run."""

    def __init__(self, uri: str, folder_id: str | None, name: str, tags: Mapping[str, str]) -> None:
        self._uri, self._place = uri, (uri, folder_id, name, tags)
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._running: Any = None  # the log of the run that is under way
        self._search: Any = None  # that of the latest search, which a test may follow
        self._rest_until, self._sent, self._last_progress = 0.0, 0.0, time.monotonic()
        self._thread = threading.Thread(target=self._work, name="mlflow", daemon=True)
        self._thread.start()

    def hear(self, event: Event) -> None:
        self._events.put(event)

    def close(self) -> None:
        self._events.put(None)
        self._last_progress = time.monotonic()
        patience = math.inf if database_file(self._uri) else GIVE_UP_SECONDS  # a file is slow only on a busy machine
        while self._thread.is_alive() and time.monotonic() < self._last_progress + patience:
            self._thread.join(0.5)
        if self._thread.is_alive():
            log.warning("MLflow does not answer. Run the same job again later: it replays for free and fills the gaps.")

    def _work(self) -> None:
        while True:
            with suppress(queue.Empty):
                if (event := self._events.get(timeout=SEND_SECONDS)) is None:
                    return self._send(self._running, last=True)
                self._handle(event)
            if self._running and (self._running.due or time.monotonic() > self._sent + SEND_SECONDS):
                self._send(self._running)
            self._last_progress = time.monotonic()

    def _handle(self, event: Event) -> None:
        from .mlflow_log import Place, RunLog

        if isinstance(event, Started):
            self._send(self._running, last=True)
            self._running, self._sent = RunLog(Place(*self._place), event), 0.0
            self._search = self._running if event.kind == "optimize" else self._search
        elif run := self._search if isinstance(event, Tested) else self._running:
            with self._tolerating():
                run.hear(event)
            if isinstance(event, Finished | Tested):
                self._send(run, last=True)
                self._running = None if run is self._running else self._running

    def _send(self, run: Any, last: bool = False) -> None:
        """A search's end is worth a try even during a rest."""
        self._sent = time.monotonic()
        if run and (self._sent >= self._rest_until or (last and run is self._search)):
            with self._tolerating():
                run.send(last)

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if time.monotonic() >= self._rest_until:
                warn_of(error, self._uri)
            self._rest_until = time.monotonic() + REST_SECONDS
