"""`rapoa sweep`: Optuna over the threshold, and any other settings."""

import math
from pathlib import Path
from typing import Any

from ...envs.errors import BadInput
from ...external.tracking.folder import read_result
from ...optimizers import Result
from ...optimizers.core.candidates import fingerprint, program_diff
from ..config.sources import load_layers, setting_name
from ..display.terminal import Output, plain, table
from ..jobs.job import Job, first_of, require_search
from ..jobs.owners import method_of, own_part
from ..jobs.play import verdict
from ..jobs.record import Record
from .running import AT_ONCE, MAX_JOBS, Batch, Order
from .study import Study, corners, grid_size, parse_space

SEARCH = {"threshold": "0..0.2"}
TRIALS = 8
FIXED = ("env", "dataset", "test_dataset", "metric", "test_seeds", "train_seeds", "test_inference_seeds", "test_on")
FIXED += ("test_size", "questions", "out", "optimizer", "api_base")


def run(flags: dict[str, Any]) -> Output:
    dry_run, where = flags.pop("dry_run"), {name: flags.pop(name, None) for name in ("ray", "jobs")}
    if pairs := flags.pop("search", None):
        flags["search"] = {name: values for name, _, values in (pair.partition("=") for pair in pairs)}
    layers = load_layers(flags)
    values = first_of(layers)
    space, validation = parse_space(_searched(values)), values.pop("validation_seeds", None)
    count, batch = (
        _count(values.pop("trials", None), grid_size(space)),
        Batch("sweep", values.pop("out", None), **where),
    )
    insisted = {name: values[name] for name in layers.insisted & values.keys()}

    def trial(number: int, chosen: dict[str, Any]) -> Order:
        settings = own_part(values | chosen, chosen)
        settings |= require_search(Job(settings)).task.for_validation(validation)
        return Order(f"trial-{number}", settings, {"rapoa.condition": f"trial {number} (validation)"}, trial=number)

    jobs = batch.check([trial(MAX_JOBS + index, chosen) for index, chosen in enumerate(corners(space))], insisted)
    if dry_run:
        return batch.estimate(jobs[:1] * count)
    fixed = jobs[0].record.settings
    if "test_seeds" in fixed:  # the trials' are the validation seeds
        final = Job(own_part(values)).record.settings["test_seeds"]
        fixed = fixed | {"test_seeds": final, "validation_seeds": fixed["test_seeds"]}
    study, result = Study(batch.folder, space, Record(fixed, jobs[0].record.given), jobs[0].settings.seed), None

    with batch.running(jobs, count + 1):
        study.begin()
        ended = {each.number for each in study.ended}
        batch.include(f"trial-{number}" for number in sorted(ended))
        # Trials go in waves, so that what is drawn and pruned does not depend on which one ends first.
        size = batch.at_once or AT_ONCE
        for first in range(0, count, size):
            numbers = [number for number in range(first, min(first + size, count)) if number not in ended]
            orders = [trial(number, study.ask(number)) for number in numbers]
            for number, outcome in zip(numbers, batch.run(orders), strict=True):
                if "error" not in outcome:  # a failed trial stays open, and goes on when the sweep is resumed
                    study.tell(number, outcome["after"]["mean_return"] if "after" in outcome else None)
        trials = [_describe(each, jobs[0], batch) for each in study.ended]
        best: Any = max((each for each in trials if each["value"] is not None), key=lambda t: t["value"], default=None)
        if best and not batch.failures and (tested := _test_winner(batch, values | best["settings"], best)):
            result, fresh = tested
            best = best | {"fresh": fresh} | result.as_data()
        batch.summarize(result and {_title(best): result}, trials, best and Path(best["program"]))

    rows: list[list[object]] = [
        [t["number"], *map(_short, t["settings"].values()), "pruned" if t["value"] is None else f"{t['value']:.3f}"]
        for t in trials
    ]
    task = jobs[0].task
    parts: list[Any] = [
        plain(""),
        table(["trial", *space, f"return on {len(task.testset)} validation {task.unit}"], rows),
    ]
    if result:
        parts.append(
            plain(f"\nThe best is {_title(best)}: {result.result_score:.3f} on the fresh {task.unit}.", "bold")
        )
        parts += [plain(verdict(result, task)), plain(f"Saved as {best['program']}.")]
    return batch.output({"trials": trials, "best": best}, parts)


def _test_winner(batch: Batch, values: dict[str, Any], best: dict[str, Any]) -> tuple[Result, dict[str, Any]] | None:
    """On the fresh examples, beside the start if it differs from that. None if a test failed."""
    number, values = best["number"], own_part(values | {"optimizer": "none"})
    start = Order("start", values, {"rapoa.condition": "unoptimized"})
    winner = Order(
        f"best-{number}", values | {"program": best["program"]}, {"rapoa.condition": f"best (trial {number})"}
    )
    start.folder = winner.folder = str(batch.folder)
    programs = start.job.task.program, winner.job.task.program
    changed = fingerprint(programs[0]) != fingerprint(programs[1])
    outcomes = batch.run([start, winner] if changed else [winner])
    if batch.failures:
        return None
    reason = f"Trial {number} scored best on validation{'' if changed else ', and kept no change'}."
    own = read_result(Path(best["program"]).parent)
    result = Result(changed, reason, program_diff(*programs), own.origins if own else ())
    result = result.measured(outcomes[0]["scores"], outcomes[-1]["scores"])
    return result, {name: outcomes[-1][name] for name in ("success_rate", "mean_return")}


def _searched(values: dict[str, Any]) -> dict[str, Any]:
    """An optimizer's threshold is searched unless it is set and something else is."""
    given = values.pop("search", {})
    if not isinstance(given, dict):
        raise BadInput("search must give settings their values, as in `search: {threshold: [0, 0.05]}`.")
    searched = {setting_name(name): each for name, each in given.items()}
    if fixed := [name for name in searched if name in FIXED]:
        raise BadInput(f"{fixed[0]} cannot be searched: the trials would not be comparable.")
    if "threshold" in method_of(values).takes(values) and not (searched and "threshold" in values):
        return SEARCH | searched
    if not searched:
        raise BadInput("This optimizer has no threshold. Name what varies, as in --search max_episodes=100,200.")
    return searched


def _count(trials: Any, grid: int | None) -> int:
    if trials is None:
        trials = grid or TRIALS
    if not str(trials).isdecimal() or not 1 <= int(trials) <= MAX_JOBS:
        raise BadInput(f"trials must be a whole number from 1 to {MAX_JOBS:,}, not {trials}.")
    return min(int(trials), grid or MAX_JOBS)


def _describe(trial: Any, job: Job, batch: Batch) -> dict[str, Any]:
    threshold = float(trial.params.get("threshold", getattr(job.method.settings, "threshold", math.nan)))
    return {
        "number": trial.number,
        "threshold": None if math.isnan(threshold) else threshold if math.isfinite(threshold) else str(threshold),
        "settings": trial.params,
        "value": None if trial.state.name == "PRUNED" else trial.value,
        "program": str(batch.folder / "jobs" / f"trial-{trial.number}" / "program.json"),
    }


def _title(trial: dict[str, Any]) -> str:
    return f"trial {trial['number']} ({', '.join(f'{name} = {_short(v)}' for name, v in trial['settings'].items())})"


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
