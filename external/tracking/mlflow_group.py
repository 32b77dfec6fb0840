"""The MLflow run that holds the jobs of a comparison, a sweep or a campaign, or the losses of a training."""

import json
from collections.abc import Mapping
from typing import Any

from ...programs.runtime.digest import digest
from .store import KEY, open_experiment, tracking_uri, warn_of


class Group:
    """As with all tracking, a failure is announced and the work goes on."""

    def __init__(self, kind: str, name: str, folder_id: str | None, settings: Mapping[str, Any] | None = None) -> None:
        self.tags, self._id = {"rapoa.group": name}, None  # for the jobs' runs
        try:
            self._client, experiment = open_experiment(tracking_uri())
            key = digest(folder_id, kind)
            found = self._client.search_runs([experiment], f"tags.`{KEY}` = '{key}'")
            tags = {KEY: key, "rapoa.kind": kind}
            self._id = (
                found[0] if found else self._client.create_run(experiment, tags=tags, run_name=name)
            ).info.run_id
            self._client.update_run(self._id, "RUNNING")
            self.tags["mlflow.parentRunId"] = self._id
            for setting, value in {} if found else (settings or {}).items():
                self._client.log_param(self._id, setting, value)
        except Exception as error:
            warn_of(error)

    def log(self, figures: Mapping[str, float], step: int = 0) -> None:
        try:
            for name, value in figures.items() if self._id else ():
                self._client.log_metric(self._id, name, value, step=step)
        except Exception as error:
            warn_of(error)

    def end(self, status: str, figures: Mapping[str, float], results: Any = None) -> None:
        if self._id is None:
            return
        self.log(figures)
        try:
            if results:
                self._client.log_text(self._id, json.dumps(results, indent=1), "results.json")
            self._client.set_terminated(self._id, status)
        except Exception as error:
            warn_of(error)
