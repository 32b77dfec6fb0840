"""Our own CPU time for each model call, over HTTP and with tracking, and the time that `rapoa --help` takes.

The scripted server is a process of its own, so its time is not counted.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Any

import dspy
from rapoa.envs import episodes
from rapoa.experiments.cli.main import run
from rapoa.external import connect, track
from rapoa.external.lm.chat_server import Answer
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA
from rapoa.programs import SPA

from tests.fakes.scripted import scripted_answer
from tests.fakes.server import ChatServer


@contextmanager
def server_process(answer: Callable[[dict[str, Any]], Answer] = scripted_answer) -> Iterator[str]:
    context = multiprocessing.get_context("spawn")
    address = context.SimpleQueue()
    process = context.Process(target=_serve, args=(answer, address), daemon=True)
    process.start()
    try:
        yield address.get()
    finally:
        process.kill()


def _serve(answer: Callable[[dict[str, Any]], Answer], address: Any) -> None:
    with ChatServer(answer, ["scripted"]) as server:
        address.put(server.url)
        threading.Event().wait()


@contextmanager
def scratch() -> Iterator[None]:
    """Work in a temporary folder, with its own MLflow store."""
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def library(url: str, out: str, **settings: Any) -> dict[str, int]:
    optimizer = RAPOA(episode_return, **settings)
    with dspy.context(lm=connect(api_base=url)), track(out):
        optimizer.compile(SPA(), trainset=episodes("babyai/goto", range(42, 442)))
    return optimizer.usage.model_dump()


def command_line(url: str, out: str, **settings: Any) -> dict[str, int]:
    flags = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    with redirect_stdout(StringIO()) as output, redirect_stderr(StringIO()):
        run(["optimize", "--api-base", url, "--out", out, "--json", *flags])
    return json.loads(output.getvalue())["usage"]


def help_seconds() -> float:
    began = time.monotonic()
    subprocess.run([Path(sys.executable).with_name("rapoa"), "--help"], capture_output=True, check=True)
    return time.monotonic() - began


def main() -> None:
    print(f"`rapoa --help` takes {median(help_seconds() for _ in range(5)):.3f} s.\n")
    with scratch(), server_process() as url:
        began = time.process_time()
        library(url, "first", max_episodes=8)
        print(f"Starting (imports, MLflow's tables, 8 episodes) takes {time.process_time() - began:.1f} s of CPU.\n")
        print("| through | episodes | reuse | answered | reused | CPU ms for each call |\n|---|---|---|---|---|---|")
        for play in (library, command_line):
            for size, reuse in ((40, False), (400, False), (400, True)):
                began = time.process_time()
                usage = play(url, f"{play.__name__}-{size}-{reuse}", max_episodes=size, reuse=reuse)
                each = 1000 * (time.process_time() - began) / (usage["calls"] + usage["reused"])
                counts = f"{usage['calls']:,} | {usage['reused']:,}"
                print(f"| {play.__name__} | {size} | {'on' if reuse else 'off'} | {counts} | {each:.2f} |")


if __name__ == "__main__":
    main()
