"""DSPy's own optimizers, made fit for episodes and sized to a budget of them."""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError, ContextWindowExceededError

from ...envs.errors import BadInput
from ...programs import BudgetSpent
from ..core.asking import evidence_chars, rules_of
from ..core.base import Optimizer, run_key
from ..core.candidates import adopted
from ..core.events import Noted, emit
from ..core.result import UNMEASURED, Result
from ..core.rollouts import Metric, Rollouts
from ..core.settings import Asking
from ..core.transcripts import write_episode
from .arena import Arena, ForgivingAdapter, OutOfEpisodes

DEMOS = 4  # for each predictor, which is DSPy's default
SUCCESS = 1e-9  # the least score that makes an episode a demonstration
FREE_REPEATS = 4  # times the budget that GEPA may ask for, since repeats are not charged


@dataclass(frozen=True)
class Contest:
    """What a rival is given."""

    arena: Arena
    student: Any
    trainset: list[dspy.Example]
    valset: list[dspy.Example]
    budget: int
    lm: Any  # for its own questions
    settings: Asking
    threads: int

    @property
    def is_agent(self) -> bool:
        return "env" in self.trainset[0].inputs()

    def score(self, gold: Any, pred: Any, trace: Any = None) -> float:
        return self.arena.rollout(pred).score

    def feedback(self, *judged: Any, **_: Any) -> Any:
        """The whole episode, where a rival would otherwise see a step of it."""
        rollout = self.arena.rollout(judged[1])
        text = write_episode(rollout, "Episode", evidence_chars(self.settings, self.lm), fold=True)
        return dspy.Prediction(score=rollout.score, feedback=text)


def _gepa(c: Contest) -> dspy.Module:
    from dspy.teleprompt.gepa import InstructionProposer

    rules = rules_of(c.trainset[0].env) if c.is_agent else None
    proposer = InstructionProposer(
        additional_instructions=rules and f"The world's rules: {rules}", adapter=ForgivingAdapter()
    )
    return dspy.GEPA(
        c.feedback,
        max_metric_calls=FREE_REPEATS * c.budget,
        reflection_lm=c.lm,
        instruction_proposer=proposer,
        skip_perfect_score=not c.is_agent,  # a return has no known ceiling
        failure_score=c.settings.failure_score,
        num_threads=c.threads,
        seed=c.settings.seed,
    ).compile(c.student, trainset=c.trainset, valset=c.valset)


