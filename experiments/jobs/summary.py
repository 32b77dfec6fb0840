"""How evaluations and their cost are reported, for people and as JSON."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from rich.table import Table

from ...envs.reference import random_play, solver_play
from ...optimizers import Evaluation
from ...programs import Usage
from ...programs.runtime.failures import blaming
from ..display.scoring import calls, score_table
from .job import Job

Figures = dict[str, float]


def as_data(evaluation: Evaluation) -> dict[str, Any]:
    episodes = [
        {
            "seed": rollout.example.seed,
            "inference_seed": rollout.inference_seed,
            "return": rollout.score,
            "steps": len(steps := rollout.trajectory.steps if rollout.trajectory else ()),
            "parse_failures": sum(step.parse_failed for step in steps),
        }
        for rollout in evaluation.rollouts
    ]
    return evaluation.figures | {"episodes": episodes} | usage_data(evaluation.usage)


def seed_scores(evaluation: Mapping[str, Any]) -> list[float]:
    """The mean return on each seed, from what `as_data` gave."""
    returns = defaultdict(list)
    for episode in evaluation["episodes"]:
        returns[episode["seed"]].append(episode["return"])
    return list(map(fmean, returns.values()))


def usage_data(usage: Usage) -> dict[str, Any]:
    return {"usage": usage.model_dump(), "roles": {role: part.model_dump() for role, part in usage.roles.items()}}


def references(job: Job) -> dict[str, Figures | None]:
    """The floor and the ceiling, on the job's test seeds and under its step limit; None if the game has none."""
    figures: dict[str, Figures | None] = {}
    for name, play in (("random", random_play), ("solver", solver_play)):
        played = []
        for seed in job.config.test_seeds:
            with blaming(job.config.env, seed):
                if (reference := play(job.config.env, seed, getattr(job.agent, "max_steps", None))) is None:
                    break
            played.append(reference)
        progress = [each.progress for each in played if each.progress is not None]
        own = {"success_rate": [p.won for p in played], "mean_return": [p.score for p in played], "progress": progress}
        figures[name] = {figure: fmean(values) for figure, values in own.items() if values} or None
    return figures


def fresh_table(job: Job, rows: Mapping[str, Mapping[str, Any] | None]) -> Table:
    return score_table(f"{len(job.config.test_seeds)} fresh seeds", rows)


def cost(usage: Usage, *evaluations: Evaluation) -> str:
    text = calls(usage)
    for role, part in sorted(usage.roles.items()):
        if part.empty or part.cut:
            text += f"\nOf the {role}'s {part.calls:,} replies, {part.empty:,} were empty and {part.cut:,} cut off."
    if usage.cut > usage.calls / 20:
        text += "\nLonger replies are allowed by, for example, --set 'sampling={max_tokens: 4096}'."
    steps = [step for each in evaluations for r in each.rollouts if r.trajectory for step in r.trajectory.steps]
    if failed := sum(step.parse_failed for step in steps):
        text += f"\nOn the fresh seeds, {failed / len(steps):.1%} of the steps had a reply that could not be used."
    return text
