"""MLflow's own web application, opening on a table of outcomes."""

import json
import os
from pathlib import Path
from typing import Any

from starlette.responses import HTMLResponse
from starlette.routing import Route

from .store import open_experiment, reading

METRICS = ("start_score", "result_score", "gain", "gain_low", "gain_high", "improved", "mean_return")
VIEW = {  # what the UI stores for a shared view. Candidates have no kind, and are reached from their search's page.
    "searchFilter": "tags.`rapoa.kind` != ''",
    "selectedColumns": [f"metrics.`{name}`" for name in METRICS],
}


def application(uri: str) -> Any:
    with reading(uri):
        client, experiment = open_experiment(uri)
        client.set_experiment_tag(experiment, "mlflow.sharedViewState.rapoa", json.dumps(VIEW))
    os.environ.update(MLFLOW_TRACKING_URI=uri, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import create_fastapi_app

    # The UI keeps its place after the "#", which no server sees, so a redirect would spoil every link into it.
    runs = f"#/experiments/{experiment}/runs?viewStateShareKey=rapoa&workflowType=machine_learning"
    script = f"<script>location.hash || location.replace({json.dumps(runs)})</script>"
    home = Path(str(pages.static_folder), "index.html").read_text(encoding="utf-8").replace("<head>", f"<head>{script}")
    app = create_fastapi_app()
    app.router.routes.insert(0, Route("/", lambda _: HTMLResponse(home)))
    return app
