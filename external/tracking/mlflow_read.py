"""Reads runs back from the tracking store."""

import json
import tempfile
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ...optimizers.core.result import Result
from ...programs.runtime.stored import check_format
from .mlflow_run import FORMAT
from .store import open_experiment, reading


class Store:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        with reading(uri):
            self._client, self._experiment = open_experiment(uri)

    def runs(self, kind: str, finished: bool = True) -> list[Any]:
        """Oldest first."""
        condition, runs, token = f"tags.`rapoa.kind` = '{kind}'" + " and status = 'FINISHED'" * finished, [], None
        with reading(self._uri):
            while True:
                page = self._client.search_runs(
                    [self._experiment], condition, order_by=["start_time"], page_token=token
                )
                runs += page
                if not (token := page.token):
                    return runs

    def episodes(self, run: Any) -> list[dict[str, Any]]:
        table = self.data(run, "episodes.json") or {"data": []}
        rows = (zip(table["columns"], row, strict=True) for row in table["data"])
        return [{name: value for name, value in row if value is not None} for row in rows]

    def lineage(self, run: Any) -> dict[str, Any]:
        return self._versioned(run, "lineage.json") or {"curve": [], "candidates": []}

    def result(self, run: Any) -> Result | None:
        """None for a search that release 0.3 or an earlier one logged."""
        found = self._versioned(run, "result.json")
        return Result.from_data(found["result"]) if found else None

    def standings(self, run: Any) -> dict[str, Result]:
        found = self._versioned(run, "standings.json").get("results", {})
        return {name: Result.from_data(data) for name, data in found.items()}

    def steps(self, trace: str) -> dict[int, dict[str, Any]]:
        """An episode's logged steps, by their numbers."""
        try:
            outputs = self._client.get_trace(trace, display=False).data.spans[0].outputs
        except MlflowException, IndexError:
            return {}
        return {int(name[5:]): step for name, step in outputs.items() if name.startswith("step ")}

    def data(self, run: Any, name: str) -> Any:
        return json.loads(self.text(run, name) or "null")

    def text(self, run: Any, name: str) -> str:
        """Empty if the run has no such artifact."""
        with reading(self._uri), tempfile.TemporaryDirectory() as folder:
            repository = get_artifact_repository(run.info.artifact_uri, self._uri)
            try:
                return Path(repository.download_artifacts(name, folder)).read_text(encoding="utf-8")
            except MlflowException, OSError:
                return ""

    def _versioned(self, run: Any, name: str) -> dict[str, Any]:
        if content := self.data(run, name) or {}:
            check_format(f"The run {run.info.run_name}", content["format"], FORMAT)
        return content
