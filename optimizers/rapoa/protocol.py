"""What the protocols share: the incumbent, the lineage, and the three moves that RAPOA's loop asks of them."""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import dspy

from ...programs.runtime.instructions import prompts_of
from ..core.candidates import Candidate, Verdict
from ..core.events import Judged, emit
from ..core.rollout import Rollout
from ..core.rollouts import Rollouts
from .evidence import Evidence
from .settings import Settings

BARREN_LIMIT = 8  # cycles in a row with nothing to play, after which a run with no limit on cycles ends


class Protocol(ABC):
    searchable: Sequence[dspy.Example]  # the examples that a proposer may study
    reentrant = False  # whether the proposer may be called again before an earlier call has ended
    memory = 10  # entries of the lineage that a proposer sees

    def __init__(self, rollouts: Rollouts, settings: Settings) -> None:
        self.rollouts, self.settings = rollouts, settings
        self.start = self.incumbent = prompts_of(rollouts.program)
        self.lineage: list[Candidate] = []
        self.figures: dict[str, float] = {}
        self.rng = random.Random(f"{settings.seed} protocol")
        self.barren = 0

    @abstractmethod
    def play(self, cycle: int) -> Evidence | None:
        """Play until it is time for new edits, and return what there is to learn from; None if the search is over."""

    @abstractmethod
    def gate(self, candidates: Iterator[Candidate]) -> None:
        """Test candidates, which are proposed only as they are drawn."""

    def finish(self) -> None:  # noqa: B027
        """Settle the incumbent, once no more edits will come."""

    @property
    def out_of_ideas(self) -> bool:
        return self.settings.limits[0] == float("inf") and self.barren >= BARREN_LIMIT

    def evidence(self, cycle: int, played: Sequence[Rollout], size: int) -> Evidence:
        rng, modules = random.Random(f"{self.settings.seed} cycle {cycle}"), list(self.start)
        if self.settings.modules != "both":
            modules = [rng.choice(modules) if self.settings.modules == "random" else self.settings.modules]
        return Evidence(cycle, played, size, modules, self.searchable, rng)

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
