"""`rapoa compare`: optimizers side by side, on the same task and budget."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from ...envs.errors import BadInput
from ...metrics import over_runs
from ...optimizers import Result
from ..config.settings import optimizer_name, parse_names, run_seeds
from ..config.sources import Layers, load_layers
from ..display.scoring import score_table
from ..display.terminal import Output, plain
from ..jobs.job import Own, first_of
from ..jobs.owners import own_part
from ..tasks import Needs, Task, TaskSettings, kind_of
from .running import MAX_JOBS, Batch, Order, Outcome


def run(flags: dict[str, Any]) -> Output:
    options = {name: flags.pop(name, None) for name in ("dry_run", "ray", "jobs")}
    return compare_layers(load_layers(flags), **options)


def compare_layers(layers: Layers, dry_run: bool, ray: str | None, jobs: int | None) -> Output:
    values = first_of(layers) | {name: seeds for name, seeds in layers.plan.items() if name == "run_seeds"}
    return compare(Batch("compare", values.pop("out", None), ray, jobs), values, layers.insisted, dry_run)


def compare(
    batch: Batch, values: dict[str, Any], insisted: Collection[str], dry_run: bool = False, own: Own | None = None
) -> Output:
    kind = TaskSettings if own else kind_of(values)
    names = list(dict.fromkeys(map(optimizer_name, parse_names(values.pop("optimizers", kind.usual_contenders())))))
    if unknown := [name for name in names or [""] if name not in kind.contenders]:
        raise BadInput(f"Unknown optimizer {unknown[0]!r}. On {kind.title}, choose from: {', '.join(kind.contenders)}.")
    seeds, values = run_seeds(values, kind.run_seeds), {"max_episodes": kind.usual_budget(values)} | values
    if len(seeds) * len(names) > MAX_JOBS:
        raise BadInput(f"A comparison may have at most {MAX_JOBS:,} jobs.")
    orders = [
        Order(
            f"{name}-{seed}",
            own_part(values | kind.contenders[name] | {"seed": seed}, kind=kind),
            {"rapoa.condition": name},
            Needs(search=True, compared=True),
            own=own,
        )
        for seed in seeds
        for name in names
    ]
    jobs = batch.check(orders, {name: values[name] for name in values.keys() & insisted})
    for name, job in zip(names, jobs, strict=False):  # the rivals' own needs are checked with each job
        if (budget := job.method.settings.limits[1]) < (least := job.method.least_episodes):
            raise BadInput(
                f"{name} needs {least} episodes or more to accept an edit, and has {budget}. "
                "Raise --max-episodes, or leave it out of --optimizers."
            )
    if dry_run:
        return batch.estimate(jobs)

    task, rows, results = jobs[0].task, {}, {}
    with batch.running(jobs, len(orders)):
        outcomes = batch.run(orders)
        if (first := next((each for each in outcomes if "error" not in each), None)) is None:
            return batch.output({"results": []}, [])
        _level([each.get(side, each) for each in outcomes if "error" not in each for side in ("before", "after")])
        start = first.get("before", first)
        for index, name in enumerate(names):
            if runs := {s: o for s, o in zip(seeds, outcomes[index :: len(names)], strict=True) if "error" not in o}:
                results[name] = _result(list(runs.values()), start["scores"])
                rows[name] = {"optimizer": name} | _figures(task, runs) | results[name].as_data()
        batch.summarize(results, list(rows.values()))

    others = {"start": _scores(task, [start]), "random": first["random"], "solver": first["solver"]}
    shown = {
        name: {"episodes_played": row["episodes_played"], "tokens": row["tokens"], "gain": results[name].gain}
        | task.row(row)
        for name, row in rows.items()
    }
    shown |= {"unoptimized": task.row(others["start"]), "random": others["random"], "solver": others["solver"]}
    title = f"\n{len(task.testset)} fresh {task.unit}; runs of each optimizer: {len(seeds)}"
    return batch.output({"results": list(rows.values())} | others, [plain(title, "bold"), score_table("", shown)])


def _level(evaluations: Sequence[dict[str, Any]]) -> None:
    """A failed call scores below the answers of its own job. Between jobs it must be below those of all."""
    evaluations = [each for each in evaluations if "failures" in each]
    lowest = min((each["failures"]["score"] for each in evaluations), default=0)
    for each in evaluations:
        if fall := each["failures"]["score"] - lowest:
            pairs = zip(each["scores"], each["failures"]["shares"], strict=True)
            each["scores"], each["failures"]["score"] = [score - fall * share for score, share in pairs], lowest
            each["mean_return"] = fmean(each["scores"])


def _result(runs: Sequence[Outcome], start: Sequence[float]) -> Result:
    """All the runs of one optimizer, against the comparison's one start."""
    scores = [run.get("after", run)["scores"] for run in runs]
    kept, gains = (
        sum(run.get("improved", False) for run in runs),
        [[b - a for a, b in zip(start, own, strict=True)] for own in scores],
    )
    reason = f"{kept} of {len(runs)} runs kept a change." if "after" in runs[0] else "It is fixed, and has no search."
    result = Result(
        kept > 0, reason, start_score=fmean(start), result_score=fmean(map(fmean, scores)), examples=len(start)
    )
    return replace(result, gain=over_runs(gains, signed=True)) if kept or any(map(any, gains)) else result


def _scores(task: Task, evaluations: Sequence[dict[str, Any]]) -> dict[str, Any]:
    estimate = over_runs([each["scores"] for each in evaluations])
    return task.pooled(evaluations) | {"mean_return": estimate.mean, "low": estimate.low, "high": estimate.high}


def _figures(task: Task, runs: dict[int, Outcome]) -> dict[str, Any]:
    searches = [run.get("search", {"episodes": 0, "tokens": 0}) for run in runs.values()]
    return {
        "episodes_played": max(search["episodes"] for search in searches),
        "tokens": fmean(search["tokens"] for search in searches),
        **_scores(task, [run.get("after", run) for run in runs.values()]),
        "runs": [
            {
                "seed": seed,
                "episodes_played": search["episodes"],
                "mean_return": run.get("after", run)["mean_return"],
                "program": run.get("program"),
            }
            for (seed, run), search in zip(runs.items(), searches, strict=True)
        ],
    }
