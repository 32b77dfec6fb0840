"""ACON: learns the guidelines of an agent's compressors, first for success and then for brevity."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, Literal

import dspy
from pydantic import Field

from ...envs.errors import BadInput
from ...metrics import context_figures
from ...programs import Usage
from ...programs.compression.context import compressed
from ...programs.compression.guidelines import fault_of
from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import Prompts, prompts_of, with_prompts
from ..core.base import Optimizer, run_key
from ..core.candidates import Candidate
from ..core.events import Best, CycleBegan, Judged, Noted, emit
from ..core.result import UNMEASURED, Result
from ..core.rollout import Rollout
from ..core.rollouts import Metric, Rollouts
from ..core.selection import Board, select
from ..core.settings import Asking, own_fields
from .guidance import Finding, Guide, events

SLOWER = 1.5  # times the steps, from which a task that passes both ways counts as harmed
TIE = 1e-3  # the weight of tokens in the utility step, where they only break ties
UTILITY = "Keep what the agent turned out to need."


class AconSettings(Asking, frozen=True):
    cycles: int | None = Field(default=None, ge=0)  # rounds of the stages
    stages: Literal["ut", "co", "utco"] = "utco"  # the utility step, the compression step, or both
    selection: Literal["race", "full"] = "race"
    tasks: int = Field(default=40, ge=1)  # training examples that a guideline is judged on
    candidates: int = Field(default=5, ge=1, le=100)
    analyses: int = Field(default=30, ge=1)  # the most that one rewrite reads
    slow_tasks: bool = False  # whether a task that passes with many more steps is analyzed too
    cost_weight: float = Field(default=0.1, ge=0)  # λ: the success rate that all the context tokens are worth

    @property
    def limits(self) -> tuple[float, float]:
        return 1 if self.cycles is None else self.cycles, self.max_episodes or math.inf


class ACON(Optimizer[AconSettings]):
    """Compiles an agent from `rapoa.programs.compressed`. `settings` are the fields of `AconSettings`.

    `cycles` counts rounds, and is 1 by default. An episode passes if it is won.
    """

    def __init__(
        self,
        metric: Metric,
        *,
        analyzer_lm: dspy.BaseLM | None = None,
        mutator_lm: dspy.BaseLM | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(metric, AconSettings.checked(settings))
        self.lms = {"analyzer": analyzer_lm or dspy.settings.lm, "mutator": mutator_lm or dspy.settings.lm}

    def compile(self, student: Any, *, trainset: list[dspy.Example]) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        settings, compression = self.settings, getattr(student, "compression", None)
        if not (compression and compression.compressors):
            raise BadInput("ACON learns guidelines, so the agent needs history or observation compression, or both.")
        rollouts = Rollouts.under(settings, student, self.metric, trainset, 32)
        start = prompts_of(rollouts.program)
        for name in compression.compressors:
            if fault := fault_of(name, start[name]):
                raise BadInput(f"The guideline of the {name.replace('_', ' ')} cannot be used. {fault}")
        plan = [(name, stage) for name in compression.compressors for stage in ("ut", "co") if stage in settings.stages]
        plan *= int(settings.limits[0])
        # A step costs up to 3 episodes a task if raced, and one for each candidate otherwise.
        each = 1 + len(plan) * (3 if settings.selection == "race" else settings.candidates + 1)
        size = int(min(settings.tasks, len(trainset), rollouts.budget / each))
        if size < 2:
            raise BadInput(f"ACON needs 2 training examples and {2 * each} episodes, or more.")
        examples, guide = random.Random(settings.seed).sample(trainset, size), Guide(settings, self.lms)
        search = Search(rollouts, settings, guide, examples)
        self.lineage = search.lineage
        about = rollouts.describe(examples, self.lms) | {"optimizer": "acon"}
        about |= settings.model_dump(include=own_fields(AconSettings) | {"seed", "max_episodes"})
        key = run_key(rollouts, about, examples[0])
        with self._searching(rollouts, about, key, self.lms.values(), min(rollouts.budget, size * each)):
            for cycle, (name, stage) in enumerate(plan, 1):
                search.step(cycle, name, stage)
        return self._conclude(
            rollouts,
            with_prompts(student, search.incumbent),
            Result(True, "The search chose it, and it was not confirmed.", gain=UNMEASURED),
        )


class Search:
    def __init__(self, rollouts: Rollouts, settings: AconSettings, guide: Guide, examples: list[dspy.Example]) -> None:
        self.rollouts, self.settings, self.guide = rollouts, settings, guide
        self.board: Board[Prompts] = Board(examples, rollouts.start)
        self.incumbent = prompts_of(rollouts.program)
        self.lineage: list[Candidate] = []
        self._whole = compressed(rollouts.program, "none")
        self._uncompressed: dict[int, Any] = {}

    def step(self, cycle: int, name: str, stage: str) -> None:
        if self.board.unplayed(self.incumbent) > self.rollouts.left:
            return emit(Noted("The episodes are spent."))
        (played,) = self.board.play([self.incumbent], self.board.places)
        emit(Best(self.incumbent, fmean(rollout.score for rollout in played)))
        emit(CycleBegan(cycle))
        rng, scope = (
            random.Random(f"{self.settings.seed} {cycle}"),
            self.rollouts.scope("acon", self.settings.seed, cycle, self.incumbent),
        )
        works, goal = self._failures(name, played) if stage == "ut" else self._excesses(name, played)
        if not works:
            return emit(
                Noted(f"Step {cycle} ({stage}): no episode has anything to teach the {name.replace('_', ' ')}.")
            )
        count, size = self.settings.candidates, self.settings.analyses
        works = rng.sample(works, min(len(works), size * count))
        samples = [rng.sample(range(len(works)), min(size, len(works))) for _ in range(count)]
        wanted = sorted(set(itertools.chain(*samples)))
        with self.rollouts.within(scope):
            findings = dict(zip(wanted, self.rollouts.gather([works[at] for at in wanted]), strict=True))
            asked = [[findings[at] for at in sample] for sample in samples]
            texts = self.rollouts.gather(
                [
                    functools.partial(self.guide.rewrite, self.incumbent[name], each, goal, n)
                    for n, each in enumerate(asked)
                ]
            )
        field = []
        for text, read in zip(texts, asked, strict=True):
            notes = {
                "kind": stage,
                "module": name,
                "change": text.partition("\n\n")[0],
                "findings": "\n".join(map(str, read)),
            }
            candidate = Candidate(
                cycle, self.incumbent, self.incumbent | {name: text}, notes, Usage(), number=len(self.lineage) + 1
            )
            self.lineage.append(candidate)
            fault = fault_of(name, text) if text else "The reply was empty or cut off."
            if candidate.prompts in (self.incumbent, *(other.prompts for other in field)):
                fault = "It repeats another."
            if fault:
                candidate.verdict, candidate.reason = "refused", fault
                emit(Judged(candidate, ()))
            else:
                field.append(candidate)
        return self._select(field, played, stage)

    def _failures(self, name: str, played: Sequence[Rollout]) -> tuple[list[Callable[[], Finding]], str]:
        """Only the tasks that might be contrastive are played without compression."""
        fired = [at for at, rollout in enumerate(played) if events(rollout, name)]
        doubtful = [at for at in fired if not played[at].won or self.settings.slow_tasks]
        for at in doubtful:
            if at not in self._uncompressed and self.rollouts.left >= 1:
                example = self.board.examples[at]
                key = digest("whole", prompts_of(self._whole), example.toDict())
                self._uncompressed[at] = self.rollouts.trace(self._whole, example, key)
        pairs = [(self._uncompressed[at].result(), played[at]) for at in doubtful if at in self._uncompressed]
        harmed = [
            (whole, short)
            for whole, short in pairs
            if whole.won and (not short.won or _steps(short) >= SLOWER * _steps(whole))
        ]
        if not harmed and name == "history_compressor":
            harmed = [(whole, short) for whole, short in pairs if not short.won]
        return [functools.partial(self.guide.contrast, name, *pair) for pair in harmed], UTILITY

    def _excesses(self, name: str, played: Sequence[Rollout]) -> tuple[list[Callable[[], Finding]], str]:
        found = [(rollout, event) for rollout in played if rollout.won for event in events(rollout, name)]
        length = fmean([len(event[2]) for _, event in found] or [0])
        goal = f"Its results average {length:.0f} characters. Make them shorter, and lose nothing that the agent uses."
        return [functools.partial(self.guide.trim, name, *pair) for pair in found], goal

    def _select(self, field: Sequence[Candidate], played: Sequence[Rollout], stage: str) -> None:
        weight, usual = TIE if stage == "ut" else self.settings.cost_weight, fmean(map(_cost, played)) or 1

        def value(rollout: Rollout) -> float:
            return rollout.won - weight * _cost(rollout) / usual

        def play(some: Sequence[Candidate], places: range) -> list[list[float]]:
            return [list(map(value, own)) for own in self.board.play([each.prompts for each in some], places)]

        raced = self.settings.selection == "race"
        choice = select(
            list(map(value, played)), field, play, raced=raced, early=stage == "ut", budget=self.rollouts.left
        )
        for index, (candidate, values) in enumerate(zip(field, choice.values, strict=True)):
            (own,), other = self.board.play([candidate.prompts], range(len(values))), played[: len(values)]
            candidate.verdict = "accepted" if index == choice.winner else "rejected" if own else "undecided"
            candidate.reason = "The episodes were spent."
            if own:
                wins, cost = sum(each.won for each in own), sum(map(_cost, own)) / (sum(map(_cost, other)) or 1)
                candidate.statistics = {"episodes": len(own), "success_rate": wins / len(own), "relative_tokens": cost}
                candidate.reason = f"It passed {wins} of {len(own)} against {sum(each.won for each in other)}, "
                candidate.reason += f"with {cost:.0%} of the tokens."
            emit(Judged(candidate, own))
            if index == choice.winner:
                self.incumbent = candidate.prompts
                emit(Best(self.incumbent, fmean(rollout.score for rollout in own)))


def _cost(rollout: Rollout) -> float:
    figures = context_figures(rollout.trajectory) if rollout.trajectory else {}
    return figures.get("agent_tokens", 0) + figures.get("compressor_tokens", 0)


def _steps(rollout: Rollout) -> int:
    return len(rollout.trajectory.steps) if rollout.trajectory else 0
