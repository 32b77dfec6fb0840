"""Reads runs back from the tracking store."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ...programs.runtime.stored import check_format
from .mlflow_log import LINEAGE_FORMAT
from .store import open_experiment, require_runs


class Store:
    def __init__(self, uri: str) -> None:
        require_runs(uri)
        self._uri = uri
        self._client, self._experiment = open_experiment(uri)

    def runs(self, kind: str) -> Iterator[Any]:
        """The finished ones, oldest first."""
        condition, token = f"tags.`rapoa.kind` = '{kind}' and attributes.status = 'FINISHED'", None
        while True:
            page = self._client.search_runs([self._experiment], condition, order_by=["start_time"], page_token=token)
            yield from page
            if not (token := page.token):
                return

    def episodes(self, run: Any) -> list[dict[str, Any]]:
        table = self.artifact(run, "episodes.json") or {"data": []}
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]

    def lineage(self, run: Any) -> dict[str, Any]:
        story = self.artifact(run, "lineage.json") or {"format": LINEAGE_FORMAT, "curve": [], "candidates": []}
        check_format(f"The run {run.info.run_name}", story["format"], LINEAGE_FORMAT)
        return story

    def steps(self, trace: str) -> dict[int, dict[str, Any]]:
        """An episode's logged steps, by their numbers."""
        try:
            outputs = self._client.get_trace(trace, display=False).data.spans[0].outputs
        except MlflowException, IndexError:
            return {}
        return {int(name[5:]): step for name, step in outputs.items() if name.startswith("step ")}

    def artifact(self, run: Any, name: str) -> Any:
        repository = get_artifact_repository(run.info.artifact_uri, self._uri)
        try:
            with tempfile.TemporaryDirectory() as folder:
                return json.loads(Path(repository.download_artifacts(name, folder)).read_bytes())
        except MlflowException, OSError:
            return None
