"""Shows long work on standard error: verdicts as they come, the best score so far and the time left."""

import logging
import math
import threading
import time
from typing import Any, Self

from rich.live import Live
from rich.text import Text

from ..optimizers.events import Best, CycleBegan, Event, Finished, Judged, Noted, Played, Started
from .terminal import errors, plain

LOG_SECONDS = 30  # between two status lines, where they cannot be overwritten
COLOURS = {"accepted": "green", "rejected": "red"}


class Monitor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: Started | None = None
        self._live = Live(console=errors, get_renderable=self._status, transient=True, refresh_per_second=1)

    def __enter__(self) -> Self:
        logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)  # cut replies are counted, not announced
        if errors.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if errors.is_terminal:
            self._live.stop()

    def hear(self, event: Event) -> None:
        with self._lock:
            match event:
                case Started():
                    self._began = self._shown = time.monotonic()
                    self._played, self._total, self._cycle, self._best = 0, 0.0, 0, None
                    self._started = event
                    title = "Optimizing" if event.kind == "optimize" else f"Playing the {event.label} on fresh seeds"
                    errors.print(plain(f"{title}: {event.settings.get('env', '')}", "bold"))
                case Played(rollout):
                    self._played, self._total = self._played + 1, self._total + rollout.score
                    if not errors.is_terminal and time.monotonic() > self._shown + LOG_SECONDS:
                        self._shown = time.monotonic()
                        errors.print(self._status())
                case CycleBegan(cycle):
                    self._cycle = cycle
                case Best(_, score):
                    self._best = score
                case Noted(text):
                    errors.print(plain(f"  {text}", "dim"))
                case Judged(candidate):
                    head = f"  edit {candidate.number} ({', '.join(candidate.modules) or 'none'}) {candidate.verdict}"
                    errors.print(plain(f"{head}: {candidate.reason}", COLOURS.get(candidate.verdict, "")))
                    if change := candidate.notes.get("change"):
                        errors.print(plain(f"    {change[:300]}", "dim"))
                case Finished():
                    self._started = None

    def _status(self) -> Text:
        if (job := self._started) is None:
            return plain("")
        elapsed = time.monotonic() - self._began
        parts = [f"{self._played}{f'/{job.episodes}' if job.episodes < math.inf else ''} episodes"]
        if job.kind == "optimize":
            parts.append(f"cycle {self._cycle}")
            parts += [] if self._best is None else [f"best {self._best:.2f}"]
        elif self._played:
            parts.append(f"mean {self._total / self._played:.2f}")
        parts.append(f"{_clock(elapsed)} gone")
        if done := max(
            self._played / job.episodes, (self._cycle - 0.5) / (job.cycles or 1) * (job.episodes == math.inf), 0
        ):
            parts.append(f"about {_clock(elapsed * (1 - done) / done)} left")
        return plain(f"  {', '.join(parts)}", "cyan")


def _clock(seconds: float) -> str:
    return f"{seconds // 3600:.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60 // 1:02.0f}".removeprefix("0:")
