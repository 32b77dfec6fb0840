"""How evaluations and their cost are reported, for people and as JSON."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from rich.table import Table

from ..envs import random_return, solver_return
from ..optimizers import Evaluation
from ..programs import Usage
from .job import Job
from .terminal import table

Figures = dict[str, float]


def as_data(evaluation: Evaluation) -> dict[str, Any]:
    episodes = [
        {
            "seed": rollout.trajectory.seed,
            "inference_seed": inference_seed,
            "return": rollout.score,
            "steps": len(rollout.trajectory.steps),
            "parse_failures": sum(step.parse_failed for step in rollout.trajectory.steps),
        }
        for inference_seed, rollouts in evaluation.passes.items()
        for rollout in rollouts
        if rollout.trajectory
    ]
    return evaluation.figures | {"episodes": episodes} | usage_data(evaluation.usage)


def seed_scores(evaluation: Mapping[str, Any]) -> list[float]:
    """The mean return on each seed, from what `as_data` gave."""
    returns = defaultdict(list)
    for episode in evaluation["episodes"]:
        returns[episode["seed"]].append(episode["return"])
    return list(map(fmean, returns.values()))


def with_interval(mean: float, low: float | None, high: float | None, sign: str = "") -> str:
    return f"{mean:{sign}.3f}" + ("" if low is None else f" ({low:{sign}.3f} to {high:{sign}.3f})")


def usage_data(usage: Usage) -> dict[str, Any]:
    return {"usage": usage.model_dump(), "roles": {role: part.model_dump() for role, part in usage.roles.items()}}


def references(job: Job) -> dict[str, Figures]:
    """The floor and the ceiling, on the job's test seeds and under its step limit."""
    figures = {}
    for name, play in (("random", random_return), ("solver", solver_return)):
        returns = [play(job.config.env, seed, job.agent.max_steps) for seed in job.config.test_seeds]
        figures[name] = {"success_rate": fmean(each > 0 for each in returns), "mean_return": fmean(returns)}
    return figures


def score_table(job: Job, rows: Mapping[str, Mapping[str, Any]]) -> Table:
    names = {"random": "random play", "solver": "solver bot"}
    return table(
        [f"{len(job.config.test_seeds)} fresh seeds", "success", "mean return"],
        [
            [names.get(name, name), f"{row['success_rate']:.0%}", f"{row['mean_return']:.3f}"]
            for name, row in rows.items()
        ],
    )


def cost(usage: Usage, *evaluations: Evaluation) -> str:
    text = (
        f"{usage.calls:,} model calls and {usage.reused:,} reused; "
        f"{usage.prompt_tokens:,} prompt and {usage.completion_tokens:,} completion tokens."
    )
    for role, part in sorted(usage.roles.items()):
        if part.empty or part.cut:
            text += f"\nOf the {role}'s {part.calls:,} replies, {part.empty:,} were empty and {part.cut:,} cut off."
    if usage.cut > usage.calls / 20:
        text += "\nLonger replies are allowed by, for example, --set 'sampling={max_tokens: 4096}'."
    steps = [step for each in evaluations for r in each.rollouts if r.trajectory for step in r.trajectory.steps]
    if failed := sum(step.parse_failed for step in steps):
        text += f"\nOn the fresh seeds, {failed / len(steps):.1%} of the steps had a reply that could not be used."
    return text
