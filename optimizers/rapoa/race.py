"""The default protocol: many edits race at once, and each episode tests a random handful of them."""

import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

import dspy

from ...envs.errors import BadInput
from ...metrics import paired
from ...programs.runtime.instructions import Prompts
from ..core.candidates import Candidate, Verdict
from ..core.events import Best, Noted, emit
from ..core.rollout import Rollout
from ..core.rollouts import Job, Rollouts
from ..core.settings import ADJUSTABLE
from .edits import Edits
from .evidence import Evidence
from .protocol import Protocol
from .ratings import MEMORY, Ratings
from .settings import Settings
from .window import Window

# Bars for the probability that an edit helps, which starts at 0.2.
HOPELESS, DROP, KEEP, ACCEPT = 0.05, 0.13, 0.45, 0.95
MAX_TRIALS = 60  # episodes with an edit, after which it is judged as at the end of the run
SECOND_LOOK = 12  # episodes
PER_CYCLE = 3  # candidates taken from one call of the proposer
MIN_EXAMPLES = 4
SHOWN = 18  # episodes in the evidence
EPISODES_PER_CYCLE = 6  # the least, once the field has been filled: proposing costs model calls too
WEAR = 0.05  # how much less a seed is worth with each use, so that no edit is judged on a few seeds alone

# As shares of the race's width:
FIELD = 1.2  # edits that are open at once
DUE = 0.25  # episodes that come in while a cycle's edits are being proposed
IDLE = 0.6  # episodes that the incumbent plays alone, as evidence, while no edit is open
LAG = 0.75  # added to both for the built-in proposer, whose questions take about as long as an episode


