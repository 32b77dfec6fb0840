"""What the protocols share: the incumbent, the lineage, and the three moves that RAPOA's loop asks of them."""

import copy
import functools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dspy

from ...programs import BudgetSpent
from ...programs.runtime.instructions import Demos, prompts_of
from ..core.candidates import Candidate, Verdict
from ..core.events import Judged, emit
from ..core.result import UNMEASURED, Result
from ..core.rollout import Rollout
from ..core.rollouts import Rollouts
from .evidence import Evidence
from .hindsight import Source, source_for
from .settings import Settings

BARREN_LIMIT = 8  # cycles in a row with nothing to play, after which a run with no limit on cycles ends


class Protocol(ABC):
    searchable: Sequence[dspy.Example]  # the examples that a proposer may study
    memory = 10  # entries of the lineage that a proposer sees

    def __init__(self, rollouts: Rollouts, settings: Settings) -> None:
        self.rollouts, self.settings = rollouts, settings
        self.start = self.incumbent = prompts_of(rollouts.program)
        self.demos: Demos = {}  # the incumbent's, of the predictors that have gained any
        self.lineage: list[Candidate] = []
        self.rng = random.Random(f"{settings.seed} protocol")
        self.barren = 0

    @abstractmethod
    def play(self, cycle: int) -> Evidence | None:
        """Play until it is time for new edits, and return what there is to learn from; None if the search is over."""

    @abstractmethod
    def gate(self, candidates: Iterator[Candidate]) -> None:
        """Test candidates, which are proposed only as they are drawn."""

    def finish(self) -> Result:
        """Settle the incumbent, once no more edits will come."""
        return self.unconfirmed()

    def unconfirmed(self) -> Result:
        """The result by the protocol's own rule, which also holds if a cap breaks the search off."""
        kept = sum(each.verdict == "accepted" for each in self.lineage)
        if self.incumbent == self.start:
            return Result(False, f"Nothing was kept: none of {len(self.lineage)} edits passed, so try more cycles.")
        reason = f"{kept} of {len(self.lineage)} edits passed the paper's gate, which reuses its examples"
        return Result(True, f"{reason}; nothing was confirmed on unseen ones.", gain=UNMEASURED)

    @functools.cached_property
    def hindsight(self) -> Source:
        """Unless `study` has been called, it spends no episode."""
        return source_for(self.rollouts, self.searchable, 0, self.settings.seed)

    def study(self) -> None:  # noqa: B027
        """Let hindsight spend part of the budget on exploring, if the protocol allows that."""

    @property
    def out_of_ideas(self) -> bool:
        return self.settings.limits[0] == math.inf and self.barren >= BARREN_LIMIT

    def evidence(self, cycle: int, played: Sequence[Rollout], size: int) -> Evidence:
        rng, modules = random.Random(f"{self.settings.seed} cycle {cycle}"), list(self.start)
        if self.settings.modules != "both":
            modules = [rng.choice(modules) if self.settings.modules == "random" else self.settings.modules]
        program = self.rollouts.variant(self.incumbent, self.demos)
        return Evidence(
            cycle, played, size, modules, self.searchable, rng, program, self._gather, lambda: self.hindsight
        )

    def _gather(self, works: Sequence[Callable[[], Any]]) -> list[Any]:
        """A call that a cap refuses is raised in the proposer's own thread, where it need not stop the run."""

        def attempt(work: Callable[[], Any]) -> Any:
            try:
                return work()
            except BudgetSpent as refusal:
                return refusal

        results = self.rollouts.gather([functools.partial(attempt, work) for work in works])
        if refusal := next((each for each in results if isinstance(each, BudgetSpent)), None):
            raise refusal
        return results

    def enter(self, candidate: Candidate) -> bool:
        """Add a candidate to the lineage, and say whether it is fit to be played."""
        self.lineage.append(candidate)
        candidate.number = len(self.lineage)
        if candidate.verdict == "refused":
            self.decide(candidate, "refused", candidate.reason)
        return candidate.verdict == "open"

    def decide(self, candidate: Candidate, verdict: Verdict, reason: str, rollouts: Sequence[Rollout] = ()) -> None:
        candidate.verdict, candidate.reason = verdict, reason
        emit(Judged(copy.copy(candidate), rollouts))
