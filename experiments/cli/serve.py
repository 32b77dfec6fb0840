"""`rapoa serve`."""

import os
import shlex
import signal
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn

from ...envs.errors import BadInput
from ...external import connect
from ...external.lm import vllm
from ...external.lm.adapters import base_of
from ...external.lm.chat_server import HOST, application
from ...external.lm.embedded import DEFAULT_MODEL
from ...programs import Outage
from ..config.sources import load_dotenv
from ..display.terminal import Output, errors, plain
from .ui import require_free


def run(flags: dict[str, Any]) -> Output:
    load_dotenv()
    port, key = flags["port"], os.environ.get("RAPOA_API_KEY")
    require_free(port)
    signal.signal(signal.SIGHUP, signal.default_int_handler)  # a closed terminal must not leave the server behind
    with suppress(KeyboardInterrupt):
        (_embedded if flags["embedded"] else _vllm)(flags, port, key)
    return Output({}, [plain("Stopped.")])


def _embedded(flags: dict[str, Any], port: int, key: str | None) -> None:
    if other := next((name for name in ("vllm", "vllm_args") if name in flags), None):
        raise BadInput(f"--{other.replace('_', '-')} is for vLLM. Leave out either that or --embedded.")
    if adapters := _adapters(flags)[1]:
        engines = {name: connect(str(folder)).engine for name, folder in adapters.items()}
    else:
        model = flags.get("model", DEFAULT_MODEL)
        engines = {model: connect(f"embedded/{model}").engine}
    # Requests that come before the server runs wait in the socket's queue.
    with socket.create_server((HOST, port), backlog=1024) as listener:
        _announce(next(iter(engines)), port)
        served = application(engines, key, any_name=not adapters)
        config = uvicorn.Config(served, log_level="error", lifespan="off", timeout_graceful_shutdown=1)
        uvicorn.Server(config).run([listener])


def _adapters(flags: dict[str, Any]) -> tuple[str | None, dict[str, Path]]:
    """The base model, which they must share, and their folders by name."""
    model, adapters = flags.get("model"), {}
    for pair in flags.get("lora", ()):
        name, equals, folder = pair.partition("=")
        if not (name and equals):
            raise BadInput(f"--lora takes NAME=FOLDER, not {pair!r}.")
        adapters[name] = Path(folder).expanduser()
        base = base_of(adapters[name], model)
        model = model or base
    return model, adapters


def _vllm(flags: dict[str, Any], port: int, key: str | None) -> None:
    model, adapters = _adapters(flags)
    model = model or vllm.DEFAULT_MODEL
    words = [*vllm.command(model, port, adapters, flags.get("vllm")), *shlex.split(flags.get("vllm_args", ""))]
    if "vllm" not in flags and not vllm.has_gpu():
        raise BadInput(
            "vLLM needs an NVIDIA GPU, and none was found. `rapoa serve --embedded` serves a small model on the CPU."
        )
    errors.print(plain(f"Starting vLLM with {model}. The first start downloads both, which takes a while."))
    with vllm.running(words, port, key) as process:
        _announce(model, port)
        raise Outage(f"vLLM ended with status {process.wait()}; its output is above.")


def _announce(model: str, port: int) -> None:
    errors.print(plain(f"Ready: --api-base http://{HOST}:{port}/v1 --model {model} (Ctrl-C stops it).", "bold"))