def race_width(settings: Settings, budget: float | None = None) -> int:
    """Wide enough to fill a server, and narrow enough to act on results several times within the budget."""
    return settings.width or int(max(4, min(384, budget or settings.limits[1]) // 8))


class Request(NamedTuple):
    candidates: Future[list[Candidate]]
    base: frozenset[int]  # the edits that its prompts had
    due: int  # it is collected when this many episodes are in, however early it was ready


class Race(Protocol):
    memory = 200

    def __init__(
        self, rollouts: Rollouts, settings: Settings, trainset: list[dspy.Example], valset: list[dspy.Example]
    ) -> None:
        super().__init__(rollouts, settings)
        if len(trainset) < MIN_EXAMPLES:
            raise BadInput(f"The race needs {MIN_EXAMPLES} training examples or more, and has {len(trainset)}.")
        # A run whose budget is raised keeps its shape, so that it replays what it has played and goes on from there.
        planned = rollouts.first_budget(settings.model_dump(exclude=ADJUSTABLE), self.start, trainset[0].toDict())
        self.width = race_width(settings, planned)
        self.field = max(PER_CYCLE, int(self.width * FIELD))  # edits that race at once
        pairs = int(max(min(8, planned // 7), min(planned, 640) // 16, 1))
        examples = self.rng.sample(trainset, len(trainset))  # a data set may be sorted
        held = 0 if valset else min(pairs, len(examples) // 3)
        self.unused, self.searchable = valset[:pairs] or examples[:held], examples[held:]

        self.edits, self.ratings = Edits(self.start), Ratings()
        self.accepted: frozenset[int] = frozenset()
        self.open: dict[int, list[Rollout]] = {}  # each undecided edit, with its episodes
        self._entered: dict[int, int] = {}  # how many episodes were in when each edit joined
        self._window: Window[tuple[int, frozenset[int]]] = Window()
        self._requests: deque[Request] = deque()
        self._recent: deque[tuple[Rollout, frozenset[int]]] = deque(maxlen=max(SHOWN, 2 * self.width))
        self._uses: Counter[int] = Counter()
        self._dealt: defaultdict[frozenset[int], set[int]] = defaultdict(set)  # the seeds of each set of edits
        self._known: dict[str, int] = {}  # each change, with the first edit that made it
        self._dropped: dict[int, list[Rollout]] = {}  # edits that had only a short look, with their episodes
        self._owed: dict[int, int] = {}  # episodes that a reopened edit has before it can be dropped again
        self._taken, self._reserved, self._closing = 0, 2 * len(self.unused), False

    def play(self, cycle: int) -> Evidence | None:
        # An edit that came later would have too few episodes left to prove itself.
        while not self.out_of_ideas and self._spare > (self.width if cycle > 1 else 0):
            room = self.field - len(self.open) - PER_CYCLE * len(self._requests)
            affordable = cycle <= self.field / PER_CYCLE + self._taken / EPISODES_PER_CYCLE
            # Cycles that overlap cannot see each other's edits, and would repeat them if they read the same episodes.
            affordable &= not self.reentrant or cycle <= self._taken / 2
            if (
                self._taken >= max(PER_CYCLE, self.width // 4) and room >= PER_CYCLE - 1 and affordable
            ) or not self._advance():
                newest_first = reversed(self._recent)
                nearest = sorted(newest_first, key=lambda entry: len(entry[1] ^ self.accepted))
                return self.evidence(cycle, [rollout for rollout, _ in nearest[:SHOWN]], SHOWN)
        return None

    def gate(self, candidates: Iterator[Candidate]) -> None:
        """Have the candidates proposed in the background, while the race goes on."""
        earlier = self._requests[-1].candidates if self._requests and not self.reentrant else None

        def draw() -> list[Candidate]:
            if earlier:
                earlier.result()
            drawn: list[Candidate] = []
            for candidate in itertools.islice(candidates, 4 * PER_CYCLE):
                drawn.append(candidate)
                if sum(each.verdict == "open" for each in drawn) == PER_CYCLE:
                    break
            return drawn

        due = self._taken + int(self.width * (DUE + LAG * self.reentrant))
        self._requests.append(Request(self.rollouts.spawn(draw), self.accepted, due))

    def finish(self) -> None:
        """Settle the open edits, shed accepted ones that no longer look useful, and confirm the rest."""
        self._closing, baseline = True, []
        while self._advance():
            # While the last episodes come in, the threads that fall free begin the confirmation.
            draining = self._spare <= 0 and len(self._window) <= self.width // 2
            if draining and not baseline and (self.accepted or any(self._clears(e, KEEP) for e in self.open)):
                baseline = self._confirming(self.start)
        for edit in sorted(self.accepted, reverse=True):
            needed = any(edit in self.edits.requires[other] for other in self.accepted)
            remembered = self._taken - self._entered[edit] <= MEMORY
            if remembered and not needed and self.ratings.helps(edit) < KEEP:
                self._close(edit, "rejected", "Shed: later episodes did not bear it out.")
        if self.accepted:
            baseline = baseline or self._confirming(self.start)
            self._confirm(baseline, self._confirming(self.incumbent))
        for job in baseline:
            job.future.result()

    @property
    def _spare(self) -> float:
        return self.rollouts.left - self._reserved

    def _advance(self) -> bool:
        """Take in one result, and act on it. False if nothing is under way."""
        while self._requests and self._requests[0].due <= self._taken:
            self._admit(self._requests.popleft())
        while len(self._window) < self.width and self._spare > 0 and (deal := self._deal()):
            seed, chosen = deal
            self._uses[seed] += 1
            self._dealt[chosen].add(seed)
            job = self.rollouts.start(self.edits.render(chosen), self.searchable[seed], self.settings.short_looks)
            self._window.add(job, deal)
        if self._window:
            rollout, (seed, chosen) = self._window.take()
            self._taken += 1
            self._recent.append((rollout, chosen))
            self.ratings.record(seed, chosen, rollout.score)
            for edit in chosen & self.open.keys():
                self.open[edit].append(rollout)
            if self._taken % max(1, self.width // 6) == 0 or not self._window:
                self._judge()
        elif self._requests:
            while self._requests:
                self._admit(self._requests.popleft())
        elif self.open:
            self._judge(final=True)
        else:
            return False
        return True

    def _admit(self, request: Request) -> None:
        self.barren += 1
        self._dropped = {
            e: played for e, played in self._dropped.items() if self._taken - self._entered[e] < MEMORY // 2
        }
        self.edits.keep({*self.accepted, *self.open, *self._dropped})
        for candidate in filter(self.enter, request.candidates.result()):
            edit = candidate.number
            change = self.edits.add(edit, request.base, candidate.prompts)
            if change in self._known:
                self.decide(candidate, "refused", f"It repeats edit {self._known[change]}.")
                self._reopen(self._known[change])
            elif obstacle := self._obstacle(edit, self.accepted):
                self.decide(candidate, "refused", obstacle)
            else:
                self._known[change] = edit
                self.open[edit], self._entered[edit], self.barren = [], self._taken, 0

    def _reopen(self, edit: int) -> None:
        """Short looks are cheap because they drop some good edits. One that is proposed again gets a longer look."""
        if edit in self._dropped:
            self.open[edit] = self._dropped.pop(edit)
            self._owed[edit] = len(self.open[edit]) + SECOND_LOOK
            self.lineage[edit - 1].verdict = "open"

    def _obstacle(self, edit: int, others: frozenset[int]) -> str:
        """Why an edit cannot be played together with some others, if it cannot."""
        if not self.edits.conflicts[edit].isdisjoint(others):
            return "An accepted edit has changed the same text."
        prompts, limit = self.edits.render(others | {edit}), self.settings.max_growth
        if any(len(text) > len(self.start[name]) + limit for name, text in prompts.items()):
            return f"The prompt would grow by more than {limit} characters."
        return "" if all(map(str.strip, prompts.values())) else "The prompt would be empty."

    def _deal(self) -> tuple[int, frozenset[int]] | None:
        """The next episode: a random set of the open edits, on the seed that tells most about it."""
        if not self.open and (
            self._closing or len(self._dealt[self.accepted]) >= (IDLE + LAG * self.reentrant) * self.width
        ):
            return None
        least = min(0.5, 1.5 / (len(self.open) or 1))  # a small field leaves room to try even the doubtful
        for _ in range(20):
            chosen = self.accepted
            for edit in self.rng.sample(list(self.open), len(self.open)):
                share = min(0.9, max(least, DROP, self.ratings.helps(edit)))
                if self.rng.random() < share and not self._obstacle(edit, chosen):
                    chosen |= {edit}
            # To play the same prompts on a seed again would repeat an episode, not add one.
            known = range(max(0, len(self._uses) - MEMORY // 2), min(len(self._uses) + 1, len(self.searchable)))
            if seeds := [seed for seed in known if seed not in self._dealt[chosen]]:
                skill, uses = self.ratings.skill(chosen), self._uses
                worth = {seed: self.ratings.information(seed, skill) / (1 + WEAR * uses[seed]) for seed in seeds}
                return max(seeds, key=worth.__getitem__), chosen
        return None

    def _judge(self, final: bool = False) -> None:
        self.ratings.fit()
        drop = DROP * min(1, max(0.25, 2 * len(self.open) / self.field))  # haste pays only if other edits are waiting
        for edit in sorted(self.open, key=self.ratings.helps, reverse=True):
            helps, trials = self.ratings.helps(edit), len(self.open[edit])
            last = final or trials >= MAX_TRIALS
            if obstacle := self._obstacle(edit, self.accepted):
                self._close(edit, "rejected", obstacle)
            elif trials and self._clears(edit, KEEP if last else ACCEPT):
                self._close(edit, "accepted")
            elif last or (helps < drop and trials >= self._owed.get(edit, 0)):
                if not last and helps >= HOPELESS and trials < 2 * SECOND_LOOK:
                    self._dropped[edit] = self.open[edit]
                self._close(edit, "undecided" if final and self._spare <= 0 and DROP <= helps < KEEP else "rejected")
        emit(Best(self.incumbent, self.ratings.score(self.accepted)))

    def _clears(self, edit: int, bar: float) -> bool:
        threshold = self.settings.threshold
        if threshold == -math.inf:
            return True
        return self.ratings.helps(edit) >= bar and self.ratings.rate(edit, self.accepted).gain >= threshold

    def _close(self, edit: int, verdict: Verdict, reason: str = "") -> None:
        candidate, played = self.lineage[edit - 1], self.open.pop(edit, ())
        rating = self.ratings.rate(edit, self.accepted)
        # An edit that is shed or withdrawn has no new episodes, and keeps its count.
        episodes = len(played) or candidate.statistics.get("episodes", 0)
        candidate.statistics = {"episodes": episodes} | rating._asdict()
        self.accepted = self.accepted | {edit} if verdict == "accepted" else self.accepted - {edit}
        self.incumbent = self.edits.render(self.accepted)
        reason = reason or f"{rating.helps:.0%} likely to help, {rating.expected:+.3f} after {len(played)} episodes."
        self.decide(candidate, verdict, reason, played)

    def _confirming(self, prompts: Prompts) -> list[Job]:
        self._reserved -= len(self.unused)
        return [self.rollouts.start(prompts, example) for example in self.unused]

    def _confirm(self, start: list[Job], result: list[Job]) -> None:
        difference = paired(*([job.future.result().score for job in jobs] for jobs in (start, result)))
        self.figures |= {"confirmation_gain": difference.mean, "confirmation_seeds": difference.n}
        outcome = f"On {difference.n} unused seeds the result scored {difference.mean:+.3f} against the start."
        emit(Noted(outcome))
        if difference.mean <= 0 and self.settings.threshold != -math.inf:
            for edit in sorted(self.accepted):
                self._close(edit, "rejected", f"Withdrawn. {outcome}")
