"""Shows long work on standard error: verdicts as they come, the best score so far and the time left."""

import math
import threading
import time
from typing import Any, Self

from rich.live import Live
from rich.text import Text

from ...optimizers.core.events import Best, CycleBegan, Event, Finished, Judged, Noted, Played, Started
from .terminal import clock, errors, plain

LOG_SECONDS = 30  # between two status lines, where they cannot be overwritten
COLOURS = {"accepted": "green", "rejected": "red"}


class Tally:
    """How far the latest optimization or evaluation has come."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._begin(None)

    def _begin(self, started: Started | None) -> None:
        self.began, self.played, self.total, self.cycle = time.monotonic(), 0, 0.0, 0
        self.best: float | None = None
        self.started = started

    def hear(self, event: Event) -> None:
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
        if (job := self.started) is None:
            return 0
        return self.played / job.episodes if job.episodes < math.inf else max(self.cycle - 0.5, 0) / (job.cycles or 1)


class Monitor:
    def __init__(self) -> None:
        self._tally, self._running, self._shown = Tally(), False, time.monotonic()
        self._live = Live(console=errors, get_renderable=self._status, transient=True, refresh_per_second=1)

    def __enter__(self) -> Self:
        if errors.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if errors.is_terminal:
            self._live.stop()

    def hear(self, event: Event) -> None:
        self._tally.hear(event)
        match event:
            case Started():
                self._running, self._shown = True, time.monotonic()
                title = "Optimizing" if event.kind == "optimize" else f"Playing the {event.label} on fresh seeds"
                errors.print(plain(f"{title}: {event.settings.get('env', '')}", "bold"))
            case Played() if not errors.is_terminal and time.monotonic() > self._shown + LOG_SECONDS:
                self._shown = time.monotonic()
                errors.print(self._status())
            case Noted(text):
                errors.print(plain(f"  {text}", "dim"))
            case Judged(candidate):
                head = f"  edit {candidate.number} ({', '.join(candidate.modules) or 'none'}) {candidate.verdict}"
                errors.print(plain(f"{head}: {candidate.reason}", COLOURS.get(candidate.verdict, "")))
                if change := candidate.notes.get("change"):
                    errors.print(plain(f"    {change[:300]}", "dim"))
            case Finished():
                self._running = False

    def _status(self) -> Text:
        tally = self._tally
        if (job := tally.started) is None or not self._running:
            return plain("")
        elapsed = time.monotonic() - tally.began
        parts = [f"{tally.played}{f'/{job.episodes}' if job.episodes < math.inf else ''} episodes"]
        if job.kind == "optimize":
            parts.append(f"cycle {tally.cycle}")
            parts += [] if tally.best is None else [f"best {tally.best:.2f}"]
        elif tally.played:
            parts.append(f"mean {tally.total / tally.played:.2f}")
        parts.append(f"{clock(elapsed)} gone")
        if done := tally.done:
            parts.append(f"about {clock(elapsed * (1 - done) / done)} left")
        return plain(f"  {', '.join(parts)}", "cyan")
