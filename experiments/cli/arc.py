"""`rapoa arc train | evaluate | compare`: `optimize`, `evaluate` and `compare`, with ARC's defaults."""

import os
from pathlib import Path
from typing import Any

from ...envs.errors import BadInput
from ..config.sources import load_layers
from ..display.terminal import Output
from ..jobs.estimate import estimate
from ..jobs.job import single
from ..jobs.play import optimize, play


def run(flags: dict[str, Any]) -> Output:
    action, dry_run = flags.pop("action"), flags.pop("dry_run")
    ray, jobs = flags.pop("ray", None), flags.pop("jobs", None)
    layers = load_layers(flags)
    if own := sorted(layers.insisted & {"agent", "signature"}):
        raise BadInput(f"ARC's program is a workflow, so it takes no {own[0]}. `rapoa optimize` does.")
    for name in ("agent", "signature"):
        layers.base.pop(name, None)
    layers.base.setdefault("dataset", "gsm8k")
    values = layers.values
    if (model := os.environ.get("OPENROUTER_MODEL")) and not values.keys() & {"model", "api_base"}:
        layers.base["model"] = f"openrouter/{model.removeprefix('openrouter/')}"
    if action == "compare":
        from ..batch.compare import compare_layers

        return compare_layers(layers, dry_run, ray, jobs)
    if action == "evaluate" and ("program" in values) == ("workflow" in values):
        raise BadInput("Give either --program FILE or --workflow NAME, such as --workflow direct.")
    job = single(layers, f"arc-{Path(str(values['dataset'])).stem}", optimizer="arc" if action == "train" else "none")
    if dry_run:
        return estimate([job])
    job.connect()
    with job.running():
        if action == "evaluate":
            return play(job, title=values.get("workflow", "the program"))
        data, parts, _ = optimize(job)
    return Output(data["after"] | data | {"episodes": data["search"]["episodes"]}, parts)
