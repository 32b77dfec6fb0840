"""`rapoa campaign`: conditions x tasks x run seeds, each followed by its fresh evaluation."""

import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from ...envs.errors import BadInput
from ..config.campaigns import Changes, conditions_of, tasks_of, transfers_of
from ..config.settings import run_seeds
from ..config.sources import Layers, load_layers, merged, shipped
from ..display.terminal import Output, plain, table
from ..jobs.owners import method_of, own_part
from ..tasks import Needs
from ..tasks.game import ENV
from .running import MAX_JOBS, Batch, Order, Outcome


def run(flags: dict[str, Any]) -> Output:
    dry_run, gif = flags.pop("dry_run"), flags.pop("gif")
    where = {name: flags.pop(name, None) for name in ("ray", "jobs")}
    if "config" not in flags:
        raise BadInput(f"Name a campaign: a YAML file, or one of {', '.join(shipped())}.")
    layers = load_layers(flags)
    values = layers.values
    batch = Batch("campaign", values.pop("out", None) or f"runs/{Path(flags['config']).stem}", **where)
    tasks, conditions, seeds = tasks_of(layers), conditions_of(layers), run_seeds(values | layers.plan, default="0")
    if len(tasks) * len(seeds) * len(conditions) > MAX_JOBS:
        raise BadInput(f"A campaign may have at most {MAX_JOBS:,} jobs.")

    # If any condition trains, all are tested on the examples that it leaves.
    needs = Needs(any(method_of(layers.base | own | layers.flagged).searches for own in conditions.values()))
    orders, transfers = [], []
    for seed, task, (condition, own) in itertools.product(seeds, tasks, conditions.items()):
        common = merged(layers.base, own, layers.flagged, {"seed": seed})
        settings = own_part(common | task, {*own, *task})
        order = Order(f"{condition}-{_name(settings)}-{seed}", settings, {"rapoa.condition": condition}, needs, gif)
        order.folder = str(batch.folder)
        orders.append(order)
        transfers += _transfers(order, common, task, layers) if method_of(settings).searches else []
    jobs = batch.check(orders, {name: values[name] for name in layers.insisted & values.keys()})
    # Until its program exists, a transfer is checked with the starting one.
    jobs += batch.check(
        [replace(each, name=f"check-{each.name}", settings=each.settings | {"program": None}) for each in transfers]
    )
    if dry_run:
        return batch.estimate(jobs)

    with batch.running(jobs, len(jobs)):
        outcomes = batch.run(orders)
        later = [order for order in transfers if order.tags["rapoa.source"] not in batch.failures]
        results = [
            _result(order, outcome)
            for order, outcome in zip([*orders, *later], [*outcomes, *batch.run(later)], strict=True)
            if "error" not in outcome
        ]
        batch.summarize(None, results)

    rates, names = defaultdict(list), dict.fromkeys(_name(order.settings) for order in orders)
    for each in results:
        rates[each["condition"], each["env"], each["transfer_of"]].append(each["success_rate"])
    rows: list[list[object]] = [
        [condition, *(f"{fmean(found):.0%}" if (found := rates[condition, name, None]) else "" for name in names)]
        for condition in conditions
    ]
    headings = [f"success on fresh {jobs[0].task.unit}", *(name.rpartition("/")[2] for name in names)]
    return batch.output({"results": results}, [plain(""), table(headings, rows)])


def _name(settings: dict[str, Any]) -> str:
    return str(settings.get("dataset") or settings.get("env") or ENV)


def _transfers(source: Order, common: dict[str, Any], task: Changes, layers: Layers) -> list[Order]:
    """Its result on the other tasks, and under the other models."""
    across_tasks, models = transfers_of(layers)
    changes = {_name(common | other): other for other in (tasks_of(layers) if across_tasks else ()) if other != task}
    changes |= {f"model-{number}": task | model for number, model in enumerate(models, 1)}
    evaluating = {"optimizer": "none", "program": str(source.out / "program.json")}
    tags = source.tags | {"rapoa.source": source.name}
    return [
        Order(f"{source.name}-on-{name}", own_part(common | change | evaluating), tags, source.needs)
        for name, change in changes.items()
    ]


def _result(order: Order, outcome: Outcome) -> dict[str, Any]:
    final = outcome.get("after", outcome)
    return {
        "job": order.name,
        "condition": order.tags["rapoa.condition"],
        "env": _name(order.settings),
        "seed": order.settings["seed"],
        "transfer_of": order.tags.get("rapoa.source"),
        "success_rate": final["success_rate"],
        "mean_return": final["mean_return"],
        "improved": outcome.get("improved", False),
        "accepted": outcome.get("accepted", 0),
        "program": outcome.get("program"),
    }
