"""Plays a fixed program on fresh seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import dspy

from ...envs.base import progress_of
from ...envs.errors import BadInput
from ...metrics import context_figures
from ...programs import Usage
from ...programs.agents.agent import fitted
from ...programs.runtime.calls import is_deterministic
from ...programs.runtime.digest import digest
from ...programs.runtime.failures import catchable
from ...programs.runtime.instructions import prompts_of
from .events import Finished, Started, emit
from .failing import UNPARSED, Failures
from .rollout import Rollout
from .rollouts import Metric, Rollouts


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found."""

    passes: dict[int, list[Rollout]]  # for each inference seed, in the order of the examples
    usage: Usage
    failures: Failures = field(default_factory=Failures, repr=False)

    @property
    def rollouts(self) -> list[Rollout]:
        return [rollout for rollouts in self.passes.values() for rollout in rollouts]

    @property
    def scores(self) -> list[float]:
        """The mean for each example. Passes over one example are not independent, so intervals use these."""
        return [fmean(rollout.score for rollout in same) for same in zip(*self.passes.values(), strict=True)]

    @property
    def figures(self) -> dict[str, float]:
        """`success_rate` and `mean_return`, with `failure_rate`, `progress` and token figures where they apply."""
        figures = {"success_rate": fmean(r.won for r in self.rollouts), "mean_return": fmean(self.scores)}
        progress = progress_of([r.trajectory.progress if r.trajectory else None for r in self.rollouts])
        contexts = [found for r in self.rollouts if r.trajectory and (found := context_figures(r.trajectory))]
        figures |= {name: fmean(each[name] for each in contexts) for name in (contexts[0] if contexts else ())}
        if failed := sum(r.failed for r in self.rollouts):
            figures["failure_rate"] = failed / len(self.rollouts)
        return figures | ({"progress": fmean(progress)} if progress else {})


def level(*evaluations: Evaluation) -> None:
    """Before they are compared: a failed call, and full marks, then mean the same in all of them."""
    lowest, highest = min(e.failures.lowest for e in evaluations), max(e.failures.highest for e in evaluations)
    for evaluation in evaluations:
        evaluation.failures.widen(lowest, highest)
        for rollout in evaluation.rollouts:
            rollout.full_marks = highest


@catchable()
def evaluate(
    program: dspy.Module,
    examples: Sequence[dspy.Example],
    metric: Metric,
    *,
    inference_seeds: Sequence[int] = (2,),
    num_threads: int | None = None,
    label: str = "evaluation",
    max_errors: int = 10,
    failure_score: float | None = None,
) -> Evaluation:
    """Score a program on each example, once for each inference seed. `label` names the evaluation in MLflow.

    A server is asked at every step, since it may answer a repeat differently; the embedded model is not.
    """
    if not examples:
        raise BadInput("There is no example to evaluate on.")
    failures = Failures(max_errors, failure_score)
    reuse = all(is_deterministic(predictor.lm or dspy.settings.lm) for predictor in program.predictors())
    program, passes, usage = fitted(program, examples), {}, Usage()
    for seed in inference_seeds:
        with Rollouts(
            program,
            metric,
            num_threads=num_threads or 32,
            inference_seed=seed,
            reuse=reuse,
            usage=usage,
            failures=failures,
        ) as rollouts:
            prompts = prompts_of(rollouts.program)
            if not passes:
                about: dict[str, Any] = rollouts.describe(examples) | {"inference_seeds": list(inference_seeds)}
                key = digest(rollouts.key, about, prompts, [example.toDict() for example in examples], label)
                total = len(examples) * len(inference_seeds)
                emit(Started("evaluate", key, about, rollouts.program, prompts, total, label=label, usage=usage))
            passes[seed] = rollouts.play(prompts, examples)
            if all(rollout.failed for rollout in passes[seed]):
                _refuse_if_meaningless(rollouts, passes[seed], failure_score)
    level(result := Evaluation(passes, usage, failures))
    emit(Finished(result.rollouts[0].prompts, result.figures, usage))
    return result


def _refuse_if_meaningless(rollouts: Rollouts, failed: list[Rollout], failure_score: float | None) -> None:
    """With no answer to be below, failures score 0. That is no result if 0 is what the gold answer would get."""
    if all(rollout.error != UNPARSED for rollout in failed):
        raise rollouts.failures.too_many("all of them")
    example = failed[0].example
    if failure_score is None and rollouts.failures.lowest == 0 and example.labels():
        gold = rollouts.rescored(replace(failed[0], prediction=dspy.Prediction(**example.labels())), example)
        if not gold.failed and gold.score <= 0:
            raise BadInput("No reply could be parsed, and 0 is this metric's best score. Set failure_score below it.")
