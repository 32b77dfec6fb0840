"""One MLflow run, found again by a key that a replay reproduces, so that resuming adds no duplicate."""

import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ...programs.runtime.digest import digest
from .folder import plain_name, write_texts
from .store import open_experiment

KEY, PARENT, DESCRIPTION = "rapoa.key", "mlflow.parentRunId", "mlflow.note.content"
LAYOUT = 2  # is in every key, so that the runs which an earlier release logged stay as they are
FORMAT = 1  # of lineage.json, result.json and standings.json


class TrackedRun:
    """`params`, `metrics` and `tags` are what the store holds. Only what differs is sent."""

    def __init__(self, client: Any, run: Any, new: bool = False) -> None:
        self.client, self.info, self.id, self.new = client, run.info, run.info.run_id, new
        self.params, self.metrics, self.tags = run.data.params, run.data.metrics, run.data.tags

    @classmethod
    def open(cls, uri: str, key: str, name: str, tags: Mapping[str, str]) -> TrackedRun:
        (client, experiment), key = open_experiment(uri), digest(key, LAYOUT)
        if not (found := client.search_runs([experiment], f"tags.`{KEY}` = '{key}'")):
            return cls(client, client.create_run(experiment, tags={KEY: key, **tags}, run_name=name), new=True)
        client.update_run(found[0].info.run_id, "RUNNING", name)  # its folder may have been renamed
        (run := cls(client, found[0])).record(tags=tags)
        return run

    def children(self) -> dict[str | None, TrackedRun]:
        found = [] if self.new else self.client.search_runs([self.info.experiment_id], f"tags.`{PARENT}` = '{self.id}'")
        return {run.data.tags.get(KEY): TrackedRun(self.client, run) for run in found}

    def child(self, key: str, name: str, tags: Mapping[str, str]) -> TrackedRun:
        tags = {KEY: key, PARENT: self.id, **tags}
        return TrackedRun(self.client, self.client.create_run(self.info.experiment_id, tags=tags, run_name=name))

    def record(
        self,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, str] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """A parameter cannot change, so a setting that a resumed run has raised is shown as a tag."""
        given = {plain_name(name): str(value) for name, value in (settings or {}).items()}
        params = {name: value for name, value in given.items() if name not in self.params}
        tags = {name: value for name, value in given.items() if self.params.get(name, value) != value} | {
            **(tags or {})
        }
        tags = {name: value for name, value in tags.items() if self.tags.get(name) != value}
        metrics = {plain_name(name): float(value) for name, value in (metrics or {}).items()}
        metrics = {name: value for name, value in metrics.items() if self.metrics.get(name) != value}
        if params or tags or metrics:
            values = [Metric(name, value, _now(), 0) for name, value in metrics.items()]
            self.client.log_batch(
                self.id, values, [Param(*each) for each in params.items()], [RunTag(*each) for each in tags.items()]
            )
        self.params, self.tags, self.metrics = self.params | params, self.tags | tags, self.metrics | metrics

    def plot(self, name: str, points: Mapping[int, float]) -> None:
        if points:
            self.client.log_batch(self.id, [Metric(name, value, _now(), step) for step, value in points.items()])

    @contextmanager
    def artifacts(self) -> Iterator[Path]:
        """Gives a folder, whose files are then stored."""
        with tempfile.TemporaryDirectory() as private:
            (folder := Path(private, "files")).mkdir()  # its permissions are copied, and others may share the store
            yield folder
            get_artifact_repository(self.info.artifact_uri, self.client.tracking_uri).log_artifacts(str(folder))

    def write(self, texts: Mapping[str, str]) -> None:
        if texts:
            with self.artifacts() as folder:
                write_texts(folder, texts)

    def end(self, status: str) -> None:
        self.client.set_terminated(self.id, status)


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """As `log_table` would write it, which however appends to an earlier table instead of replacing it."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return json.dumps({"columns": columns, "data": [[row.get(column) for column in columns] for row in rows]})


def tables(*names: str) -> dict[str, str]:
    """The tag that has the UI show these artifacts as tables."""
    return {"mlflow.loggedArtifacts": json.dumps([{"path": name, "type": "table"} for name in names])}


def versioned(**content: Any) -> str:
    return json.dumps({"format": FORMAT, **content}, indent=1, default=str)


def description(*paragraphs: str) -> dict[str, str]:
    """The tag that heads a run's page. It is Markdown, in which these texts must stay text."""
    inert = (re.sub(r"[^\w .,:;%()+=/'-]|_|(?<=:)/|(?<=www)\.", lambda c: f"&#{ord(c[0])};", p) for p in paragraphs)
    return {DESCRIPTION: "\n\n".join(inert)[:5000]}


def _now() -> int:
    return time.time_ns() // 1_000_000
