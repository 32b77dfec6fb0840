"""Events as MLflow runs: one for an optimization or an evaluation, a child for each candidate, a trace per episode.

Everything is found again by a key that a replay reproduces, so a resumed run adds no duplicates.
"""

import json
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from mlflow.entities import Metric, Param, RunInfo, RunTag, Span
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracing.client import TracingClient

from ...optimizers import Rollout
from ...optimizers.core.candidates import diff, fingerprint
from ...optimizers.core.events import Best, CycleBegan, Event, Finished, Judged, Noted, Played, Started
from ...programs import Usage
from ...programs.runtime.digest import digest
from .store import KEY, open_experiment

STATE = "rapoa.logged"  # a digest of the verdict that a candidate's run shows
TABLE = {"mlflow.loggedArtifacts": '[{"path": "episodes.json", "type": "table"}]'}
LINEAGE_FORMAT = 1
BATCH = 100  # traces in one request, which is the most that MLflow links at once


class RunLog:
    def __init__(self, uri: str, folder_id: str | None, name: str, labels: Mapping[str, str], started: Started) -> None:
        self.client, self.experiment = open_experiment(uri)
        self.tracing, self.started = TracingClient(uri), started
        self.key = digest(folder_id, started.key)
        found = self._search(f"tags.`{KEY}` = '{self.key}'")
        self.info = found[0].info if found else self._create(f"{name} {started.label}".strip(), self.key, {})
        self.id, self.uri = self.info.run_id, uri
        children = self._search(f"tags.`mlflow.parentRunId` = '{self.id}'") if found else []
        self.children = {run.data.tags.get(KEY): run.info for run in children}
        self.logged = {run.data.tags.get(STATE) for run in children if run.info.status == "FINISHED"}
        self.steps = {m.step for m in self.client.get_metric_history(self.id, "best_score")} if found else set()
        self.resumed, self.cycle, self.score = bool(found), 0, None
        self.pending: list[Rollout] = []
        self.judged: list[Judged] = []  # they wait for their episodes' traces
        self.rows: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self.lineage: dict[int, dict[str, Any]] = {}
        self.curve: dict[int, float] = {}  # the best score in each cycle

        known = found[0].data.params if found else {}
        params = [Param(_name(key), str(value)) for key, value in started.settings.items() if _name(key) not in known]
        # A parameter cannot change, so what a resumed run has raised is shown as a tag.
        changed = {_name(k): str(v) for k, v in started.settings.items() if known.get(_name(k), str(v)) != str(v)}
        # By these a report joins an optimization with the evaluations of its start and its result.
        own = {
            "kind": started.kind,
            "folder": folder_id,
            "label": started.label,
            "program": fingerprint(started.program),
        }
        own = {f"rapoa.{key}": str(value) for key, value in own.items()}
        tags = [RunTag(key, value) for key, value in {**own, **labels, **changed, **TABLE}.items()]
        self.client.log_batch(self.id, params=params, tags=tags)
        self.client.update_run(self.id, "RUNNING")
        self._texts(self.info, {f"start/{name}.txt": text for name, text in started.prompts.items()})

    def log(self, event: Event) -> None:
        match event:
            case Played(rollout):
                self.pending.append(rollout)
                self.rows.append(self._row(rollout))
                if len(self.pending) == BATCH:
                    self.flush()
            case CycleBegan(cycle):
                self._progress()
                self.cycle = cycle
            case Best(_, score):
                self.score = score
            case Noted(text):
                self.notes.append(text)
            case Judged(candidate):
                self.judged.append(event)
                shown = ("number", "cycle", "modules", "verdict", "reason", "diff")
                self.lineage[candidate.number] = {name: getattr(candidate, name) for name in shown} | {
                    "blamed": candidate.notes.get("module"),
                    "change": candidate.notes.get("change", ""),
                    "judged": self.cycle,
                }
            case Finished(prompts, figures, usage, program):
                self._progress()
                for role, part in usage.roles.items():
                    figures = dict(figures) | {
                        _name(f"{role}_{name}"): count for name, count in part.model_dump().items()
                    }
                self._metrics(self.id, {**figures, **usage.model_dump()}, once=self.resumed)
                if program:
                    texts = {f"result/{name}.txt": text for name, text in prompts.items()}
                    self._texts(self.info, texts | {"diff.txt": diff(self.started.prompts, prompts)})
                    self.client.set_tag(self.id, "rapoa.result", fingerprint(program))
                self.end("FINISHED")

    def end(self, status: str) -> None:
        self.flush()
        texts = _table(self.rows) | ({"notes.txt": "\n".join(self.notes)} if self.notes else {})
        if self.started.kind == "optimize":
            story = {"format": LINEAGE_FORMAT, "curve": [*self.curve.items()], "candidates": [*self.lineage.values()]}
            texts["lineage.json"] = json.dumps(story)
        self._texts(self.info, texts)
        self.client.set_terminated(self.id, status)

    def flush(self) -> None:
        rollouts, self.pending = list({rollout.key: rollout for rollout in self.pending}.values()), []
        if rollouts:
            self.tracing.log_spans(self.experiment, [self._span(rollout) for rollout in rollouts])
            self._link(self.id, rollouts)
        while self.judged:
            self._candidate(self.judged.pop(0))

    def _candidate(self, event: Judged) -> None:
        """In as few requests as will do: a race has hundreds of candidates. The last one marks the run as whole."""
        candidate, rollouts = event.candidate, event.rollouts
        key = digest(self.key, candidate.number, candidate.prompts)
        if (state := digest(key, candidate.verdict, candidate.reason)) in self.logged:
            return
        modules, again = ", ".join(candidate.modules), key in self.children
        tags = {"verdict": candidate.verdict, "reason": candidate.reason, "module": modules, STATE: state}
        tags |= {"cycle": str(candidate.cycle), "change": candidate.notes.get("change", "")[:1000]}
        tags |= {"mlflow.parentRunId": self.id} | (TABLE if rollouts else {})
        if not again:
            self.children[key] = self._create(f"candidate {candidate.number}: {modules or 'no change'}", key, tags)
        run = self.children[key].run_id
        texts = {f"prompts/{name}.txt": text for name, text in candidate.prompts.items()}
        diagnosis = "\n".join(f"{part}: {text}" for part, text in candidate.notes.items())
        texts |= {"diff.txt": candidate.diff, "diagnosis.txt": diagnosis} | _table(list(map(self._row, rollouts)))
        self._texts(self.children[key], texts)
        figures = candidate.statistics | {f"proposal_{name}": n for name, n in candidate.usage.model_dump().items()}
        if rollouts:
            self._link(run, rollouts)
            figures |= {name: sum(getattr(r.usage, name) for r in rollouts) for name in Usage().model_dump()}
            figures["mean_score"] = fmean(rollout.score for rollout in rollouts)
        self._metrics(run, figures, once=again)
        if again:
            self.client.log_batch(run, tags=[RunTag(name, text) for name, text in tags.items()])
        self.client.set_terminated(run)

    def _span(self, rollout: Rollout) -> Span:
        """MLflow shows a text at the top level as Markdown, and loads its images. So others' texts are nested."""
        trace_id, now = self._trace_id(rollout), time.time_ns()
        inputs = rollout.example.toDict()
        outputs: dict[str, Any] = {"score": rollout.score}
        if rollout.feedback:
            outputs["feedback"] = {"text": rollout.feedback}
        if trajectory := rollout.trajectory:
            inputs["mission"], outputs["ending"] = trajectory.mission, trajectory.ending
            steps = [
                None if step.omitted else step.model_dump(exclude_defaults=True, exclude={"view": {"calls"}})
                for step in trajectory.steps
            ]
        else:
            steps = [call._asdict() for call in rollout.trace]
        attributes = {
            "mlflow.traceRequestId": trace_id,
            "mlflow.spanType": "AGENT",
            "mlflow.spanInputs": {"example": inputs},
            "mlflow.spanOutputs": outputs | {f"step {number}": step for number, step in enumerate(steps, 1) if step},
            "prompts": rollout.prompts,
        }
        return Span.from_dict(
            {
                "name": f"seed {trajectory.seed}" if trajectory else "example",
                "trace_id": trace_id,
                "span_id": trace_id[-16:],
                "parent_span_id": None,
                "start_time_unix_nano": now - int(rollout.seconds * 1e9),
                "end_time_unix_nano": now,
                "status": {"code": "STATUS_CODE_OK"},
                "attributes": {name: json.dumps(value, default=str) for name, value in attributes.items()},
                "events": [],
            }
        )

    def _row(self, rollout: Rollout) -> dict[str, Any]:
        row = {"score": rollout.score, "won": rollout.won, "inference_seed": rollout.inference_seed}
        row |= {"trace": self._trace_id(rollout), "tokens": rollout.usage.tokens, **rollout.usage.model_dump()}
        if trajectory := rollout.trajectory:
            return {"seed": trajectory.seed, "mission": trajectory.mission, "steps": len(trajectory.steps)} | row
        example, workflow = rollout.example.inputs().toDict(), (rollout.prediction or {}).get("workflow")
        return (
            {"example": f"{str(example)[:200]} {digest(example)[:6]}"}
            | row
            | ({"workflow": workflow} if workflow else {})
        )

    def _trace_id(self, rollout: Rollout) -> str:
        return f"tr-{digest(self.key, rollout.key)}"

    def _link(self, run: str, rollouts: Sequence[Rollout]) -> None:
        for at in range(0, len(rollouts), BATCH):
            self.client.link_traces_to_run([self._trace_id(rollout) for rollout in rollouts[at : at + BATCH]], run)

    def _progress(self) -> None:
        if self.score is None:
            return
        self.curve[self.cycle] = self.score
        if self.cycle not in self.steps:
            self.client.log_metric(self.id, "best_score", self.score, step=self.cycle)

    def _metrics(self, run: str, figures: Mapping[str, float], once: bool) -> None:
        known = self.client.get_run(run).data.metrics if once else {}
        now = int(time.time() * 1000)
        self.client.log_batch(run, [Metric(k, float(v), now, 0) for k, v in figures.items() if known.get(k) != v])

    def _texts(self, run: RunInfo, texts: Mapping[str, str]) -> None:
        with tempfile.TemporaryDirectory() as private:
            (folder := Path(private, "texts")).mkdir()  # its permissions are copied, and others may share the store
            for name, text in texts.items():
                (path := Path(folder, _name(name).replace("..", "_"))).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8", errors="replace")
            get_artifact_repository(str(run.artifact_uri), self.uri).log_artifacts(str(folder))

    def _create(self, name: str, key: str, tags: dict[str, str]) -> RunInfo:
        return self.client.create_run(self.experiment, tags=tags | {KEY: key}, run_name=name).info

    def _search(self, condition: str) -> list[Any]:
        return self.client.search_runs([self.experiment], condition, max_results=50000)


def _table(rows: Sequence[dict[str, Any]]) -> dict[str, str]:
    """As `log_table` would write it, except that it replaces an earlier table instead of appending to it."""
    data = [list(row.values()) for row in rows]
    return {"episodes.json": json.dumps({"columns": list(rows[0]), "data": data})} if rows else {}


def _name(text: str) -> str:
    """Predictor names such as `steps[0]` hold characters that MLflow's keys may not."""
    return re.sub(r"[^\w\-. /]", "_", text)
