"""`rapoa acon run` and `rapoa acon optimize`: `evaluate` and `optimize` with compression, and the episodes as files."""

from typing import Any

from ....envs.errors import BadInput
from ....envs.registry import constants
from ....optimizers.acon.optimizer import AconSettings
from ....optimizers.core.events import listening
from ....optimizers.core.settings import own_fields
from ....optimizers.rapoa.settings import Settings
from ....programs.compression.context import EVERYTHING
from ...config.settings import Config
from ...config.sources import load_layers
from ...display.terminal import Result, plain
from ...jobs import play
from ...jobs.estimate import estimate, estimate_of
from ...jobs.job import Job
from .outputs import Outputs


def run(flags: dict[str, Any]) -> Result:
    return _perform("evaluate", flags, {})


def optimize(flags: dict[str, Any]) -> Result:
    return _perform("optimize", flags, {"optimizer": "acon"})


def _perform(command: str, flags: dict[str, Any], fixed: dict[str, Any]) -> Result:
    dry_run = flags.pop("dry_run")
    job = Job(command, _config(flags, fixed), "acon")
    if dry_run:
        return estimate_of([estimate(job)])
    job.connect()
    with job.running(), listening(Outputs(job.folder).hear):
        result = play.play(job) if command == "evaluate" else play.optimize(job)
    data = result.data | {"out": str(job.folder)}
    return Result(
        data, [*result.parts, plain(f"The episodes are in {job.folder.name}/episodes, for `rapoa acon export`.")]
    )


def _config(flags: dict[str, Any], fixed: dict[str, Any]) -> Config:
    """Unless the settings say otherwise, the agent is one that keeps its whole history."""
    kind, threshold = flags.pop("compression", None), flags.pop("tokens", None)
    base, flagged = load_layers(flags)
    if foreign := flagged.keys() & own_fields(Settings) - own_fields(AconSettings):
        raise BadInput(f"{min(foreign)} is a setting of RAPOA. The thresholds of compression are set by --threshold.")
    values = base | flagged | fixed
    options = {}
    for given in (base.get("compression"), flagged.get("compression"), kind):
        options |= given if isinstance(given, dict) else {"kind": given} if given else {}
    if threshold is not None:
        options |= dict.fromkeys(("history_threshold", "observation_threshold"), threshold)
    if "program" not in values:
        values.setdefault("agent", constants(str(values.get("env", Config().env))).agent or "robust-cot")
        values.setdefault("history", None if ":" in str(values["agent"]) else EVERYTHING)
    return Config.checked(values | {"compression": options})
