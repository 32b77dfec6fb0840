"""`rapoa optimize`."""

from typing import Any

from ..config.sources import load_layers
from ..display.terminal import Output
from ..jobs.estimate import estimate
from ..jobs.job import require_search, single
from ..jobs.play import optimize


def run(flags: dict[str, Any]) -> Output:
    dry_run = flags.pop("dry_run")
    job = require_search(single(load_layers(flags), flags.get("config", "")))
    if dry_run:
        return estimate([job])
    job.connect()
    with job.running():
        return optimize(job)
