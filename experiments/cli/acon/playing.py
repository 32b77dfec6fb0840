"""`rapoa acon run` and `rapoa acon optimize`: `evaluate` and `optimize` with compression, and the episodes as files."""

from typing import Any

from ....envs.errors import BadInput
from ....envs.registry import constants
from ....optimizers.core.events import listening
from ....programs.compression.context import EVERYTHING
from ...config.sources import load_layers
from ...display.terminal import Output, plain
from ...jobs import play
from ...jobs.estimate import estimate
from ...jobs.job import Job, single
from ...tasks.game import ENV
from .outputs import Outputs


def run(flags: dict[str, Any]) -> Output:
    return _perform(flags, "none")


def optimize(flags: dict[str, Any]) -> Output:
    return _perform(flags, "acon")


def _perform(flags: dict[str, Any], optimizer: str) -> Output:
    dry_run = flags.pop("dry_run")
    job = _job(flags, optimizer)
    if dry_run:
        return estimate([job])
    job.connect()
    with job.running(), listening(Outputs(job.folder).hear):
        output = play.optimize(job) if job.method.searches else play.play(job)
    ending = plain(f"The episodes are in {job.folder.name}/episodes, for `rapoa acon export`.")
    return Output(output.data | {"out": str(job.folder)}, [*output.parts, ending])


def _job(flags: dict[str, Any], optimizer: str) -> Job:
    """Unless the settings say otherwise, the agent is one that keeps its whole history."""
    kind, threshold = flags.pop("compression", None), flags.pop("tokens", None)
    layers, options = load_layers(flags), {}
    if "threshold" in layers.flagged:
        raise BadInput("threshold is a setting of RAPOA. The thresholds of compression are set by --threshold.")
    for given in (layers.base.get("compression"), layers.flagged.get("compression"), kind):
        options |= given if isinstance(given, dict) else {"kind": given} if given else {}
    if threshold is not None:
        options |= dict.fromkeys(("history_threshold", "observation_threshold"), threshold)
    if "program" not in layers.values:
        layers.base.setdefault("agent", constants(str(layers.values.get("env", ENV))).agent or "robust-cot")
        layers.base.setdefault("history", None if ":" in str(layers.values["agent"]) else EVERYTHING)
    return single(layers, "acon", optimizer=optimizer, compression=options)
