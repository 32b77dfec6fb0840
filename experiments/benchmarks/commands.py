"""Runs the command line as a user would, in a scratch folder with a store of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


def rapoa(folder: str | Path, *words: object) -> tuple[dict[str, Any], float]:
    """Its --json object, and the seconds that it took."""
    command = [sys.executable, "-P", "-c", "from rapoa.experiments.cli import main; main()", *map(str, words), "--json"]
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_TRACKING", "RAPOA_"))
    }
    began = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout), time.monotonic() - began
