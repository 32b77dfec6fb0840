"""ARC: learns a policy that configures a `Workflow` for each question."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, Unpack

import dspy

from ...envs.errors import BadInput
from ...programs.runtime import encoders
from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import prompts_of
from ...programs.workflows import Configuration, Workflow
from ...programs.workflows.program import configured, policy_type, question_key
from ..core.base import Optimizer, run_key
from ..core.caps import Reserve
from ..core.events import Best, CycleBegan, emit
from ..core.rollout import Rollout
from ..core.rollouts import Metric, Rollouts
from ..core.settings import own_fields
from .atoms import generated_atoms, listed_atoms
from .ending import UNFINISHED, Examples, confirmed, kept_back, parted
from .settings import ArcOptions, ArcSettings


class Learner(Protocol):
    def plan(self, examples: Iterator[dspy.Example], size: int) -> list[tuple[dspy.Example, Configuration]]: ...
    def learn(self, played: Sequence[Rollout]) -> float: ...
    def finish(self) -> Any: ...


class ARC(Optimizer[ArcSettings]):
    """Compiles a `Workflow` into one with a policy, or trains its policy further. The metric scores from 0 to 1.

    Afterwards `curve` holds each batch's mean reward, and `policy` the trained one, whether or not it was confirmed.
    """

    def __init__(self, metric: Metric, *, atom_lm: dspy.BaseLM | None = None, **settings: Unpack[ArcOptions]) -> None:
        super().__init__(metric, ArcSettings.checked(settings))
        self.lm, self._atoms = atom_lm, listed_atoms(self.settings.atoms)
        self.curve: list[float] = []
        self.policy: Any = None

    def compile(self, student: Workflow, *, trainset: Examples, valset: Examples | None = None) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        """The policy is confirmed on `valset`, or else on a quarter of `trainset`. If it fails, the start returns."""
        settings, budget = self.settings, int(self.settings.limits[1])
        train, held = parted(student, trainset, valset, settings.seed)
        if student.policy and "embedder" in settings.model_fields_set and student.policy.embedder != settings.embedder:
            raise BadInput(f"The policy is from another embedder: {student.policy.embedder}, not {settings.embedder}.")
        policy_type()
        student.tools.check()
        encoders.embedder(student.policy.embedder if student.policy else settings.embedder)

        rollouts = Rollouts.under(settings, student, self.metric, train, settings.batch_size)
        about = rollouts.describe(train) | settings.model_dump(include=own_fields(ArcSettings) | {"seed", "reuse"})
        about |= {"optimizer": "arc", "max_episodes": budget}
        key = run_key(rollouts, about, train[0], digest(self._atoms))
        found, result, learner, self.curve = student.deepcopy(), UNFINISHED, None, []
        with self._searching(rollouts, about, key, [self.lm]):
            learner = self._learner(rollouts, student, found, train)
            self.policy.seen = sorted({*self.policy.seen, *(question_key(e.question) for e in (*trainset, *held))})
            self._train(learner, rollouts, train, kept_back(budget, held))
            self._offer(learner, found)
            learner = None
            result = confirmed(rollouts, student, found, held, settings)
        if learner:  # a cap ended the training
            self._offer(learner, found)
        return self._conclude(rollouts, found if result.improved else student.deepcopy(), result)

    def _learner(self, rollouts: Rollouts, start: Workflow, found: Workflow, train: Examples) -> Learner:
        from .gradients import PolicyGradient  # these import PyTorch
        from .networks import new_policy
        from .thompson import Thompson

        settings, questions = self.settings, [example.question for example in train]
        if found.policy is None:
            generated = settings.atoms == "generated"
            atoms = generated_atoms(rollouts, train, self.lm, settings.seed) if generated else self._atoms
            atoms = [[*dict.fromkeys([*a, *b])] for a, b in zip(atoms, start.configuration.atoms, strict=True)]
            found.policy = new_policy(settings, atoms, questions)
        self.policy = found.policy
        if settings.algorithm == "thompson":
            return Thompson(found.policy, settings, start, questions)
        return PolicyGradient(found.policy, settings, start.tools.bits)

    def _offer(self, learner: Learner, found: Workflow) -> None:
        """The trained policy is the folder's candidate, whatever comes of its confirmation."""
        if self.curve:
            found.policy = learner.finish()
            emit(Best(prompts_of(found), self.curve[-1], found.deepcopy()))

    def _train(self, learner: Learner, rollouts: Rollouts, train: Examples, kept: int) -> None:
        rng, prompts = random.Random(self.settings.seed), prompts_of(rollouts.program)
        reserve = Reserve(rollouts, self._key)
        # Every example comes once before any comes again.
        examples = itertools.chain(train, (each for _ in itertools.count() for each in rng.sample(train, len(train))))
        while (size := int(min(self.settings.batch_size, rollouts.left - kept))) > 0:
            if reserve.reached(kept + size) or not (plan := learner.plan(examples, size)):
                break
            emit(CycleBegan(len(self.curve) + 1))
            # With its number, an episode that repeats another still gets votes of its own.
            played = rollouts.play(prompts, (configured(*each, episode=rollouts.played) for each in plan))
            self.curve.append(learner.learn(played))
            emit(Best(prompts, self.curve[-1]))
