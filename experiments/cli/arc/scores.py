"""A program's accuracy and tokens on the test questions, with intervals."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from rich.table import Table
from scipy import stats

from ....metrics import Estimate, answer_correct, over_runs, shaped_reward
from ....optimizers import Evaluation, evaluate
from ...display.scoring import score_table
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


def accuracy_table(rows: Mapping[str, Mapping[str, Any]]) -> Table:
    def figures(data: Mapping[str, Any]) -> dict[str, Any]:
        commonest, tokens = list(data["workflows"].items())[:3], Estimate(**data["tokens"])
        return {
            "accuracy": Estimate(data["accuracy"], *data["accuracy_interval"]),
            "tokens": tokens._replace(low=tokens.low and max(tokens.low, 0)),
            "workflows": ", ".join(f"{name} {count / data['questions']:.0%}" for name, count in commonest),
        }

    title = f"{next(iter(rows.values()))['questions']} questions"
    return score_table(title, {name: figures(data) for name, data in rows.items()})
