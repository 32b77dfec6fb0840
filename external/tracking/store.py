"""Where MLflow's store is, and how to open it."""

import logging
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...envs.errors import BadInput
from ...programs import SetupError
from .moving import follow_move

SQLITE = "sqlite:///"
KIND = {"mlflow.experimentKind": "custom_model_development"}  # the UI then shows runs first, and does not ask


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or else `runs/mlflow.db` below the working directory. It may hold a password."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip() or f"{SQLITE}runs/mlflow.db"
    if uri.startswith(SQLITE):
        return f"{SQLITE}{Path(uri.removeprefix(SQLITE)).resolve()}"
    if not uri.startswith(("http://", "https://", "postgresql", "mysql", "mssql", "databricks")):
        raise BadInput(
            "MLFLOW_TRACKING_URI names neither a database nor a server, and MLflow no longer keeps runs in plain "
            "folders. Write it like sqlite:///runs/mlflow.db or http://127.0.0.1:5000, or unset it."
        )
    if uri.startswith("databricks") and not experiment_name().startswith("/"):
        raise BadInput(
            "On Databricks, an experiment's name is a path in the workspace. "
            "Set MLFLOW_EXPERIMENT_NAME to one such as /Users/you@example.com/rapoa."
        )
    return uri


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "rapoa"


def database_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) else None


def without_secret(uri: str) -> str:
    """The address without its user, password and query."""
    return uri if uri.startswith(SQLITE) else re.sub(r"(?<=://).*@", "", uri, flags=re.DOTALL).partition("?")[0]


def warn_of(error: Exception, uri: str) -> None:
    logging.getLogger("rapoa").warning(
        "MLflow failed, and the run goes on without it; running it again fills the gaps. %s", _cause(error, uri)
    )


@contextmanager
def reading(uri: str) -> Iterator[None]:
    """For the commands that cannot do without the store."""
    if (file := database_file(uri)) and not file.exists():
        raise BadInput(f"There are no runs in {file}. Start this where you ran rapoa, or set MLFLOW_TRACKING_URI.")
    try:
        yield
    except Exception as error:  # MLflow lets its own, SQLAlchemy's and the drivers' errors through
        raise SetupError(f"MLflow's store cannot be read. Check MLFLOW_TRACKING_URI. {_cause(error, uri)}") from None


def _cause(error: BaseException, uri: str) -> str:
    """Libraries quote an address whole, in pieces and re-encoded, so no text of theirs is safe if it has a password."""
    if without_secret(uri) == uri:
        return str(error)[:300]
    kinds = [getattr(error, "error_code", ""), type(error).__name__]
    while inner := error.__cause__ or error.__context__:
        error = inner
    return f"({', '.join(dict.fromkeys(filter(None, [*kinds, type(error).__name__])))})"


def open_experiment(uri: str) -> tuple[Any, str]:
    """A client, and the id of the experiment that `MLFLOW_EXPERIMENT_NAME` names (by default, `rapoa`)."""
    import mlflow
    import mlflow.exceptions

    logging.getLogger("mlflow").setLevel(logging.WARNING if without_secret(uri) == uri else logging.CRITICAL)
    if (file := database_file(uri)) is None:
        try:
            return _find_or_create(mlflow.MlflowClient(uri), None)
        except mlflow.exceptions.MlflowException:  # another process may have created it meanwhile
            return _find_or_create(mlflow.MlflowClient(uri), None)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):  # two processes that create the tables at once break each other's
        if not file.exists():
            _create(file, mlflow)
        client, artifacts = mlflow.MlflowClient(uri), file.parent / "artifacts"
        follow_move(file, artifacts)
        return _find_or_create(client, artifacts.as_uri())


def _find_or_create(client: Any, artifacts: str | None) -> tuple[Any, str]:
    found = client.get_experiment_by_name(name := experiment_name())
    if found and found.lifecycle_stage == "deleted":  # it keeps its name, and only a live one can be renamed
        client.restore_experiment(found.experiment_id)
        client.rename_experiment(found.experiment_id, f"{name} (deleted, {found.experiment_id})")
        client.delete_experiment(found.experiment_id)
        found = None
    return client, found.experiment_id if found else client.create_experiment(name, artifacts, KIND)


def _create(file: Path, mlflow: Any) -> None:
    """MLflow takes seconds to make its tables, and can never open a store in which that was cut off."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        mlflow.MlflowClient(f"{SQLITE}{folder}/new.db").search_experiments()
        unfinished = file.with_name(f".{file.name}")
        unfinished.unlink(missing_ok=True)
        with closing(sqlite3.connect(f"{folder}/new.db")) as made, closing(sqlite3.connect(unfinished)) as copy:
            made.backup(copy)
    unfinished.replace(file)
