"""`rapoa ui`."""

import os
import socket
import sys
from typing import Any

from ...envs.errors import BadInput
from ...external.lm.chat_server import HOST
from ...external.tracking.store import require_runs, tracking_uri
from ..config.sources import load_dotenv
from ..display.terminal import Result, errors, plain


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port or -1)).close()
    except OSError, OverflowError:
        raise BadInput(f"Port {port} is not free. Choose another with --port.") from None


def run(flags: dict[str, Any]) -> Result:
    load_dotenv()
    uri, port = tracking_uri(), flags["port"]
    if uri.startswith(("http", "databricks")):
        return Result({}, [plain("MLFLOW_TRACKING_URI names a tracking server, which has the UI. Open that address.")])
    require_runs(uri)
    require_free(port)
    errors.print(plain(f"Starting the MLflow UI at http://{HOST}:{port} (Ctrl-C stops it).", "bold"))
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, command, os.environ | settings)
