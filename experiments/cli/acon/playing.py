"""`rapoa acon run`, `teach` and `optimize`: `evaluate` and `optimize` with compression, and the episodes as files."""

import itertools
from collections.abc import Iterable
from typing import Any

from ....envs.errors import BadInput
from ....envs.registry import constants
from ....optimizers.core.events import listening
from ....programs.compression.context import EVERYTHING
from ...config.sources import Layers, load_layers
from ...display.terminal import Output, plain
from ...jobs import play
from ...jobs.estimate import estimate
from ...jobs.job import Job, single
from ...tasks.game import ENV, GameSettings
from .export import ENOUGH_TASKS, export
from .outputs import Outputs
from .recorded import attempts_in

TEACHING_SEEDS = range(1000, 1000 + 2 * ENOUGH_TASKS)  # apart from the default training and test seeds


def run(flags: dict[str, Any]) -> Output:
    dry_run = flags.pop("dry_run")
    return _perform(_job(*_read(flags), "none"), dry_run)


def teach(flags: dict[str, Any]) -> Output:
    dry_run, (layers, compression) = flags.pop("dry_run"), _read(flags)
    _prefer_seeds(layers, TEACHING_SEEDS)
    played = _perform(job := _job(layers, compression, "none"), dry_run)
    if dry_run:
        return played
    exported = export({"runs": [job.folder]})
    return Output(played.data | exported.data, [*played.parts[:-1], *exported.parts])


def optimize(flags: dict[str, Any]) -> Output:
    dry_run, runs = flags.pop("dry_run"), flags.pop("runs", None)
    layers, compression = _read(flags)
    recorded = attempts_in(runs or (), _env(layers))
    if played := {each.task[1] for each in recorded}:
        usual = GameSettings().test_seeds
        unplayed = (seed for seed in itertools.count(usual[0]) if seed not in played)
        _prefer_seeds(layers, itertools.islice(unplayed, len(usual)))
    job = _job(layers, compression, "acon")
    tested = {example.seed for example in job.task.testset}
    recorded = [each for each in recorded if each.task[1] not in tested]
    if runs and not recorded:
        raise BadInput("The folders of --from hold no evaluated episode that is not a test seed. Give other --seeds.")
    return _perform(job, dry_run, recorded=recorded)


def _perform(job: Job, dry_run: bool, **more: Any) -> Output:
    if dry_run:
        return estimate([job])
    job.connect()
    with job.running(), listening(Outputs(job.folder).hear):
        output = play.optimize(job, **more) if job.method.searches else play.play(job)
    ending = plain(f"The episodes are in {job.folder.name}/episodes, for `rapoa acon export`.")
    return Output(output.data | {"out": str(job.folder)}, [*output.parts, ending])


def _read(flags: dict[str, Any]) -> tuple[Layers, dict[str, Any]]:
    """The settings, and those of the compression. Unless they say otherwise, the agent keeps its whole history."""
    kind, threshold = flags.pop("compression", None), flags.pop("tokens", None)
    layers, options = load_layers(flags), {}
    if "threshold" in layers.flagged:
        raise BadInput("threshold is a setting of RAPOA. The thresholds of compression are set by --threshold.")
    for given in (layers.base.get("compression"), layers.flagged.get("compression"), kind):
        options |= given if isinstance(given, dict) else {"kind": given} if given else {}
    if threshold is not None:
        options |= dict.fromkeys(("history_threshold", "observation_threshold"), threshold)
    if "program" not in layers.values:
        layers.base.setdefault("agent", constants(_env(layers)).agent or "robust-cot")
        layers.base.setdefault("history", None if ":" in str(layers.values["agent"]) else EVERYTHING)
    return layers, options


def _job(layers: Layers, compression: dict[str, Any], optimizer: str) -> Job:
    return single(layers, "acon", optimizer=optimizer, compression=compression)


def _env(layers: Layers) -> str:
    return str(layers.values.get("env", ENV))


def _prefer_seeds(layers: Layers, seeds: Iterable[int]) -> None:
    """The seeds to play or test on, unless the settings name some or the game has only so many."""
    if not constants(_env(layers)).size:
        layers.base.setdefault("test_seeds", list(seeds))
