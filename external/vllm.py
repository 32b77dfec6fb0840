"""Runs vLLM in an environment of its own: beside DSPy it would resolve to an ancient release."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3
from uv import find_uv_bin

from ..programs import SetupError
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
    own = [find_uv_bin(), "tool", "run", "--python", sys.executable, "--from", REQUIREMENT, "vllm"]
    start = [program] if program else own
    names = dict.fromkeys((model, Path(model).name))  # `gpt-oss-20b` as well as `openai/gpt-oss-20b`
    words = [*start, "serve", model, "--host", HOST, "--port", str(port), "--served-model-name", *names]
    if adapters:
        rank = max(map(_rank, adapters.values()))
        words += ["--enable-lora", "--max-loras", str(len(adapters)), "--max-lora-rank", str(rank)]
        words += ["--lora-modules", *(f"{name}={path.resolve()}" for name, path in adapters.items())]
    return [*words, "--enable-prefix-caching"]


@contextmanager
def running(words: Sequence[str], port: int, key: str | None) -> Iterator[subprocess.Popen[bytes]]:
    """Enters once the server is ready. Leaving stops it, with all the processes that it started."""
    settings = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": HOST} | ({"VLLM_API_KEY": key} if key else {})
    process = subprocess.Popen(words, stdout=2, env=os.environ | settings, start_new_session=True)
    try:
        while not _healthy(port):
            if process.poll() is not None:
                raise SetupError(
                    f"vLLM ended with status {process.returncode} before it was ready; its output is above."
                )
            time.sleep(0.5)
        yield process
    finally:
        try:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(STOP_SECONDS)
        finally:  # a second Ctrl-C must not leave the GPU taken
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _healthy(port: int) -> bool:
    try:
        return urllib3.request("GET", f"http://{HOST}:{port}/health", retries=False, timeout=5).status == 200
    except urllib3.exceptions.HTTPError:
        return False


def _rank(adapter: Path) -> int:
    try:
        rank = json.loads((adapter / "adapter_config.json").read_bytes())["r"]
        return next(allowed for allowed in LORA_RANKS if allowed >= rank)
    except (OSError, ValueError, LookupError, TypeError, StopIteration):
        raise ValueError(
            f"{adapter} is not a LoRA adapter: it needs an adapter_config.json with a rank of at most {LORA_RANKS[-1]}."
        ) from None
