"""The default protocol: many edits race at once, and each episode tests a random handful of them.

`Dealer` chooses the episodes, `Field` judges the edits, and `confirm` has the last word. This keeps the time.
"""

import functools
import itertools
import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

import dspy

from ...envs.errors import BadInput
from ..core.candidates import Candidate
from ..core.caps import Reserve
from ..core.confirmation import confirm, examples_needed, hold_out
from ..core.events import Best, Noted, emit
from ..core.result import Result
from ..core.rollout import Rollout
from ..core.rollouts import Rollouts
from ..core.settings import ADJUSTABLE
from .dealer import Deal, Dealer
from .evidence import Evidence
from .field import Field
from .hindsight import source_for
from .protocol import Protocol
from .settings import Settings
from .window import Window

PER_CYCLE = 3  # candidates taken from one call of the proposer
MIN_EXAMPLES = 4
USUAL_PAIRS = 24  # examples for the confirmation, unless the budget is small or large
PER_EDIT = 10  # episodes under way for each open edit; more would still be playing after its verdict
SHOWN, RECENT = 18, 200  # episodes in a sample of the evidence, and in all of it
EPISODES_PER_CYCLE = 6  # the least, once the field has been filled: proposing costs model calls too
EXPLORING, MOST_EXPLORED = 0.6, 200  # the share of the budget that hindsight may spend, and episodes
LEAST_PLAYED = 16  # episodes that it must leave, to try an edit and confirm it
CONFIRMING = 0.67  # the most that is kept back of what hindsight has left

# As shares of the race's width:
FIELD = 1.2  # edits that are open at once
DUE = 0.25  # episodes that come in while a cycle's edits are being proposed
IDLE = 0.6  # episodes that the incumbent plays alone, as evidence, while no edit is open


