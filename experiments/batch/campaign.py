"""`rapoa campaign`: conditions x tasks x run seeds, each followed by its fresh evaluation."""

import itertools
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...envs.errors import BadInput
from ..config.settings import CAMPAIGN_KEYS, Config, conditions_of, parse_names, run_seeds
from ..config.sources import load_layers, settings_of, shipped
from ..display.terminal import Result, plain, table
from .running import MAX_JOBS, Batch, Task


def run(flags: dict[str, Any]) -> Result:
    dry_run, gif = flags.pop("dry_run"), flags.pop("gif")
    batch_flags = {name: flags.pop(name, None) for name in ("ray", "jobs")}
    if "config" not in flags:
        raise BadInput(f"Name a campaign: a YAML file, or one of {', '.join(shipped())}.")
    base, flagged = load_layers(flags)
    if "seed" in flagged:
        base.pop("run_seeds", None)
    plan = {key: layer.pop(key) for layer in (base, flagged) for key in (*CAMPAIGN_KEYS, "seed", "out") if key in layer}
    batch = Batch("campaign", batch_flags, plan.get("out") or f"runs/{Path(flags['config']).stem}")
    envs = parse_names(flagged.pop("env", None) or plan.get("tasks") or base.get("env", Config().env))
    envs, seeds = list(dict.fromkeys(envs)), run_seeds(plan, default="0")
    conditions = conditions_of(plan.get("conditions")) or {"default": {}}
    if len(envs) * len(seeds) * len(conditions) > MAX_JOBS:
        raise BadInput(f"A campaign may have at most {MAX_JOBS:,} jobs.")

    tasks = [
        Task(
            f"{name}-{env}-{seed}",
            base | settings | flagged | {"env": env, "seed": seed},
            {"rapoa.condition": name},
            gif=gif,
        )
        for seed, env, (name, settings) in itertools.product(seeds, envs, conditions.items())
    ]
    jobs = batch.check(tasks)
    transfers = _transfers(
        [task for task, job in zip(tasks, jobs, strict=True) if job.command == "optimize"], envs, plan
    )
    # Until its program exists, a transfer is checked with the starting agent.
    stand_ins = [Task(f"check-{task.name}", task.settings | {"program": None}) for _, task in transfers]
    jobs += batch.check(stand_ins)
    if dry_run:
        return batch.estimate(jobs)

    with batch.running(jobs, len(jobs)):
        outcomes = batch.run(tasks)
        later = [task for source, task in transfers if source not in batch.failures]
        results = [
            _result(task, outcome)
            for task, outcome in zip([*tasks, *later], [*outcomes, *batch.run(later)], strict=True)
            if "error" not in outcome
        ]
        batch.summarize({}, results)

    rates = defaultdict(list)
    for each in results:
        rates[each["condition"], each["env"], each["transfer_of"]].append(each["success_rate"])
    rows: list[list[object]] = [
        [name, *(f"{fmean(found):.0%}" if (found := rates[name, env, None]) else "" for env in envs)]
        for name in conditions
    ]
    headings = ["success on fresh seeds", *(env.rpartition("/")[2] for env in envs)]
    return batch.result({"results": results}, [plain(""), table(headings, rows)])


def _transfers(sources: list[Task], envs: list[str], plan: dict[str, Any]) -> list[tuple[str, Task]]:
    """Each result on the other tasks, and under the other models, with the name of the job that it needs."""
    try:
        across_tasks = TypeAdapter(bool).validate_python(plan.get("transfer", False))
        models = TypeAdapter(list[dict[str, Any] | str]).validate_python(plan.get("transfer_models", []))
    except ValidationError:
        raise BadInput("transfer is true or false, and transfer_models is a list of ids or of settings.") from None
    changes: list[tuple[str, dict[str, Any]]] = [(env, {"env": env}) for env in envs if across_tasks]
    for index, model in enumerate(models, 1):
        settings = {"model": model} if isinstance(model, str) else {"model": None} | settings_of(model)
        changes.append((f"model-{index}", settings | {"roles": {}}))
    return [
        (
            source.name,
            Task(
                f"{source.name}-on-{name}",
                source.settings | change | {"optimizer": "none", "program": str(source.out / "program.json")},
                source.tags | {"rapoa.source": source.name},
            ),
        )
        for source in sources
        for name, change in changes
        if name != source.settings["env"]
    ]


def _result(task: Task, outcome: dict[str, Any]) -> dict[str, Any]:
    final = outcome.get("after", outcome)
    return {
        "job": task.name,
        "condition": task.tags["rapoa.condition"],
        "env": task.settings["env"],
        "seed": task.settings["seed"],
        "transfer_of": task.tags.get("rapoa.source"),
        "success_rate": final["success_rate"],
        "mean_return": final["mean_return"],
        "accepted": outcome.get("accepted", 0),
        "program": outcome.get("program"),
    }
