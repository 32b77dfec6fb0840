"""DSPy's own optimizers, made fit for episodes and sized to a budget of them."""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any, Unpack

import dspy
from dspy.utils.exceptions import AdapterParseError, ContextWindowExceededError

from ...envs.errors import BadInput
from ...programs import Agent, Refused
from ...programs.runtime.failures import catchable
from ..core.asking import evidence_chars, rules_of
from ..core.base import Optimizer, run_key
from ..core.candidates import adopted, fingerprint
from ..core.events import Noted, emit
from ..core.result import UNMEASURED, Result
from ..core.rollout import Rollout
from ..core.rollouts import Metric, Rollouts
from ..core.settings import Asking, AskingOptions
from ..core.transcripts import write_episode
from .adapter import ForgivingAdapter
from .evaluator import Evaluator, SearchOver

DEMOS = 4  # for each predictor, which is DSPy's default
FREE_REPEATS = 4  # times the budget that GEPA may ask for, since repeats are not charged


@dataclass(frozen=True)
class Contest:
    """What a rival is given."""

    evaluator: Evaluator
    student: Any
    trainset: list[dspy.Example]
    valset: list[dspy.Example]
    budget: int
    lm: Any  # for its own questions
    settings: Asking
    threads: int

    @property
    def is_agent(self) -> bool:
        return isinstance(self.student, Agent)

    def score(self, gold: Any, pred: Any, trace: Any = None) -> float:
        return self.evaluator.score(self.evaluator.judged(gold, pred))

    def feedback(
        self,
        gold: Any,
        pred: Any,
        trace: Any = None,
        pred_name: str | None = None,
        pred_trace: Any = None,
        program_trace: Any = None,
    ) -> Any:
        """The whole episode, where a rival would otherwise see a step of it, with the feedback on that predictor."""
        rollout = self.evaluator.judged(gold, pred)
        shown = replace(rollout, advice=lambda name: rollout.advice(name) if name == pred_name else "")
        text = write_episode(shown, "Episode", evidence_chars(self.settings, self.lm), fold=True)
        return dspy.Prediction(score=self.evaluator.score(rollout), feedback=text)

    def bootstrapping(self, examples: list[dspy.Example]) -> Metric:
        """The score, or for a demonstration, whether it is among the best. DSPy would take any score but 0."""
        played: list[Rollout] = []
        while len(played) < len(examples) and (lacking := DEMOS - sum(each.won for each in played)) > 0:
            played += self.evaluator.play(self.student, examples[len(played) : len(played) + lacking])
        scores = sorted((each.score for each in played if not each.failed), reverse=True) or [math.inf]
        bar = 1 if scores[0] == 1 else scores[:DEMOS][-1]

        def metric(gold: Any, pred: Any, trace: Any = None) -> float:
            if trace is None:
                return self.score(gold, pred)
            rollout = self.evaluator.judged(gold, pred)
            return not rollout.failed and rollout.score >= bar and rollout.score > min(0, scores[-1])

        return metric


def _gepa(c: Contest) -> dspy.Module:
    from dspy.teleprompt.gepa import InstructionProposer

    rules = rules_of(c.trainset[0].env) if c.is_agent else None
    proposer = InstructionProposer(
        additional_instructions=rules and f"The world's rules: {rules}", adapter=ForgivingAdapter()
    )
    first = [each.score for each in c.evaluator.play(c.student, c.valset)]  # GEPA begins with these anyway
    return dspy.GEPA(
        c.feedback,
        max_metric_calls=FREE_REPEATS * c.budget,
        reflection_lm=c.lm,
        instruction_proposer=proposer,
        skip_perfect_score=not c.is_agent and max(first) <= 1,  # else 1 is no ceiling
        num_threads=c.threads,
        seed=c.settings.seed,
    ).compile(c.student, trainset=c.trainset, valset=c.valset)