def race_width(settings: Settings, budget: float | None = None) -> int:
    """Wide enough to fill a server, and narrow enough to act on results several times within the budget."""
    return settings.width or int(max(4, min(384, budget or settings.limits[1]) // 8))


class Request(NamedTuple):
    candidates: Future[list[Candidate]]
    base: frozenset[int]  # the edits that its prompts had
    due: int  # it is collected when this many episodes are in, however early it was ready


class Race(Protocol):
    """`waits` says that the proposer must see its last edits in the lineage before it is asked again."""

    memory = 200

    def __init__(
        self,
        rollouts: Rollouts,
        settings: Settings,
        trainset: list[dspy.Example],
        valset: list[dspy.Example],
        waits: bool,
    ) -> None:
        super().__init__(rollouts, settings)
        if len(trainset) < MIN_EXAMPLES:
            raise BadInput(f"The race needs {MIN_EXAMPLES} training examples or more, and has {len(trainset)}.")
        # A run whose budget is raised keeps its shape, so that it replays what it has played and goes on from there.
        self._run = settings.model_dump(exclude=ADJUSTABLE), self.start, trainset[0].toDict()
        self._planned = int(min(rollouts.first_budget(*self._run), 1024))
        self.width = race_width(settings, self._planned)
        pairs = max(min(USUAL_PAIRS, self._planned // 4), min(64, self._planned // 10), 1)
        self.searchable, self.unseen = hold_out(trainset, valset, pairs, settings.seed)
        self._seeds = {id(example): seed for seed, example in enumerate(self.searchable)}

        self.field = Field(rollouts.program, settings, max(PER_CYCLE, int(self.width * FIELD)), self.decide)
        self._dealer, self._window = Dealer(self.field, len(self.searchable), self.rng), Window[Deal]()
        self._requests: deque[Request] = deque()
        self._recent: deque[tuple[Rollout, frozenset[int]]] = deque(maxlen=RECENT)
        self._reserved = self._most_reserved = 2 * len(self.unseen)
        self._closing = self._capped = self._plenty = False
        self._waits = waits

    def study(self) -> None:
        episodes = min(MOST_EXPLORED, int(self._planned * EXPLORING), max(0, self._planned - LEAST_PLAYED))
        self.hindsight = source_for(self.rollouts, self.searchable, episodes, self.settings.seed)
        self._reserved = self._most_reserved = min(
            self._reserved, int((self._planned - self.rollouts.played) * CONFIRMING)
        )

    def play(self, cycle: int) -> Evidence | None:
        # An edit that came later would have too few episodes left to prove itself.
        while not self.out_of_ideas and self._spare > (self.width // 2 if cycle > 1 else 0):
            if self._wants_edits(cycle) or not self._advance():
                return self._evidence(cycle) if self._recent else None
        return None

    def gate(self, candidates: Iterator[Candidate]) -> None:
        """Have the candidates proposed in the background, while the race goes on."""
        earlier = self._requests[-1].candidates if self._requests else None

        def draw() -> list[Candidate]:
            if earlier:
                earlier.result()
            drawn: list[Candidate] = []
            for candidate in itertools.islice(candidates, 4 * PER_CYCLE):
                drawn.append(candidate)
                if _is_full(drawn):
                    break
            return drawn

        due = self.field.taken + min(len(self._window), int(self.width * DUE))
        self._requests.append(Request(self.rollouts.spawn(draw), self.field.accepted, due))

    def finish(self) -> Result:
        """Settle the open edits, shed accepted ones that no longer look useful, and confirm the rest."""
        self._closing, field = True, self.field
        while self._advance():
            pass
        field.shed()
        self._announce()
        if not field.accepted:
            return self.unconfirmed()
        found = confirm(
            self.rollouts,
            functools.partial(self.rollouts.start, self.start),
            functools.partial(self.rollouts.start, self.incumbent, demos=self.demos),
            self.unseen,
            supported=field.supported(aimed=False),
            mended=field.supported(aimed=True),
        )
        if self.settings.threshold == -math.inf:
            reason = "Every edit was kept, since the threshold is -inf."
            return replace(replace(found, passed=True).concluded(), reason=reason)
        emit(Noted(found.reason))
        for edit in () if found.passed else sorted(field.accepted):
            field.close(edit, "rejected", f"Withdrawn. {found.reason}")
        return found.concluded()

    def unconfirmed(self) -> Result:
        for edit in sorted(self.field.accepted):
            self.field.close(edit, "undecided", "A cap ended the run before it was confirmed.")
        played, tried = [rollout for rollout, _ in self._recent], sum(bool(each.statistics) for each in self.lineage)
        if played and all(each.won for each in played):
            why = "the start won every episode, so give it harder examples or a stricter metric"
        elif played and self.field.ratings.flat:
            why = (
                "no episode scored differently from any other, so give easier examples or a metric with partial credit"
            )
        elif self._capped:
            why = f"a cap ended the search with {tried} edits tried and none shown to help, so raise it"
        elif self._spare <= self.width:
            why = f"the budget ended with {tried} edits tried and none shown to help, so raise it"
        else:
            why = f"none of {tried} edits helped, so try more examples, feedback or a stronger reflection_lm"
        return Result(False, f"Nothing was kept: {why}.")

    @property
    def _spare(self) -> float:
        return 0 if self._capped else self.rollouts.left - self._reserved

    @functools.cached_property
    def _reserve(self) -> Reserve:
        return Reserve(self.rollouts, *self._run)

    def _wants_edits(self, cycle: int) -> bool:
        field = self.field
        room = field.room - len(field.open) - PER_CYCLE * len(self._requests)
        affordable = cycle <= field.room / PER_CYCLE + field.taken / EPISODES_PER_CYCLE
        informed = field.taken >= max(PER_CYCLE, int(self.width * IDLE))
        # Calls that overlap cannot see each other's verdicts. That pays only if the proposer has plenty to offer.
        informed &= self._plenty or not self._requests
        return informed and room >= PER_CYCLE - 1 and affordable and bool(field.open or not self._window)

    def _evidence(self, cycle: int) -> Evidence:
        """The episodes whose edits are most like the incumbent's come first, and of those the newest."""
        accepted = self.field.accepted
        newest = reversed(self._recent)
        nearest = sorted(newest, key=lambda entry: (len(accepted - entry[1]), len(entry[1] - accepted)))
        evidence = self.evidence(cycle, [rollout for rollout, _ in nearest], SHOWN)
        evidence.episodes = evidence.played[:SHOWN]
        evidence.current = sum(edits >= accepted for _, edits in nearest)
        return evidence

    def _advance(self) -> bool:
        """Take in one result, and act on it. False if nothing is under way."""
        while self._requests and self._requests[0].due <= self.field.taken:
            self._admit(self._requests.popleft())
        self._capped = self._capped or self._reserve.reached(self._reserved, len(self._window))
        width = min(self.width, PER_EDIT * len(self.field.open) or self.width)
        while len(self._window) < width and self._spare > 0 and self._curious and (deal := self._dealer.deal()):
            prompts, demos = self.field.render(deal[1])
            self._window.add(self.rollouts.start(prompts, self.searchable[deal[0]], demos=demos), deal)
        if self._window:
            rollout, (seed, chosen) = self._window.take()
            self._recent.append((rollout, chosen))
            self.field.record(seed, chosen, rollout)
            if self.field.taken % max(1, width // 6) == 0 or not self._window:
                self._judge()
        elif self._requests:
            self._admit(self._requests.popleft())
        elif self.field.open:
            self._judge(final=True)
        else:
            return False
        return True

    @property
    def _curious(self) -> bool:
        """With no edit on trial the incumbent plays alone for evidence, and for longer each time that brings none."""
        wanted = max(PER_CYCLE, IDLE * self.width) * (1 + self.barren)
        return bool(self.field.open) or (not self._closing and len(self._dealer.dealt[self.field.accepted]) < wanted)

    def _admit(self, request: Request) -> None:
        self.barren += not self.field.open
        self._plenty = not self._waits and _is_full(request.candidates.result())
        self.field.prune()
        for candidate in request.candidates.result():
            candidate.builds_on = tuple(sorted(request.base))
            if not self.enter(candidate):
                continue
            aimed = (self._seeds.get(id(example), -1) for example in candidate.targets)
            if self.field.admit(candidate, [seed for seed in aimed if seed >= 0 and seed not in self._dealer.barred]):
                self.barren = 0
                shown = {self._seeds.get(id(example), -1) for example in candidate.shown} - {-1}
                # An edit must not be judged on its own demonstrations, as long as there are other examples.
                if len(self._dealer.barred | shown) <= len(self.searchable) - MIN_EXAMPLES:
                    self._dealer.barred |= shown

    def _judge(self, final: bool = False) -> None:
        self.field.judge(final, self._spare <= 0)
        self._announce()
        accepted = self.field.accepted
        start, best = (
            [r.score for r, edits in self._recent if keep(edits)] for keep in (accepted.isdisjoint, accepted.issubset)
        )
        self._reserved = min(self._most_reserved, 2 * (examples_needed(start, best) if accepted else USUAL_PAIRS))

    def _announce(self) -> None:
        self.incumbent, self.demos = self.field.render(self.field.accepted)
        program = self.rollouts.variant(self.incumbent, self.demos) if self.demos else None
        emit(Best(self.incumbent, self.field.ratings.score(self.field.accepted), program))


def _is_full(drawn: list[Candidate]) -> bool:
    return sum(each.verdict == "open" for each in drawn) >= PER_CYCLE
