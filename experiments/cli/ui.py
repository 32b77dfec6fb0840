"""`rapoa ui`."""

import socket
from typing import Any

import uvicorn
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from ...envs.errors import BadInput
from ...external.lm.chat_server import HOST
from ...external.tracking.mlflow_ui import application
from ...external.tracking.store import tracking_uri
from ..config.sources import load_dotenv
from ..display.terminal import Output, errors, plain

PATIENCE = 3  # seconds, in which a server that was just told to stop lets go of its port


def listening_on(port: int, patience: float = 0) -> socket.socket:
    again = Retrying(
        stop=stop_after_delay(patience), wait=wait_fixed(0.1), retry=retry_if_exception_type(OSError), reraise=True
    )
    try:
        return again(socket.create_server, (HOST, port or -1))
    except OSError, OverflowError:
        raise BadInput(f"Port {port} is not free. Choose another with --port.") from None


def require_free(port: int) -> None:
    listening_on(port).close()


def run(flags: dict[str, Any]) -> Output:
    load_dotenv()
    uri, port = tracking_uri(), flags["port"]
    if uri.startswith(("http", "databricks")):
        return Output({}, [plain("MLFLOW_TRACKING_URI names a tracking server, which has the UI. Open that address.")])
    # In this process, so that no server outlives the command and keeps the port.
    with listening_on(port, PATIENCE) as listener:
        config = uvicorn.Config(application(uri), log_level="warning", timeout_graceful_shutdown=1)
        errors.print(plain(f"The MLflow UI is at http://{HOST}:{port} (Ctrl-C stops it).", "bold"))
        uvicorn.Server(config).run([listener])
    return Output({}, [])
