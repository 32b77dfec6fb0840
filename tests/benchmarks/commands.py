"""Runs the command line, or a script, as a user would: in a process of its own, in a scratch folder with its store."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

RAPOA = "from rapoa.experiments.cli.main import main; main()"
# A process's peak memory begins at its parent's, so a small one stands between.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
sys.exit(status)
"""


class Measured(NamedTuple):
    data: dict[str, Any]  # the JSON object that it printed
    seconds: float
    megabytes: float  # the peak of its largest process


def measured(folder: str | Path, code: str, words: Sequence[object]) -> Measured:
    command = [sys.executable, "-I", "-c", LAUNCHER, sys.executable, "-P", "-c", code, *map(str, words)]
    variables = {n: value for n, value in os.environ.items() if not n.startswith(("MLFLOW_TRACKING", "RAPOA_"))}
    variables["PYTHONPATH"] = os.pathsep.join(
        filter(None, [variables.get("PYTHONPATH"), str(Path(__file__).parents[2])])
    )
    began = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    *_, data, megabytes = done.stdout.splitlines()
    return Measured(json.loads(data), time.monotonic() - began, float(megabytes))


def rapoa(folder: str | Path, *words: object) -> Measured:
    return measured(folder, RAPOA, [*words, "--json"])
