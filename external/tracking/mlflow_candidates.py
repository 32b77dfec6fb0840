"""A search's candidates in MLflow: all of them in one table, and some as runs of their own.

A run costs as much as a dozen traces, and a race has hundreds of candidates that lost an episode or two.
"""

from statistics import fmean
from typing import Any

from ...optimizers.core.candidates import Candidate
from ...optimizers.core.events import Judged
from ...programs import Usage
from ...programs.runtime.digest import digest
from .mlflow_run import TrackedRun, table, tables
from .mlflow_traces import Row, Traces, row_of

FEW = 25  # up to so many candidates all get a run; of more, those that were accepted at some time
STATE = "rapoa.logged"  # a digest of the verdict that a candidate's run shows


class Candidates:
    def __init__(self) -> None:
        self.lineage: dict[int, dict[str, Any]] = {}  # what reports read
        self._rows: dict[int, Row] = {}
        self._accepted: set[int] = set()
        self._waiting: dict[int, tuple[Candidate, list[Row]]] = {}  # for a run of their own
        self._runs: dict[str | None, TrackedRun] | None = None
        self._changed = False

    def hear(self, event: Judged, cycle: int) -> None:
        candidate, number, rows = event.candidate, event.candidate.number, list(map(row_of, event.rollouts))
        rows = rows or self._waiting.get(number, (None, []))[1]
        shown = {name: getattr(candidate, name) for name in ("number", "cycle", "verdict", "reason", "modules", "diff")}
        notes = {"blamed": candidate.notes.get("module"), "change": candidate.notes.get("change", "")}
        self.lineage[number] = shown | notes | {"judged": cycle, "builds_on": candidate.builds_on}
        lists = {"modules": ", ".join(candidate.modules), "builds on": ", ".join(map(str, candidate.builds_on))}
        texts = shown | lists | {"diagnosis": _diagnosis(candidate)}
        self._rows[number] = self._rows.get(number, {}) | texts | _figures(candidate, rows)
        self._accepted |= {number} if candidate.verdict == "accepted" else set()
        self._waiting[number], self._changed = (candidate, rows), True
        if len(self.lineage) > FEW:
            self._waiting = {n: each for n, each in self._waiting.items() if n in self._accepted}

    def send(self, parent: TrackedRun, traces: Traces, last: bool) -> None:
        """Only at the end is it known whether they are few."""
        for number in sorted(self._waiting if last else self._waiting.keys() & self._accepted):
            self._runs = parent.children() if self._runs is None else self._runs
            _log(*self._waiting[number], parent, self._runs, traces)
            del self._waiting[number]
        if self._changed:
            parent.write({"candidates.json": table([self._rows[number] for number in sorted(self._rows)])})
            self._changed = False


def _log(
    candidate: Candidate, rows: list[Row], parent: TrackedRun, runs: dict[str | None, TrackedRun], traces: Traces
) -> None:
    key = digest(parent.id, candidate.number, candidate.prompts)
    modules, state = ", ".join(candidate.modules), digest(candidate.verdict, candidate.reason)
    tags = {"verdict": candidate.verdict, "reason": candidate.reason, "module": modules, STATE: state}
    tags |= {"cycle": str(candidate.cycle), "change": candidate.notes.get("change", "")[:1000]}
    tags |= tables("episodes.json") if rows else {}
    if key not in runs:
        runs[key] = parent.child(key, f"candidate {candidate.number}: {modules or 'no change'}", tags)
    elif runs[key].info.status == "FINISHED" and runs[key].tags.get(STATE) == state:
        return
    run, texts = runs[key], {f"prompts/{name}.txt": text for name, text in candidate.prompts.items()}
    run.write(texts | {"diff.txt": candidate.diff, "diagnosis.txt": _diagnosis(candidate)} | traces.table(rows))
    traces.link(run, (row["trace"] for row in rows))
    run.record(_figures(candidate, rows), tags)
    run.end("FINISHED")  # last, since it marks the run as whole


def _diagnosis(candidate: Candidate) -> str:
    return "\n".join(f"{part}: {text}" for part, text in candidate.notes.items())


def _figures(candidate: Candidate, rows: list[Row]) -> dict[str, float]:
    played = {"episodes": len(rows), "mean_score": fmean(row["score"] for row in rows)} if rows else {}
    usage = {name: sum(row[name] for row in rows) for name in Usage().model_dump() if rows}
    proposal = {f"proposal_{name}": count for name, count in candidate.usage.model_dump().items()}
    return played | candidate.statistics | usage | proposal
