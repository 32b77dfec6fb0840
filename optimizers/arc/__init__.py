"""ARC: learns which workflow, tools, budgets and atoms each question deserves."""

import math
import random
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import dspy

from ...envs.errors import BadInput
from ...metrics import shaped_reward
from ...programs import BudgetSpent
from ...programs.runtime import encoders
from ...programs.runtime.instructions import prompts_of
from ...programs.workflows import Workflow
from ...programs.workflows.program import configured, policy_type
from ..core.base import Optimizer, run_key
from ..core.events import Best, CycleBegan, emit
from ..core.result import UNMEASURED, Result
from ..core.rollouts import Metric, Rollouts
from ..core.settings import own_fields
from .atoms import built_in_atoms, generated_atoms
from .settings import ArcSettings


class ARC(Optimizer[ArcSettings]):
    """Compiles a `Workflow` into one with a policy, or trains its policy further. The metric scores from 0 to 1.

    `settings` are the fields of `ArcSettings`. Afterwards `curve` holds each batch's mean reward.
    """

    def __init__(self, metric: Metric, *, atom_lm: dspy.BaseLM | None = None, **settings: Any) -> None:
        super().__init__(metric, ArcSettings.checked(settings))
        self.lm = atom_lm
        self.curve: list[float] = []
        self.policy: Any = None  # as far as it is trained

    def compile(self, student: Workflow, *, trainset: list[dspy.Example]) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        settings, budget = self.settings, int(self.settings.limits[1])
        if not isinstance(student, Workflow) or not trainset:
            raise BadInput("ARC compiles a rapoa.programs.Workflow, and needs training examples.")
        if student.policy and "embedder" in settings.model_fields_set and student.policy.embedder != settings.embedder:
            raise BadInput(f"The policy is from another embedder: {student.policy.embedder}, not {settings.embedder}.")
        policy_type()
        student.tools.check()
        from .learning import Learner

        rollouts = Rollouts.under(settings, student, self.metric, trainset, settings.batch_size)
        compiled, start, self.curve, learner = student.deepcopy(), prompts_of(student), [], None
        about = rollouts.describe(trainset) | settings.model_dump(include=own_fields(ArcSettings) | {"seed", "reuse"})
        about |= {"optimizer": "arc", "max_episodes": budget}
        questions = [example.question for example in trainset]
        encoders.embedder(compiled.policy.embedder if compiled.policy else settings.embedder)
        with self._searching(rollouts, about, run_key(rollouts, about, trainset[0]), [self.lm]):
            atoms = [] if compiled.policy else self._atoms(rollouts, trainset)
            learner = Learner(compiled.policy, settings, atoms, questions, student.tools.bits)
            self.policy = learner.policy
            for number, batch in enumerate(self._batches(trainset, budget)):
                self._learn(number, batch, learner, rollouts, start)
        if learner is None:
            raise BudgetSpent("A cap was reached while the atoms were written, before there was a policy.")
        compiled.policy = learner.finish()
        return self._conclude(
            rollouts, compiled, Result(True, "The search chose it, and it was not confirmed.", gain=UNMEASURED)
        )

    def _atoms(self, rollouts: Rollouts, trainset: Sequence[dspy.Example]) -> list[list[str]]:
        if self.settings.atoms == "generated":
            return generated_atoms(rollouts, trainset, self.lm, self.settings.seed)
        return [each * (self.settings.atoms == "built-in") for each in built_in_atoms()]

    def _batches(self, trainset: Sequence[dspy.Example], budget: int) -> Iterator[list[dspy.Example]]:
        """Every example comes once before any comes again."""
        rng, size = random.Random(self.settings.seed), self.settings.batch_size
        order = [each for _ in range(math.ceil(budget / len(trainset))) for each in rng.sample(trainset, len(trainset))]
        return (order[at : min(at + size, budget)] for at in range(0, budget, size))

    def _learn(
        self, number: int, batch: list[dspy.Example], learner: Any, rollouts: Rollouts, prompts: dict[str, str]
    ) -> None:
        emit(CycleBegan(number + 1))
        draws = [learner.draw(example.question) for example in batch]
        # With its number, an episode that repeats another still gets votes of its own.
        examples = (
            configured(example, draw[0], episode=rollouts.played) for example, draw in zip(batch, draws, strict=True)
        )
        played = rollouts.play(prompts, examples)
        rewards = [
            shaped_reward(
                rollout.score, rollout.prediction, draw[0].atoms, self.settings.tool_bonus, self.settings.reward_scale
            )
            for rollout, draw in zip(played, draws, strict=True)
        ]
        learner.update(draws, rewards, [rollout.score >= 1 for rollout in played])
        self.curve.append(fmean(rewards))
        emit(Best(prompts, self.curve[-1]))
