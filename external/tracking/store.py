"""Where MLflow's store is, and how to open it."""

import logging
import os
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...envs.errors import BadInput

SQLITE = "sqlite:///"
KEY = "rapoa.key"  # the tag by which a resumed run finds its MLflow run


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or else `runs/mlflow.db` below the working directory."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip() or f"{SQLITE}runs/mlflow.db"
    if uri.startswith(SQLITE):
        return f"{SQLITE}{Path(uri.removeprefix(SQLITE)).resolve()}"
    if not uri.startswith(("http://", "https://", "postgresql", "mysql", "mssql", "databricks")):
        raise BadInput(
            "MLFLOW_TRACKING_URI names neither a database nor a server, and MLflow no longer keeps runs in plain "
            "folders. Write it like sqlite:///runs/mlflow.db or http://127.0.0.1:5000, or unset it."
        )
    return uri


def database_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) else None


def require_runs(uri: str) -> None:
    if (file := database_file(uri)) and not file.exists():
        raise BadInput(f"There are no runs in {file}. Start this where you ran rapoa, or set MLFLOW_TRACKING_URI.")


def warn_of(error: Exception) -> None:
    cause = re.sub(r"://[^/\s]*@", "://", str(error))[:300]
    logging.getLogger("rapoa").warning(
        "MLflow failed, and the run goes on without it; running it again fills the gaps. %s", cause
    )


def open_experiment(uri: str) -> tuple[Any, str]:
    """A client, and the id of the experiment that `MLFLOW_EXPERIMENT_NAME` names (by default, `rapoa`)."""
    import mlflow
    import mlflow.exceptions

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "rapoa"

    def find_or_create(artifacts: str | None) -> tuple[Any, str]:
        client = mlflow.MlflowClient(uri)
        found = client.get_experiment_by_name(name)
        return client, found.experiment_id if found else client.create_experiment(name, artifacts)

    if (file := database_file(uri)) is None:
        try:
            return find_or_create(None)
        except mlflow.exceptions.MlflowException:  # another process may have created it meanwhile
            return find_or_create(None)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):  # two processes that create the tables at once break each other's
        if not file.exists():
            _create(file, mlflow)
        return find_or_create((file.parent / "artifacts").as_uri())


def _create(file: Path, mlflow: Any) -> None:
    """MLflow takes seconds to make its tables, and can never open a store in which that was cut off."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        mlflow.MlflowClient(f"{SQLITE}{folder}/new.db").search_experiments()
        unfinished = file.with_name(f".{file.name}")
        unfinished.unlink(missing_ok=True)
        with closing(sqlite3.connect(f"{folder}/new.db")) as made, closing(sqlite3.connect(unfinished)) as copy:
            made.backup(copy)
    unfinished.replace(file)
