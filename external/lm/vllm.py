"""Runs vLLM in an environment of its own: beside DSPy it would resolve to an ancient release."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import urllib3

from ...envs.errors import BadInput
from ...programs import SetupError
from ..processes import Child, uv_tool
from .adapters import config_of
from .chat_server import HOST

DEFAULT_MODEL = "openai/gpt-oss-20b"
REQUIREMENT = "vllm>=0.11,<1"
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # what --max-lora-rank accepts
STOP_SECONDS = 30


def has_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return bool(tool) and "GPU " in subprocess.run([tool, "-L"], capture_output=True, text=True, check=False).stdout


def command(model: str, port: int, adapters: Mapping[str, Path], program: str | None = None) -> list[str]:
    """`program` is a `vllm` that is installed already."""
    start = [program] if program else uv_tool("--from", REQUIREMENT, "vllm")
    names = dict.fromkeys((model, Path(model).name))  # `gpt-oss-20b` as well as `openai/gpt-oss-20b`
    words = [*start, "serve", model, "--host", HOST, "--port", str(port), "--served-model-name", *names]
    if adapters:
        rank = max(map(_rank, adapters.values()))
        words += ["--enable-lora", "--max-loras", str(len(adapters)), "--max-lora-rank", str(rank)]
        words += ["--lora-modules", *(f"{name}={path.resolve()}" for name, path in adapters.items())]
    return [*words, "--enable-prefix-caching"]


@contextmanager
def running(words: Sequence[str], port: int, key: str | None) -> Iterator[Child]:
    """Enters once the server is ready. Leaving stops it, with all the processes that it started."""
    settings = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": HOST} | ({"VLLM_API_KEY": key} if key else {})
    process = Child(words, stdout=2, env=os.environ | settings)
    try:
        while not _healthy(port):
            if not process.alive:
                raise SetupError(
                    f"vLLM ended with status {process.returncode} before it was ready; its output is above."
                )
            time.sleep(0.5)
        yield process
    finally:
        process.stop(STOP_SECONDS)


def _healthy(port: int) -> bool:
    try:
        return urllib3.request("GET", f"http://{HOST}:{port}/health", retries=False, timeout=5).status == 200
    except urllib3.exceptions.HTTPError:
        return False


def _rank(adapter: Path) -> int:
    if not isinstance(rank := config_of(adapter).get("r"), int) or rank > LORA_RANKS[-1]:
        raise BadInput(f"{adapter} is not a LoRA adapter with a rank of at most {LORA_RANKS[-1]}.")
    return next(allowed for allowed in LORA_RANKS if allowed >= rank)
