"""MLflow's own web application, opening on a table of outcomes.

MLflow has no setting for that. Its page reads its view from the browser's storage, so that is filled on a first visit.
"""

import json
import os
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.responses import HTMLResponse
from starlette.routing import Route

from .store import open_experiment, reading

METRICS = ("start_score", "result_score", "gain", "gain_low", "gain_high", "improved", "mean_return")
FILTER = "tags.`rapoa.kind` != ''"  # candidates have none, and are reached from their search's page


def application(uri: str) -> Any:
    with reading(uri):
        _, experiment = open_experiment(uri)
    os.environ.update(MLFLOW_TRACKING_URI=uri, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    with warnings.catch_warnings(action="ignore"):  # of what MLflow uses in Starlette
        from mlflow.server import app as pages
        from mlflow.server.fastapi_app import create_fastapi_app

    page = Path(str(pages.static_folder), "index.html").read_text(encoding="utf-8")
    page = page.replace("<head>", f"<head><script>{_opening(experiment)}</script>")
    app = create_fastapi_app()
    app.router.routes.insert(0, Route("/", lambda _: HTMLResponse(page)))
    return app


def _opening(experiment: str) -> str:
    """The UI keeps its place after the "#", which no server sees, so a redirect would spoil every link into it."""
    columns = [f"metrics.`{name}`" for name in METRICS]
    view = {"searchFilter": FILTER, "selectedColumns": columns, "columnOrder": columns}
    stored = {
        f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment}"]-ReactComponentState': view,
        "mlflow.workflowType_v1": "machine_learning",
        "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,  # its panel would take a quarter of the window
    }
    runs = f"#/experiments/{experiment}/runs?workflowType=machine_learning&searchFilter={quote(FILTER)}"
    return (
        f"for (const [key, value] of Object.entries({json.dumps(stored)})) localStorage[key] ??= JSON.stringify(value);"
        f"location.hash || location.replace({json.dumps(runs)})"
    )
