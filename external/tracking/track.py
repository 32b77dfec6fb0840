"""`track`: the journal, the best program so far and MLflow, for everything that runs inside one block."""

import logging
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import dspy
from filelock import FileLock, Timeout

from ...envs.errors import BadInput
from ...optimizers.core.events import Best, Event, Finished, Started, listening
from ...programs.runtime.context import using
from ...programs.runtime.instructions import Prompts, with_prompts
from ..files import replacing
from .journal import Journal
from .store import tracking_uri, warn_of

log = logging.getLogger("rapoa")

FLUSH_SECONDS = 10  # how long an episode may wait for others to be logged with
REST_SECONDS = 60  # how long MLflow is left alone after a failure
GIVE_UP_SECONDS = 30  # how long the end of a block waits for an MLflow that makes no progress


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
        stack.enter_context(listening(recorder.hear))
        stack.enter_context(listening(Keeper(folder / "program.json").hear))
        yield folder


class Keeper:
    """Keeps the best program so far on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._program: dspy.Module | None = None
        self._saved: Prompts | None = None

    def hear(self, event: Event) -> None:
        if isinstance(event, Started):
            self._program = event.program if event.kind == "optimize" else None
            self._saved = event.prompts if self.path.exists() else None  # a replay must not put the start back
        if self._program is None or not isinstance(event, Started | Best | Finished):
            return
        whole = None if isinstance(event, Started) else event.program
        if whole or event.prompts != self._saved:
            program = with_prompts(whole or self._program, event.prompts)
            program.set_lm(None)
            with replacing(self.path) as unfinished:
                program.save(unfinished)
            self._saved = event.prompts


class Recorder:
    """Feeds MLflow from a thread of its own, so that tracking can neither stall nor end a run."""

    def __init__(self, uri: str, folder_id: str | None, name: str, tags: Mapping[str, str]) -> None:
        self._where = uri, folder_id, name, tags
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._started: Started | None = None
        self._run: Any = None
        self._rest_until, self._last_progress = 0.0, time.monotonic()
        self._thread = threading.Thread(target=self._work, name="mlflow", daemon=True)
        self._thread.start()

    def hear(self, event: Event) -> None:
        self._events.put(event)

    def close(self) -> None:
        self._events.put(None)
        self._last_progress = time.monotonic()
        while self._thread.is_alive() and time.monotonic() < self._last_progress + GIVE_UP_SECONDS:
            self._thread.join(0.5)
        if self._thread.is_alive():
            log.warning("MLflow does not answer. Run the same job again later: it replays for free and fills the gaps.")

    def _work(self) -> None:
        flushed = time.monotonic()
        while True:
            try:
                event = self._events.get(timeout=FLUSH_SECONDS)
            except queue.Empty:
                pass
            else:
                if event is None or isinstance(event, Started):
                    self._attempt(lambda run: run.end("KILLED"))
                    self._started, self._run = event, None
                if event is None:
                    return
                self._attempt(lambda run, event=event: run.log(event))
                if isinstance(event, Finished):
                    self._started = self._run = None
            if time.monotonic() > flushed + FLUSH_SECONDS:
                self._attempt(lambda run: run.flush())
                flushed = time.monotonic()
            self._last_progress = time.monotonic()

    def _attempt(self, action: Any) -> None:
        if self._started is None or time.monotonic() < self._rest_until:
            return
        try:
            from .mlflow_log import RunLog

            self._run = self._run or RunLog(*self._where, self._started)
            action(self._run)
        except Exception as error:
            self._rest_until = time.monotonic() + REST_SECONDS
            warn_of(error)
