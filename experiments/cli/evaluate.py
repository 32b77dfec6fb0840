"""`rapoa evaluate`."""

from pathlib import Path
from typing import Any

from ...envs.errors import BadInput
from ..config.sources import load_layers
from ..display.terminal import Output
from ..jobs.estimate import estimate
from ..jobs.job import single
from ..jobs.play import play


def run(flags: dict[str, Any]) -> Output:
    gif, dry_run = flags.pop("gif", None), flags.pop("dry_run")
    job = single(load_layers(flags), flags.get("config", ""), optimizer="none")
    if gif is not None and not job.task.env:
        raise BadInput("--gif replays the episodes of an environment, and a data set has none.")
    if dry_run:
        return estimate([job])
    job.connect()
    with job.running():
        return play(job, None if gif is None else Path(gif or job.folder / "gifs"))
