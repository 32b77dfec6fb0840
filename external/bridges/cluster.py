"""Runs jobs on a Ray cluster. Only plain JSON values go to and from its nodes."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from ...envs.errors import BadInput
from ...envs.extras import require
from ...programs import SetupError
from ..tracking.store import database_file, experiment_name, tracking_uri, without_secret

RETRIES = 5  # nodes that one job may lose


def check(address: str) -> None:
    require("ray", "ray")
    if address == "local":  # Ray would start servers on every interface
        raise BadInput("--ray takes the address of a running cluster, or `auto`. Without one, use --jobs.")
    if database_file(tracking_uri()):
        raise BadInput(
            "The nodes of a cluster cannot share an SQLite store. Start a tracking server, and set "
            "MLFLOW_TRACKING_URI to its address."
        )


@contextmanager
def cluster(address: str, work: Callable[[Any], Any]) -> Iterator[Callable[[Any], Future[Any]]]:
    """Gives a function that starts `work` on some node. A job whose node is lost starts again on another."""
    ray = require("ray", "ray")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise SetupError(f"There is no Ray cluster at {address}. {str(error).partition(chr(10))[0]}") from None
    remote = ray.remote(num_cpus=1, max_retries=RETRIES)(_on_node)
    # Keys are not sent, since Ray keeps what it is given. Nodes have them from their own environment or `.env`.
    tracking = without_secret(tracking_uri()), experiment_name()
    try:
        yield lambda job: remote.remote(work, job, str(Path.cwd()), *tracking).future()
    finally:
        ray.shutdown()


def _on_node(work: Callable[[Any], Any], job: Any, directory: str, uri: str, experiment: str) -> Any:
    os.chdir(directory)
    known = (source.get("MLFLOW_TRACKING_URI") or "" for source in (os.environ, dotenv_values(".env")))
    uri = next((own.strip() for own in known if without_secret(own.strip()) == uri), uri)
    os.environ.update(MLFLOW_TRACKING_URI=uri, MLFLOW_EXPERIMENT_NAME=experiment)
    return work(job)