def _mipro(c: Contest) -> dspy.Module:
    trials = c.budget // len(c.valset)
    return dspy.MIPROv2(
        c.score,
        prompt_model=c.lm,
        max_bootstrapped_demos=DEMOS,
        max_labeled_demos=0,
        auto=None,
        num_candidates=min(12, max(3, trials // 2)),
        num_threads=c.threads,
        seed=c.settings.seed,
        metric_threshold=SUCCESS,
    ).compile(
        c.student,
        trainset=c.trainset[: max(2, c.budget // 4)],  # so that bootstrapping leaves most episodes to the trials
        valset=c.valset,
        num_trials=2 * trials,  # it often draws a program that it has played
        minibatch=False,
        # An agent's data are seeds and its code is the episode loop. Neither says anything of the task.
        data_aware_proposer=not c.is_agent,
        program_aware_proposer=not c.is_agent,
    )


def _simba(c: Contest) -> dspy.Module:
    """SIMBA ends by playing its whole training set, so it gets a small one, and goes on with another while it can."""
    candidates = min(6, max(2, c.budget // 150))
    batch = min(32, max(2, c.budget // (12 * candidates + 12)), len(c.trainset))
    program, supply = c.student, itertools.cycle(c.trainset)
    for turn in range(c.budget):
        # A step costs at most 2 x candidates + 1 batches. Then the start and each step's winner play every example.
        fitting = [n for n in (1, 2, 3) if n * batch * (2 * candidates + 1 + n + 1) <= c.arena.rollouts.left]
        if not fitting:
            break
        played, steps = c.arena.rollouts.played, min(fitting[-1], len(c.trainset) // batch)
        program = dspy.SIMBA(
            metric=c.feedback,
            bsize=batch,
            num_candidates=candidates,
            max_steps=steps,
            prompt_model=c.lm,
            num_threads=c.threads,
        ).compile(program, trainset=list(itertools.islice(supply, steps * batch)), seed=c.settings.seed + turn)
        vars(program).pop("candidate_programs")  # they would count as its parts
        c.arena.keep(program)
        if c.arena.rollouts.played == played:
            break
    return program


def _copro(c: Contest) -> dspy.Module:
    each = c.budget // len(c.valset) // len(c.student.predictors())  # programs that a predictor can have played
    depth = 1 + (each >= 6) + (each >= 15)
    optimizer = dspy.COPRO(c.lm, c.score, breadth=max(2, math.ceil(each / depth)), depth=depth)
    return optimizer.compile(c.student, trainset=c.valset, eval_kwargs={"num_threads": c.threads})


def _bootstrap(c: Contest) -> dspy.Module:
    optimizer = dspy.BootstrapFewShot(c.score, SUCCESS, max_bootstrapped_demos=DEMOS, max_labeled_demos=0)
    return optimizer.compile(c.student, trainset=c.trainset[: c.budget])


# Each rival, with the fewest episodes in which it can try a change.
RIVALS: dict[str, tuple[Callable[[Contest], dspy.Module], int]] = {
    "gepa": (_gepa, 12),
    "mipro": (_mipro, 9),
    "simba": (_simba, 16),
    "copro": (_copro, 6),
    "bootstrap": (_bootstrap, 1),
}


class Rival(Optimizer[Asking]):
    """`Rival("gepa", metric, max_episodes=200)` is DSPy's optimizer under RAPOA's budget, journal and tracking.

    `settings` are the fields of `Asking`.
    """

    def __init__(self, name: str, metric: Metric, *, proposer_lm: dspy.BaseLM | None = None, **settings: Any) -> None:
        super().__init__(metric, Asking.checked(settings))
        if name not in RIVALS:
            raise BadInput(f"Unknown optimizer {name!r}. Choose one of: {', '.join(RIVALS)}.")
        self.name, self.lm = name, proposer_lm
        self.budget = int(self.settings.limits[1])
        if self.budget < RIVALS[name][1]:
            raise BadInput(f"{name} needs {RIVALS[name][1]} episodes or more to try anything, and has {self.budget}.")

    def compile(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, student: dspy.Module, *, trainset: list[dspy.Example], valset: list[dspy.Example] | None = None
    ) -> Any:
        """The rival's own choice, or its best on the validation examples if the budget ends first.

        Without a `valset`, the last training examples are one: an eighth of the budget, from 3 to 35.
        """
        settings, lm = self.settings, self.lm or dspy.settings.lm
        if len(trainset) < 4 or lm is None:
            raise BadInput(f"{self.name} needs a configured model, and 4 training examples or more.")
        size = min(35, max(3, self.budget // 8))
        if not valset:
            size = min(size, len(trainset) // 2)
            trainset, valset = trainset[:-size], trainset[-size:]
        valset, threads = valset[:size], settings.num_threads or 32
        rollouts = Rollouts.under(settings, student, self.metric, trainset, threads)
        arena = Arena(rollouts, [*trainset, *valset], valset, settings.seed)
        self.lineage = arena.lineage
        defaults = {"temperature": 1.0, "max_tokens": settings.mutator_tokens}
        asked = lm.copy(**{name: value for name, value in defaults.items() if lm.kwargs.get(name) is None})
        contest = Contest(arena, arena.student(), trainset, valset, self.budget, asked, settings, threads)

        about = rollouts.describe(trainset, {"proposer": lm}) | {"optimizer": self.name}
        about |= settings.model_dump(include={"max_episodes", "seed", "inference_seed", "reuse", "evidence_chars"})
        key = run_key(rollouts, about, trainset[0], free=())
        with self._searching(rollouts, about, key, [lm]):
            arena.keep(self._search(contest, rollouts, key))
        return self._conclude(
            rollouts,
            adopted(student, arena.best),
            Result(True, "The search chose it, and it was not confirmed.", gain=UNMEASURED),
        )

    def _search(self, contest: Contest, rollouts: Rollouts, key: str) -> dspy.Module:
        own = {"lm": contest.lm, "adapter": ForgivingAdapter(), "callbacks": [*dspy.settings.callbacks, contest.arena]}
        try:
            with rollouts.within(rollouts.scope("rival", key), **own):
                return RIVALS[self.name][0](contest)
        except (OutOfEpisodes, BudgetSpent, CancelledError) as ending:
            reason = rollouts.failure or ending
            if not isinstance(reason, OutOfEpisodes | BudgetSpent):
                raise reason from None
            emit(Noted(f"{str(reason) or 'The episodes are spent.'} {self.name} returns its best program so far."))
        except (AdapterParseError, ContextWindowExceededError) as error:
            emit(Noted(f"{self.name} could not go on ({type(error).__name__}), and returns its best program so far."))
        return contest.arena.best
