"""Plays a fixed program on fresh seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import dspy

from ...metrics import context_figures
from ...programs import Usage
from ...programs.agents.agent import fitted
from ...programs.runtime.calls import is_deterministic
from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import prompts_of
from .events import Finished, Started, emit
from .rollout import Rollout
from .rollouts import Metric, Rollouts


@dataclass(frozen=True)
class Evaluation:
    passes: dict[int, list[Rollout]]  # for each inference seed, in the order of the examples
    usage: Usage

    @property
    def rollouts(self) -> list[Rollout]:
        return [rollout for rollouts in self.passes.values() for rollout in rollouts]

    @property
    def scores(self) -> list[float]:
        """The mean for each example. Passes over one example are not independent, so intervals use these."""
        return [fmean(rollout.score for rollout in same) for same in zip(*self.passes.values(), strict=True)]

    @property
    def figures(self) -> dict[str, float]:
        figures = {"success_rate": fmean(r.won for r in self.rollouts), "mean_return": fmean(self.scores)}
        progress = [r.trajectory.progress for r in self.rollouts if r.trajectory and r.trajectory.progress is not None]
        contexts = [found for r in self.rollouts if r.trajectory and (found := context_figures(r.trajectory))]
        figures |= {name: fmean(each[name] for each in contexts) for name in (contexts[0] if contexts else ())}
        return figures | ({"progress": fmean(progress)} if progress else {})


def evaluate(
    program: dspy.Module,
    examples: Sequence[dspy.Example],
    metric: Metric,
    *,
    inference_seeds: Sequence[int] = (2,),
    num_threads: int | None = None,
    label: str = "evaluation",
) -> Evaluation:
    """A server is asked at every step, since it may answer a repeat differently; the embedded model is not."""
    reuse = all(is_deterministic(predictor.lm or dspy.settings.lm) for predictor in program.predictors())
    program, passes, usage = fitted(program, examples), {}, Usage()
    for seed in inference_seeds:
        with Rollouts(
            program, metric, num_threads=num_threads or 32, inference_seed=seed, reuse=reuse, usage=usage
        ) as rollouts:
            prompts = prompts_of(rollouts.program)
            if not passes:
                about: dict[str, Any] = rollouts.describe(examples) | {"inference_seeds": list(inference_seeds)}
                key = digest(rollouts.key, about, prompts, [example.toDict() for example in examples], label)
                total = len(examples) * len(inference_seeds)
                emit(Started("evaluate", key, about, rollouts.program, prompts, total, label=label, usage=usage))
            passes[seed] = rollouts.play(prompts, examples)
    result = Evaluation(passes, usage)
    emit(Finished(result.rollouts[0].prompts, result.figures, usage))
    return result
