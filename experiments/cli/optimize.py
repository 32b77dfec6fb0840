"""`rapoa optimize`."""

from typing import Any

from ..config.settings import load_config
from ..display.terminal import Result
from ..jobs.estimate import estimate, estimate_of
from ..jobs.job import Job
from ..jobs.play import optimize


def run(flags: dict[str, Any]) -> Result:
    dry_run = flags.pop("dry_run")
    job = Job("optimize", load_config(flags), flags.get("config"))
    if dry_run:
        return estimate_of([estimate(job)])
    job.connect()
    with job.running():
        return optimize(job)
