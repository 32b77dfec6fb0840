"""`rapoa compare`: optimizers side by side, on the same agent, seeds and budget."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ...envs.errors import BadInput
from ...metrics import Estimate, over_runs
from ...optimizers.baselines.rivals import RIVALS
from ...optimizers.core.settings import EPISODES
from ...optimizers.rapoa.settings import PAPER_ONLY, RACE_ONLY
from ..config.settings import Config, load_values, optimizer_name, parse_names, run_seeds
from ..display.scoring import score_table
from ..display.terminal import Result, plain
from ..jobs.summary import seed_scores
from .running import Batch, Outcome, Task

OPTIMIZERS = ("rapoa", "rapoa-paper", *RIVALS)


def run(flags: dict[str, Any]) -> Result:
    dry_run, batch_flags = flags.pop("dry_run"), {name: flags.pop(name, None) for name in ("ray", "jobs")}
    values: dict[str, Any] = {"max_episodes": EPISODES} | load_values(flags)
    if "dataset" in values:
        if dry_run or any(batch_flags.values()):
            raise BadInput("A comparison on a data set takes no --dry-run, --jobs or --ray.")
        from ..cli import arc

        return arc.run(flags | {"action": "compare"})
    names = list(dict.fromkeys(map(optimizer_name, parse_names(values.pop("optimizers", OPTIMIZERS)))))
    if unknown := [name for name in names or [""] if name not in OPTIMIZERS]:
        raise BadInput(f"Unknown optimizer {unknown[0]!r}. Choose from: {', '.join(OPTIMIZERS)}.")
    seeds, batch = run_seeds(values, default="0-2"), Batch("compare", batch_flags, values.pop("out", None))
    tasks = [_task(name, seed, values) for seed in seeds for name in names]
    jobs = batch.check(tasks)
    for job in jobs:
        _check_budget(job.config)
    if dry_run:
        return batch.estimate(jobs)

    with batch.running(jobs, len(tasks)):
        outcomes = batch.run(tasks)
        finished = {
            name: runs
            for index, name in enumerate(names)
            if (runs := {s: o for s, o in zip(seeds, outcomes[index :: len(names)], strict=True) if "error" not in o})
        }
        results = [_result(name, runs) for name, runs in finished.items()]
        batch.summarize({f"{each['optimizer']}_mean_return": each["mean_return"] for each in results}, results)
    if not results:
        return batch.result({"results": []}, [])

    first = next(outcome for outcome in outcomes if "error" not in outcome)
    start = _scores([first["before"]])
    rows = {each["optimizer"]: each | {"gain": Estimate(**each["gain"])} for each in results}
    rows |= {"unoptimized": start, "random": first["random"], "solver": first.get("solver")}
    parts = [
        plain(f"\n{len(jobs[0].config.test_seeds)} fresh seeds; runs of each optimizer: {len(seeds)}", "bold"),
        score_table("", rows),
    ]
    return batch.result(
        {"results": results, "start": start, "random": first["random"], "solver": first.get("solver")}, parts
    )


def _task(name: str, seed: int, values: dict[str, Any]) -> Task:
    paper = name == "rapoa-paper"
    settings = {key: value for key, value in values.items() if key not in (RACE_ONLY if paper else PAPER_ONLY)}
    settings |= {"optimizer": name.removesuffix("-paper"), "protocol": "paper" if paper else "race", "seed": seed}
    if paper:  # it would otherwise be given more seeds than the others
        settings["train_seeds"] = list(Config.checked(_task("rapoa", seed, values).settings).training_seeds)
    return Task(f"{name}-{seed}", settings, {"rapoa.condition": name})


def _check_budget(config: Config) -> None:
    """The rivals' own needs are checked with each job."""
    least = 2 * (config.bag_size + config.pool_size) if config.protocol == "paper" else 8
    if config.optimizer == "rapoa" and config.limits[1] < least:
        name = "rapoa-paper" if config.protocol == "paper" else "rapoa"
        raise BadInput(
            f"{name} needs {least} episodes or more to accept an edit, and has {config.limits[1]}. "
            "Raise --max-episodes, or leave it out of --optimizers."
        )


def _scores(evaluations: Sequence[dict[str, Any]]) -> dict[str, Any]:
    estimate = over_runs([seed_scores(each) for each in evaluations])
    success = fmean(each["success_rate"] for each in evaluations)
    return {"success_rate": success, "mean_return": estimate.mean, "low": estimate.low, "high": estimate.high}


def _result(name: str, runs: dict[int, Outcome]) -> dict[str, Any]:
    gains = [
        [after - before for before, after in zip(seed_scores(run["before"]), seed_scores(run["after"]), strict=True)]
        for run in runs.values()
    ]
    return {
        "optimizer": name,
        "episodes_played": max(run["search"]["episodes"] for run in runs.values()),
        "tokens": fmean(run["search"]["tokens"] for run in runs.values()),
        **_scores([run["after"] for run in runs.values()]),
        "gain": over_runs(gains)._asdict(),
        "runs": [
            {
                "seed": seed,
                "episodes_played": run["search"]["episodes"],
                "mean_return": run["after"]["mean_return"],
                "program": run["program"],
            }
            for seed, run in runs.items()
        ],
    }
