"""Shows long work on standard error: verdicts as they come, the best score so far and the time left."""

import logging
import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ...programs.runtime.context import current
from .events import Best, CycleBegan, Event, Finished, Judged, Noted, Played, Started, emit, listening

LOG_SECONDS = 30  # between two status lines, where they cannot be overwritten
COLOURS = {"accepted": "green", "rejected": "red"}
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
errors = Console(stderr=True, soft_wrap=True)


def plain(text: object, style: str = "") -> Text:
    """All output passes through this, so a model's text can never act as markup or as a control sequence."""
    return Text(CONTROL.sub("", str(text)), style)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds))).removeprefix("0:")


@contextmanager
def showing_progress(always: bool = False) -> Iterator[None]:
    """In a terminal or a notebook, unless the progress is already being followed."""
    followed = any(isinstance(listener, Tally) for listener in current().listeners)
    if not always and (followed or not (errors.is_terminal or errors.is_jupyter)):
        yield
        return
    display = Display()
    live = Live(console=errors, get_renderable=display.status, transient=True, refresh_per_second=1)
    with live if errors.is_terminal else nullcontext(), listening(display):
        yield


def warn(text: str) -> None:
    """Said once: by the display if there is one, and else by the log."""
    emit(Noted(text))
    if not any(isinstance(listener, Display) for listener in current().listeners):
        logging.getLogger("rapoa").warning("%s", text)


class Tally:
    """A listener that knows how far the latest optimization or evaluation has come."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._begin(None)

    def _begin(self, started: Started | None) -> None:
        self.began, self.played, self.total, self.cycle = time.monotonic(), 0, 0.0, 0
        self.best: float | None = None
        self.started = started

    def __call__(self, event: Event) -> None:
        with self._lock:
            match event:
                case Started():
                    self._begin(event)
                case Played(rollout):
                    self.played, self.total = self.played + 1, self.total + rollout.score
                case CycleBegan(cycle):
                    self.cycle = cycle
                case Best(_, score):
                    self.best = score

    @property
    def done(self) -> float:
        """From 0 to 1."""
        if (run := self.started) is None:
            return 0
        if run.episodes < math.inf:
            return min(1, self.played / (run.episodes or 1))
        return max(self.cycle - 0.5, 0) / (run.cycles or 1)


class Display(Tally):
    _running, _shown = False, 0.0

    def __call__(self, event: Event) -> None:
        super().__call__(event)
        match event:
            case Started():
                self._running, self._shown = True, time.monotonic()
                title = "Optimizing" if event.kind == "optimize" else f"Testing the {event.label}"
                errors.print(plain(f"{title}: {event.settings.get('env') or event.settings.get('program')}", "bold"))
            case Played() if not errors.is_terminal and time.monotonic() > self._shown + LOG_SECONDS:
                self._shown = time.monotonic()
                errors.print(self.status())
            case Noted(text):
                errors.print(plain(f"  {text}", "dim"))
            case Judged(candidate):
                head = f"  edit {candidate.number} ({', '.join(candidate.modules) or 'none'}) {candidate.verdict}"
                errors.print(plain(f"{head}: {candidate.reason}", COLOURS.get(candidate.verdict, "")))
                if change := candidate.notes.get("change"):
                    errors.print(plain(f"    {change[:300]}", "dim"))
            case Finished():
                self._running = False

    def status(self) -> Text:
        if (run := self.started) is None or not self._running:
            return plain("")
        elapsed = time.monotonic() - self.began
        parts = [f"{self.played}{f'/{run.episodes:.0f}' if run.episodes < math.inf else ''} episodes"]
        if run.kind == "optimize":
            parts.append(f"cycle {self.cycle}")
            parts += [] if self.best is None else [f"best {self.best:.2f}"]
        elif self.played:
            parts.append(f"mean {self.total / self.played:.2f}")
        parts.append(f"{clock(elapsed)} gone")
        if done := self.done:
            parts.append(f"about {clock(elapsed * (1 - done) / done)} left")
        return plain(f"  {', '.join(parts)}", "cyan")
