"""`rapoa sweep`: Optuna over the threshold, and any other settings."""

import math
from typing import Any

from ...envs.errors import BadInput
from ..config.settings import Config, load_values, parse_seeds
from ..config.sources import setting_name
from ..display.terminal import Result, plain, table
from .running import AT_ONCE, MAX_JOBS, Batch, Task
from .study import Study, corners, grid_size, parse_space

SEARCH = {"threshold": "0..0.2"}
TRIALS = 8
VALIDATION_SEEDS = "9000-9039"
FIXED = ("env", "test_seeds", "train_seeds", "test_inference_seeds", "out", "optimizer", "api_base")


def run(flags: dict[str, Any]) -> Result:
    dry_run, batch_flags = flags.pop("dry_run"), {name: flags.pop(name, None) for name in ("ray", "jobs")}
    if pairs := flags.pop("search", None):
        flags["search"] = {name: values for name, _, values in (pair.partition("=") for pair in pairs)}
    values = load_values(flags)
    space, validation = parse_space(_searched(values)), parse_seeds(values.pop("validation_seeds", VALIDATION_SEEDS))
    count = _count(values.pop("trials", None), grid_size(space))
    batch = Batch("sweep", batch_flags, values.pop("out", None))

    def trial(number: int, chosen: dict[str, Any]) -> Task:
        config = Config.checked(values | chosen)
        if shared := sorted({*validation} & {*config.test_seeds, *config.training_seeds}):
            raise BadInput(f"The validation seeds overlap the training or test seeds, from {shared[0]}.")
        settings = values | chosen | {"test_seeds": validation, "train_seeds": list(config.training_seeds)}
        tags = {"rapoa.condition": f"trial {number} (validation)"}
        return Task(f"trial-{number}", settings, tags, start=False, trial=number)

    jobs = batch.check([trial(MAX_JOBS + index, chosen) for index, chosen in enumerate(corners(space))])
    if dry_run:
        return batch.estimate(jobs[:1] * count)
    fixed = jobs[0].record() | {
        "test_seeds": list(Config.checked(values).test_seeds),
        "validation_seeds": list(validation),
    }
    study = Study(batch.folder, space, fixed, jobs[0].config.seed)

    with batch.running(jobs, count + 1):
        study.begin()
        ended = {each.number for each in study.ended}
        batch.include(f"trial-{number}" for number in sorted(ended))
        # Trials go in waves, so that what is drawn and pruned does not depend on which one ends first.
        size = batch.at_once or AT_ONCE
        for first in range(0, count, size):
            numbers = [number for number in range(first, min(first + size, count)) if number not in ended]
            tasks = [trial(number, study.ask(number)) for number in numbers]
            for number, outcome in zip(numbers, batch.run(tasks), strict=True):
                if "error" not in outcome:  # a failed trial stays open, and goes on when the sweep is resumed
                    study.tell(number, outcome["after"]["mean_return"] if "after" in outcome else None)
        trials = [_describe(each, jobs[0].config, batch) for each in study.ended]
        best: Any = max((each for each in trials if each["value"] is not None), key=lambda t: t["value"], default=None)
        if best and not batch.failures:
            settings = values | best["settings"] | {"optimizer": "none", "program": best["program"]}
            task = Task(f"best-{best['number']}", settings, {"rapoa.condition": f"best (trial {best['number']})"})
            (fresh,) = batch.run([task])
            best = best | {"fresh": {name: fresh.get(name) for name in ("success_rate", "mean_return")}}
        batch.summarize({"best_value": best["value"]} if best else {}, trials)

    rows: list[list[object]] = [
        [t["number"], *map(_short, t["settings"].values()), "pruned" if t["value"] is None else f"{t['value']:.3f}"]
        for t in trials
    ]
    parts: list[Any] = [plain(""), table(["trial", *space, f"return on {len(validation)} validation seeds"], rows)]
    if best and (score := best.get("fresh", {}).get("mean_return")) is not None:
        chosen = ", ".join(f"{name} = {_short(value)}" for name, value in best["settings"].items())
        parts.append(plain(f"\nThe best is trial {best['number']} ({chosen}): {score:.3f} on the fresh seeds.", "bold"))
        parts.append(plain(f"Saved as {best['program']}."))
    return batch.result({"trials": trials, "best": best}, parts)


def _searched(values: dict[str, Any]) -> dict[str, Any]:
    """The threshold is searched unless it is set and something else is."""
    given = values.pop("search", {})
    if not isinstance(given, dict):
        raise BadInput("search must give settings their values, as in `search: {threshold: [0, 0.05]}`.")
    searched = {setting_name(name): each for name, each in given.items()}
    if fixed := [name for name in searched if name in FIXED]:
        raise BadInput(f"{fixed[0]} cannot be searched: the trials would not be comparable.")
    return searched if searched and "threshold" in values else SEARCH | searched


def _count(trials: Any, grid: int | None) -> int:
    if trials is None:
        trials = grid or TRIALS
    if not str(trials).isdecimal() or not 1 <= int(trials) <= MAX_JOBS:
        raise BadInput(f"trials must be a whole number from 1 to {MAX_JOBS:,}, not {trials}.")
    return min(int(trials), grid or MAX_JOBS)


def _describe(trial: Any, config: Config, batch: Batch) -> dict[str, Any]:
    threshold, pruned = float(trial.params.get("threshold", config.threshold)), trial.state.name == "PRUNED"
    return {
        "number": trial.number,
        "threshold": threshold if math.isfinite(threshold) else str(threshold),
        "settings": trial.params,
        "value": None if pruned else trial.value,
        "program": str(batch.folder / "jobs" / f"trial-{trial.number}" / "program.json"),
    }


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
