"""Episodes as MLflow traces, and as the rows of a table."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any

from mlflow.entities import Span
from mlflow.tracing.client import TracingClient

from ...optimizers import Rollout
from ...programs.runtime.digest import digest
from .mlflow_run import TrackedRun, table
from .store import warn_of

BATCH = 100  # traces in one request, which is the most that MLflow links at once
FIRST, SHARE = 150, 0.03  # a search traces so many episodes, and then as many as this share of its time allows
Row = dict[str, Any]


def row_of(rollout: Rollout) -> Row:
    """Its `trace` becomes an id once the run is known."""
    row = {"score": rollout.score, "won": rollout.won, "inference_seed": rollout.inference_seed}
    row |= {"trace": _key(rollout), "tokens": rollout.usage.tokens, **rollout.usage.model_dump()}
    if trajectory := rollout.trajectory:
        return {"seed": trajectory.seed, "mission": trajectory.mission, "steps": len(trajectory.steps)} | row
    example, workflow = rollout.example.inputs().toDict(), (rollout.prediction or {}).get("workflow")
    row = {"example": f"{str(example)[:200]} {digest(example)[:6]}"} | row
    return row | ({"workflow": workflow} if workflow else {})


class Traces:
    """Those of one optimization or evaluation. A store that refuses traces still gets everything else.

    MLflow takes milliseconds for a trace. That is nothing beside a model, but too much for a search whose replies come
    at once. Such a search is `rationed`: what it has no time to trace is stored, whole, in plain files.
    """

    def __init__(self, run: TrackedRun, rationed: bool) -> None:
        self._run, self._client = run, TracingClient(run.client.tracking_uri)
        self._rationed, self._warned = rationed, False
        self._began, self._seconds, self._traced, self._files = time.monotonic(), 0.0, 0, 0

    def log(self, rollouts: Iterable[Rollout]) -> None:
        found, began = {_key(rollout): rollout for rollout in rollouts}, time.monotonic()
        count = len(found)
        if self._rationed and self._seconds:
            affordable = SHARE * (began - self._began) / self._seconds * self._traced
            count = max(0, int(max(FIRST, affordable)) - self._traced)
        keys, others = [*found][:count], [*found][count:]
        with self._tolerating():
            if keys:
                spans = [_span(self._id(key), found[key]) for key in keys]
                self._client.log_spans(self._run.info.experiment_id, spans)
                self.link(self._run, keys)
                self._traced, self._seconds = self._traced + len(keys), self._seconds + time.monotonic() - began
            if others:
                self._files += 1
                lines = (json.dumps({"trace": self._id(key)} | _content(found[key]), default=str) for key in others)
                self._run.write({f"untraced/{self._files:04}.jsonl": "\n".join(lines)})

    def link(self, run: TrackedRun, keys: Iterable[str]) -> None:
        with self._tolerating():
            for ids in batched(dict.fromkeys(map(self._id, keys)), BATCH, strict=False):
                run.client.link_traces_to_run(list(ids), run.id)

    def table(self, rows: Sequence[Row]) -> dict[str, str]:
        return {"episodes.json": table([row | {"trace": self._id(row["trace"])} for row in rows])} if rows else {}

    def _id(self, key: str) -> str:
        return f"tr-{digest(self._run.id, key)}"

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                warn_of(error, self._run.client.tracking_uri)
            self._warned = True


def _key(rollout: Rollout) -> str:
    """An episode that a changed metric scores anew is another trace, since a trace's state cannot change."""
    return digest(rollout.key, rollout.score)


def _content(rollout: Rollout) -> dict[str, Any]:
    """MLflow shows a text at the top level as Markdown, and loads its images. So others' texts are nested."""
    inputs = rollout.example.toDict()
    outputs: dict[str, Any] = {"won": rollout.won, "score": rollout.score}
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
    outputs |= {f"step {number}": step for number, step in enumerate(steps, 1) if step}
    return {"inputs": {"example": inputs}, "outputs": outputs, "prompts": rollout.prompts}


def _span(trace_id: str, rollout: Rollout) -> Span:
    content, trajectory, now = _content(rollout), rollout.trajectory, time.time_ns()
    attributes = {
        "mlflow.traceRequestId": trace_id,
        "mlflow.spanType": "AGENT",
        "mlflow.spanInputs": content["inputs"],
        "mlflow.spanOutputs": content["outputs"],
        "prompts": content["prompts"],
    }
    # MLflow knows only these two states, and they are what its list shows and filters.
    status = {"code": "STATUS_CODE_OK"} if rollout.won else {"code": "STATUS_CODE_ERROR", "message": "Not won."}
    return Span.from_dict(
        {
            "name": f"seed {trajectory.seed}" if trajectory else "example",
            "trace_id": trace_id,
            "span_id": trace_id[-16:],
            "parent_span_id": None,
            "start_time_unix_nano": now - int(rollout.seconds * 1e9),
            "end_time_unix_nano": now,
            "status": status,
            "attributes": {name: json.dumps(value, default=str) for name, value in attributes.items()},
            "events": [],
        }
    )
