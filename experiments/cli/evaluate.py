"""`rapoa evaluate`."""

from pathlib import Path
from typing import Any

from ..config.settings import load_config
from ..display.terminal import Result
from ..jobs.estimate import estimate, estimate_of
from ..jobs.job import Job
from ..jobs.play import play


def run(flags: dict[str, Any]) -> Result:
    gif, dry_run = flags.pop("gif", None), flags.pop("dry_run")
    job = Job("evaluate", load_config(flags), flags.get("config"))
    if dry_run:
        return estimate_of([estimate(job)])
    job.connect()
    with job.running():
        return play(job, None if gif is None else Path(gif or job.folder / "gifs"))
