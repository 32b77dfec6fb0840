"""`status.json`: what a job has done so far, for `rapoa status` on any machine that sees the folder."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ...external.files import read_record, write_record
from ...optimizers.core.events import Event, Finished, Started
from ...optimizers.core.progress import Tally
from ...programs import Outage, Usage
from ...programs.runtime.allowance import cost_of
from ...programs.runtime.secrets import redacted

FORMAT = 1
FILE = "status.json"
BEAT = 2  # seconds
SILENCE = 60  # seconds without a beat, after which a job counts as stopped
SEARCH_SHARE = 0.8  # of an optimization's time; the fresh evaluations take the rest
TOTALS = ("calls", "tokens", "cost", "seconds")  # over all the processes that have used the folder


def read_status(folder: Path) -> dict[str, Any]:
    if not (folder / FILE).exists():
        return {"state": "waiting", "done": 0, "episodes": 0, "best": None, "error": ""} | dict.fromkeys(TOTALS, 0)
    status = read_record(folder / FILE, FORMAT, "state", "done", "updated", *TOTALS)
    silent = status["state"] == "running" and time.time() > status["updated"] + SILENCE
    return status | {"state": "stopped"} if silent else status


def mark_failed(folder: Path, error: str) -> None:
    with suppress(OSError, ValueError, Outage):
        folder.mkdir(parents=True, exist_ok=True)
        write_record(folder / FILE, FORMAT, read_status(folder) | {"state": "failed", "error": error, "updated": 0})


class Heartbeat(Tally):
    def __init__(self, folder: Path, prices: Mapping[str | None, tuple[float, float] | None]) -> None:
        """`prices` are for each role."""
        super().__init__()
        self._folder, self._prices = folder, prices
        self._earlier, self._since = read_status(folder), time.monotonic()
        self._usages: list[Usage] = []
        self._episodes, self._best, self._searches = 0, None, False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._stop.set()
        self._thread.join()
        self._write(
            "done" if kind is None else "stopped" if kind is KeyboardInterrupt else "failed", redacted(str(error or ""))
        )

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._episodes += self.played
            self._searches |= event.kind == "optimize"
            self._usages.append(event.usage)
        super().__call__(event)
        self._best = event.figures.get("mean_return", self._best) if isinstance(event, Finished) else self._best

    def _beat(self) -> None:
        self._write("running")
        while not self._stop.wait(BEAT):
            self._write("running")

    def _cost(self, usage: Usage) -> float:
        tokens = {role: (part.prompt_tokens, part.completion_tokens) for role, part in list(usage.roles.items())}
        read, written = (sum(pair[side] for pair in tokens.values()) for side in (0, 1))
        rest = {None: (usage.prompt_tokens - read, usage.completion_tokens - written)}
        return sum(cost_of(price, *pair) for role, pair in (tokens | rest).items() if (price := self._prices.get(role)))

    def _write(self, state: str, error: str = "") -> None:
        usages = list(self._usages)
        totals = {
            "calls": sum(usage.calls for usage in usages),
            "tokens": sum(usage.prompt_tokens + usage.completion_tokens for usage in usages),
            "cost": sum(map(self._cost, usages)),
            "seconds": time.monotonic() - self._since,
        }
        done = self.done
        if self._searches:  # the start and the result are evaluated after it
            rest = (1 - SEARCH_SHARE) * (len(usages) - 2 + done) / 2
            done = SEARCH_SHARE * done if len(usages) == 1 else SEARCH_SHARE + rest
        status = {
            "state": state,
            "done": 1 if state == "done" else min(done, 0.99),
            "episodes": self._episodes + self.played,
            "best": self._best if self.best is None else self.best,
            "error": error,
            "updated": time.time(),
        }
        with suppress(Outage):  # the journal reports a full disk
            write_record(self._folder / FILE, FORMAT, status | {n: self._earlier[n] + totals[n] for n in TOTALS})
