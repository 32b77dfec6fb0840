"""The published protocol: a fresh bag each cycle, then a two-stage gate."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict
from statistics import fmean
from typing import Literal

import dspy

from ...envs.errors import BadInput
from ...metrics import Paired, paired
from ..core.candidates import Candidate
from ..core.events import Best, emit
from ..core.rollout import Rollout
from ..core.rollouts import Rollouts
from .evidence import Evidence
from .protocol import Protocol
from .settings import Settings


def stage_result(difference: Paired, settings: Settings) -> Literal["passed", "failed", "insufficient signal"]:
    if settings.threshold == -math.inf:
        return "passed"
    if settings.rule == "wilcoxon":
        if difference.p_value is None:
            return "insufficient signal"
        if difference.p_value >= 0.05:
            return "failed"
    return "passed" if difference.mean >= settings.threshold - 1e-9 else "failed"  # 1/20 must reach 0.05


class Paper(Protocol):
    def __init__(
        self, rollouts: Rollouts, settings: Settings, trainset: list[dspy.Example], valset: list[dspy.Example]
    ) -> None:
        super().__init__(rollouts, settings)
        bag, pool = settings.bag_size, 0 if valset else settings.pool_size
        if len(trainset) < bag + pool:
            raise BadInput(
                f"The paper protocol needs {bag + pool} training examples (a bag of {bag} and a pool of {pool}), "
                f"and has {len(trainset)}. Give more, or lower bag_size and pool_size."
            )
        self.pool = (valset or trainset[bag : bag + pool]) if settings.pool_size else []
        self.searchable = trainset[:bag] + trainset[bag + pool :]
        self._supply = itertools.cycle(self.searchable)
        self._on_pool: list[Rollout] = []  # the incumbent's, kept from the stage T that accepted it

    def play(self, cycle: int) -> Evidence | None:
        settings = self.settings
        compared = settings.bag_size if settings.pressure == "hsp" else settings.analyzed
        if self.out_of_ideas or self.rollouts.left < settings.bag_size + compared:
            return None
        bag = self.rollouts.play(self.incumbent, itertools.islice(self._supply, settings.bag_size))
        emit(Best(self.incumbent, fmean(rollout.score for rollout in bag)))
        self._evidence = self.evidence(cycle, bag, settings.analyzed)
        return self._evidence

    def gate(self, candidates: Iterator[Candidate]) -> None:
        self.barren += 1
        for candidate in filter(self.enter, candidates):
            self.barren = 0
            candidate.builds_on = tuple(each.number for each in self.lineage if each.verdict == "accepted")
            if self._test(candidate) != "rejected":
                return

    def _test(self, candidate: Candidate) -> str:
        """Stage V on the bag, then stage T on the pool."""
        bag = list(self._evidence.played if self.settings.pressure == "hsp" else self._evidence.episodes)
        played: list[Rollout] = []
        if self.rollouts.left < len(bag):
            self.decide(candidate, "undecided", "The budget ended before stage V.")
        elif self._stage("V", candidate, bag, played) == "failed":
            self.decide(candidate, "rejected", candidate.reason, played)
        elif self.rollouts.left < 2 * len(self.pool) - len(self._on_pool):
            self.decide(candidate, "undecided", "The budget ended before stage T.", played)
        else:
            self._on_pool = self._on_pool or self.rollouts.play(self.incumbent, self.pool)
            if self.pool and self._stage("T", candidate, self._on_pool, played) != "passed":
                self.decide(candidate, "rejected", candidate.reason, played)
            else:
                self.incumbent, self._on_pool = candidate.prompts, played[len(bag) :]
                self.decide(candidate, "accepted", candidate.reason, played)
                emit(Best(self.incumbent, fmean(rollout.score for rollout in played)))
        return candidate.verdict

    def _stage(self, name: str, candidate: Candidate, incumbent: list[Rollout], played: list[Rollout]) -> str:
        mine = self.rollouts.play(candidate.prompts, [rollout.example for rollout in incumbent])
        played += mine
        difference = paired([rollout.score for rollout in incumbent], [rollout.score for rollout in mine])
        figures = asdict(difference) | {"score": fmean(rollout.score for rollout in mine)}
        candidate.statistics |= {f"{name}_{key}": value for key, value in figures.items() if value is not None}
        result = stage_result(difference, self.settings)
        candidate.reason = f"Stage {name}: {result}, {difference.mean:+.3f} on {difference.n} seeds."
        return result