def _mipro(c: Contest) -> dspy.Module:
    trials = c.budget // len(c.valset)
    trainset = c.trainset[: max(2, c.budget // 4)]  # so that bootstrapping leaves most episodes to the trials
    return dspy.MIPROv2(
        c.bootstrapping(trainset),
        prompt_model=c.lm,
        max_bootstrapped_demos=DEMOS,
        max_labeled_demos=0,
        auto=None,
        num_candidates=min(12, max(3, trials // 2)),
        num_threads=c.threads,
        seed=c.settings.seed,
    ).compile(
        c.student,
        trainset=trainset,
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
    c.evaluator.play(program, c.valset[:2])  # to learn how low scores go, and so what a failure scores
    for turn in range(c.budget):
        # A step costs at most 2 x candidates + 1 batches. Then the start and each step's winner play every example.
        fitting = [n for n in (1, 2, 3) if n * batch * (2 * candidates + 1 + n + 1) <= c.evaluator.rollouts.left]
        if not fitting:
            break
        played, steps = c.evaluator.rollouts.played, min(fitting[-1], len(c.trainset) // batch)
        program = dspy.SIMBA(
            metric=c.feedback,
            bsize=batch,
            num_candidates=candidates,
            max_steps=steps,
            prompt_model=c.lm,
            num_threads=c.threads,
        ).compile(program, trainset=list(itertools.islice(supply, steps * batch)), seed=c.settings.seed + turn)
        vars(program).pop("candidate_programs")  # they would count as its parts
        c.evaluator.keep(program)
        c.evaluator.collect()
        if c.evaluator.rollouts.played == played:
            break
    return program


def _copro(c: Contest) -> dspy.Module:
    each = c.budget // len(c.valset) // len(c.student.predictors())  # programs that a predictor can have played
    depth = 1 + (each >= 6) + (each >= 15)
    c.evaluator.play(c.student, c.valset)  # COPRO would play the start last, too late to tell what a failure scores
    c.evaluator.rate(c.student)
    optimizer = dspy.COPRO(c.lm, c.score, breadth=max(2, math.ceil(each / depth)), depth=depth)
    return optimizer.compile(c.student, trainset=c.valset, eval_kwargs={"num_threads": c.threads})


def _bootstrap(c: Contest) -> dspy.Module:
    trainset = c.trainset[: c.budget]
    optimizer = dspy.BootstrapFewShot(c.bootstrapping(trainset), max_bootstrapped_demos=DEMOS, max_labeled_demos=0)
    return optimizer.compile(c.student, trainset=trainset)


def _fewshot(c: Contest) -> dspy.Module:
    """DSPy gives every predictor every column. It keeps those that it has fields for, if an input and an output."""
    program = dspy.LabeledFewShot().compile(c.student, trainset=[*c.trainset, *c.valset])
    for predictor, own in zip(program.predictors(), c.student.predictors(), strict=True):
        inputs, outputs = predictor.signature.input_fields, predictor.signature.output_fields
        predictor.demos = [
            dspy.Example({name: value for name, value in demo.items() if name in inputs | outputs})
            for demo in predictor.demos
            if inputs.keys() & set(demo.keys()) and outputs.keys() & set(demo.labels().keys())
        ] or own.demos
    return program


# Each rival, with the fewest episodes in which it can try a change.
RIVALS: dict[str, tuple[Callable[[Contest], dspy.Module], int]] = {
    "gepa": (_gepa, 12),
    "mipro": (_mipro, 9),
    "simba": (_simba, 16),
    "copro": (_copro, 6),
    "bootstrap": (_bootstrap, 1),
    "fewshot": (_fewshot, 0),
}


class Rival(Optimizer[Asking]):
    """`Rival("gepa", metric, max_episodes=200)` is DSPy's optimizer under RAPOA's budget, journal and tracking.

    Its own rule chooses the program, and nothing confirms that choice: `result` says what it rests on.
    """

    def __init__(
        self, name: str, metric: Metric, *, proposer_lm: dspy.BaseLM | None = None, **settings: Unpack[AskingOptions]
    ) -> None:
        super().__init__(metric, Asking.checked(settings))
        if name not in RIVALS:
            raise BadInput(f"Unknown optimizer {name!r}. Choose one of: {', '.join(RIVALS)}.")
        self.name, self.lm = name, proposer_lm
        self.budget = int(self.settings.limits[1])
        if self.budget < RIVALS[name][1]:
            raise BadInput(f"{name} needs {RIVALS[name][1]} episodes or more to try anything, and has {self.budget}.")

    @catchable()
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
        elif self.name == "fewshot":
            valset = []  # it shows its examples, so it must not be given these
        valset, threads = valset[:size], settings.num_threads or 32
        rollouts = Rollouts.under(settings, student, self.metric, trainset, threads)
        evaluator = Evaluator(rollouts, [*trainset, *valset], valset, settings.seed)
        self.lineage = evaluator.lineage
        defaults = {"temperature": 1.0, "max_tokens": settings.mutator_tokens}
        asked = lm.copy(**{name: value for name, value in defaults.items() if lm.kwargs.get(name) is None})
        contest = Contest(evaluator, evaluator.student(), trainset, valset, self.budget, asked, settings, threads)

        about = rollouts.describe(trainset, {"proposer": lm}) | {"optimizer": self.name}
        about |= settings.model_dump(include={"max_episodes", "seed", "inference_seed", "reuse", "evidence_chars"})
        key = run_key(rollouts, about, trainset[0], free=())
        with self._searching(rollouts, about, key, [lm]):
            evaluator.keep(self._search(contest, rollouts, key))
        return self._conclude(rollouts, adopted(student, evaluator.best), self._result(evaluator))

    def _search(self, contest: Contest, rollouts: Rollouts, key: str) -> dspy.Module:
        own = {
            "lm": contest.lm,
            "adapter": ForgivingAdapter(),
            "callbacks": [*dspy.settings.callbacks, contest.evaluator],
        }
        try:
            with rollouts.within(rollouts.scope("rival", key), **own):
                chosen = RIVALS[self.name][0](contest)
                contest.evaluator.collect()
                return chosen
        except (SearchOver, CancelledError) as ending:
            if not isinstance(reason := rollouts.failure or ending, SearchOver):
                raise reason from None
            emit(Noted(f"The episodes are spent. {self.name} returns its best program so far."))
        except (AdapterParseError, ContextWindowExceededError, Refused) as error:
            emit(Noted(f"{self.name} could not go on ({type(error).__name__}), and returns its best program so far."))
        return contest.evaluator.best

    def _result(self, evaluator: Evaluator) -> Result:
        start = evaluator.rollouts.program
        if fingerprint(evaluator.best) == fingerprint(start):
            advice = {
                "fewshot": "no example holds both an input and an output of a predictor",
                "bootstrap": "no episode scored well enough to be a demonstration",
            }.get(self.name, "it found nothing better than the start, so try a larger budget or more examples")
            return Result(False, f"Nothing was kept by {self.name}: {advice}.")
        before, after, shown = evaluator.mean(start), evaluator.mean(evaluator.best), ""
        if before is not None and after is not None:
            shown = (
                f", as it scored {after:.3f} against {before:.3f} on the {len(evaluator.valset)} examples it chose by"
            )
        reason = f"{self.name} chose it by its own rule{shown}; it was not confirmed on unseen examples."
        return Result(True, f"{reason} {self.stopped}".strip(), gain=UNMEASURED)
