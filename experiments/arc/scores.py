"""A program's accuracy and tokens on the test questions, with intervals."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from rich.table import Table
from scipy import stats

from ...metrics import answer_correct, over_runs, shaped_reward
from ...optimizers import Evaluation, evaluate
from ..terminal import table
from .job import ArcJob


def on_test(program: Any, job: ArcJob, label: str) -> Evaluation:
    return evaluate(program, job.testset, answer_correct, num_threads=job.config.num_threads, label=label)


def as_data(evaluation: Evaluation) -> dict[str, Any]:
    played: list[Any] = evaluation.rollouts
    right = sum(each.won for each in played)
    interval = stats.binomtest(right, len(played)).proportion_ci(method="wilson")
    return {
        "accuracy": right / len(played),
        "accuracy_interval": [float(interval.low), float(interval.high)],
        "questions": len(played),
        "tokens": over_runs([[each.prediction.tokens for each in played]])._asdict(),
        "reward": fmean(shaped_reward(each.score, each.prediction) for each in played),
        "workflows": dict(Counter(each.prediction.workflow for each in played).most_common()),
        "usage": evaluation.usage.model_dump(),
    }


def score_table(rows: Mapping[str, Mapping[str, Any]]) -> Table:
    def cells(data: Mapping[str, Any]) -> list[object]:
        (low, high), tokens = data["accuracy_interval"], data["tokens"]
        spread = "" if tokens["low"] is None else f" ({max(tokens['low'], 0):,.0f}-{tokens['high']:,.0f})"
        mix = ", ".join(
            f"{name} {count / data['questions']:.0%}" for name, count in list(data["workflows"].items())[:3]
        )
        return [f"{data['accuracy']:.1%} ({low:.0%}-{high:.0%})", f"{tokens['mean']:,.0f}{spread}", mix]

    headings = [f"{next(iter(rows.values()))['questions']} questions", "accuracy (95%)", "tokens (95%)", "workflows"]
    return table(headings, [[name, *cells(data)] for name, data in rows.items()], (0, 3))
