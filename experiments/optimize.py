"""`rapoa optimize`."""

from typing import Any

from .config import load_config
from .estimate import estimate, estimate_of
from .job import Job
from .play import optimize
from .terminal import Result


def run(flags: dict[str, Any]) -> Result:
    dry_run = flags.pop("dry_run")
    job = Job("optimize", load_config(flags), flags.get("config"))
    if dry_run:
        return estimate_of([estimate(job)])
    job.connect()
    with job.running():
        return optimize(job)
