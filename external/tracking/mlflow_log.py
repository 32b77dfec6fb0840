"""One optimization or evaluation as an MLflow run. Events gather in memory, and `send` brings the run up to date."""

from collections.abc import Mapping
from typing import NamedTuple

from ...optimizers import Rollout
from ...optimizers.core.candidates import fingerprint
from ...optimizers.core.events import Best, CycleBegan, Event, Finished, Judged, Noted, Played, Started, Tested
from ...optimizers.core.result import Result
from ...programs.runtime.digest import digest
from .folder import PROGRAM, save_program, write_texts
from .mlflow_candidates import Candidates
from .mlflow_run import TrackedRun, description, tables, versioned
from .mlflow_traces import BATCH, Row, Traces, row_of

CURVE = "best_score"
SEARCHED, SHOWN = "rapoa.searched", "rapoa.shown"  # digests of the search's own result, and of the one on show


class Place(NamedTuple):
    uri: str
    folder: str | None  # its journal's id
    name: str
    tags: Mapping[str, str]


class RunLog:
    def __init__(self, place: Place, started: Started) -> None:
        self._place, self._started = place, started
        self._open: tuple[TrackedRun, Traces] | None = None
        self._untraced: list[Rollout] = []
        self._rows: list[Row] = []
        self._notes: list[str] = []
        self._candidates = Candidates()
        self._cycle, self._score = 0, None
        self._curve: dict[int, float] = {}  # the best score in each cycle
        self._plotted: set[int] = set()
        self._finished: Finished | None = None
        self._tested: Result | None = None

    @property
    def due(self) -> bool:
        return len(self._untraced) >= BATCH

    def hear(self, event: Event) -> None:
        if isinstance(event, CycleBegan | Finished) and self._score is not None:
            self._curve[self._cycle] = self._score
        match event:
            case Played(rollout):
                self._untraced = [*self._untraced[1 - BATCH :], rollout]  # more pile up only while MLflow fails
                self._rows.append(row_of(rollout))
            case CycleBegan(cycle):
                self._cycle = cycle
            case Best(_, score):
                self._score = score
            case Noted(text):
                self._notes.append(text)
            case Judged():
                self._candidates.hear(event, self._cycle)
            case Finished():
                self._finished = event
            case Tested(result):
                self._tested = result

    def send(self, last: bool = False) -> None:
        run, traces = self._open = self._open or self._begin()
        run.plot(CURVE, {cycle: score for cycle, score in self._curve.items() if cycle not in self._plotted})
        self._plotted |= self._curve.keys()
        traces.log(self._untraced)
        self._untraced = []
        self._candidates.send(run, traces, last)
        if last and not self._finished and run.info.status == "FINISHED":
            run.end("FINISHED")  # a replay that was cut off leaves the earlier outcome whole
        elif last:
            self._end(run, traces)

    def _begin(self) -> tuple[TrackedRun, Traces]:
        started, place = self._started, self._place
        # By these a report joins an optimization with the evaluations of its start and its result.
        own = {"kind": started.kind, "folder": place.folder, "label": started.label}
        tags = {f"rapoa.{key}": str(value) for key, value in own.items()} | {**place.tags}
        tags |= {"rapoa.program": fingerprint(started.program)}
        tags |= tables("episodes.json", *["candidates.json"] * (started.kind == "optimize"))
        key, name = digest(place.folder, started.key), f"{place.name} {started.label}".strip()
        run = TrackedRun.open(place.uri, key, name, tags)
        run.record(settings=started.settings)
        run.write({f"start/{name}.txt": text for name, text in started.prompts.items()})
        self._plotted = set() if run.new else {point.step for point in run.client.get_metric_history(run.id, CURVE)}
        return run, Traces(run, rationed=started.kind == "optimize")

    def _end(self, run: TrackedRun, traces: Traces) -> None:
        texts = traces.table(self._rows) | ({"notes.txt": "\n".join(self._notes)} if self._notes else {})
        if self._started.kind == "optimize":
            texts["lineage.json"] = versioned(
                curve=[*self._curve.items()], candidates=[*self._candidates.lineage.values()]
            )
        run.write(texts)
        if finished := self._finished:
            roles = finished.usage.roles.items()
            by_role = {f"{role}_{name}": count for role, part in roles for name, count in part.model_dump().items()}
            run.record({**finished.figures, **by_role, **finished.usage.model_dump()})
            self._conclude(run, finished)
        run.end("FINISHED" if finished else "KILLED")

    def _conclude(self, run: TrackedRun, finished: Finished) -> None:
        if not (finished.program and finished.result):
            return
        result, program = self._tested or finished.result, fingerprint(finished.program)
        tags = {SEARCHED: digest(program, finished.result.as_data()), SHOWN: digest(program, result.as_data())}
        if run.tags.get(SEARCHED) == tags[SEARCHED] and (not self._tested or run.tags.get(SHOWN) == tags[SHOWN]):
            return  # a replay, which must not undo the figures of a test
        with run.artifacts() as folder:
            save_program(finished.program, folder / PROGRAM)
            texts = {f"result/{name}.txt": text for name, text in finished.prompts.items()}
            write_texts(folder, texts | {"diff.txt": result.diff, "result.json": versioned(result=result.as_data())})
        # The curve is the search's own estimate, which luck raises. It ends at what the returned program scored.
        unmeasured = self._score if result.improved else next(iter(self._curve.values()), None)
        if (score := unmeasured if result.result_score is None else result.result_score) is not None:
            run.plot(CURVE, {(step := max(self._plotted, default=0) + 1): score})
            self._plotted.add(step)
        run.record(result.figures, tags | {"rapoa.result": program} | description(str(result), *result.origins))
