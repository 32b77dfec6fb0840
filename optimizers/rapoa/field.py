"""The edits of a race: which are on trial, which are accepted, and what the episodes say of each."""

import functools
import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from statistics import fmean

import dspy

from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import Demo, Demos, Prompts, demos_of, prompts_of
from ..core.candidates import Candidate, Verdict
from ..core.rollout import Rollout
from .edits import Edits
from .proposers.demonstrations import size
from .ratings import BELIEF, MEMORY, Ratings
from .settings import Settings

# Bars for the probability that an edit helps.
HOPELESS, DROP, KEEP, ACCEPT = 0.05, 0.13, 0.45, 0.95
MAX_TRIALS = 60  # episodes with an edit, after which it is judged as at the end of the run
SECOND_LOOK = 12  # episodes
TARGETS, BYSTANDERS = 6, 5  # episodes on the failures that an edit was written for, and on examples that were won
DEMO_GROWTH = 3  # times `max_growth`, for the characters of demonstrations
SUPPORT = 5  # the Bayes factor, for each edit that was tried, at which luck no longer explains the best of them


@dataclass
class Trial:
    candidate: Candidate
    entered: int  # episodes that were in by then
    targets: list[int]  # the seeds of the failures that it was written for
    played: list[tuple[int, Rollout]] = field(default_factory=list)
    owed: int = 0  # episodes that it has before it can be dropped again

    @functools.cached_property
    def demos(self) -> dict[str, dict[str, Demo]]:
        """By their digests, since edits that were proposed together may add the same one."""
        return {name: {digest(demo): demo for demo in own} for name, own in self.candidate.demos.items()}


class Field:
    def __init__(
        self,
        program: dspy.Module,
        settings: Settings,
        room: int,
        decide: Callable[[Candidate, Verdict, str, Sequence[Rollout]], None],
    ) -> None:
        self.start, self._own_demos = prompts_of(program), demos_of(program)
        self.settings, self.room, self._decide = settings, room, decide
        self.edits, self.ratings = Edits(self.start), Ratings()
        self.accepted: frozenset[int] = frozenset()
        self.open: dict[int, Trial] = {}
        self.trials: dict[int, Trial] = {}  # of every edit that was admitted
        self.latest: dict[int, Rollout] = {}  # by seed, the last episode that no edit on trial had a part in
        self._results: dict[tuple[frozenset[int], int], Rollout] = {}  # of the incumbent, alone and with one edit
        self.taken = 0  # episodes
        self._known: dict[str, int] = {}  # each change, with the first edit that made it
        self._dropped: set[int] = set()  # edits that had only a short look
        self._proven: set[int] = set()  # accepted edits that have shown what no rating does, and are never shed

    def render(self, chosen: Set[int]) -> tuple[Prompts, Demos]:
        added: dict[str, dict[str, Demo]] = {}
        for edit in sorted(chosen):
            for name, own in self.trials[edit].demos.items():
                added.setdefault(name, {}).update(own)
        demos = {name: [*self._own_demos.get(name, ()), *own.values()] for name, own in added.items()}
        return self.edits.render(chosen), demos

    def prune(self) -> None:
        self._dropped = {edit for edit in self._dropped if self.taken - self.trials[edit].entered < MEMORY // 2}
        live = {*self.accepted, *self.open, *self._dropped}
        self.edits.keep(live)
        for edit in self.trials.keys() - live:
            self.trials[edit].played, self.trials[edit].targets = [], []

    def admit(self, candidate: Candidate, targets: list[int]) -> bool:
        edit = candidate.number
        change = digest(self.edits.add(edit, set(candidate.builds_on), candidate.prompts), candidate.demos)
        self.trials[edit] = trial = Trial(candidate, self.taken, targets[:TARGETS])
        if (first := self._known.get(change)) is not None:
            self._decide(candidate, "refused", f"It repeats edit {first}.", ())
            if first in self._dropped:  # short looks are cheap because they drop some good edits
                self._dropped.remove(first)
                self.open[first] = again = self.trials[first]
                again.owed, again.candidate.verdict = len(again.played) + SECOND_LOOK, "open"
        elif obstacle := self.obstacle(edit, self.accepted):
            self._decide(candidate, "refused", obstacle, ())
        else:
            self._known[change], self.open[edit] = edit, trial
            self.ratings.expect(edit, candidate.belief or BELIEF)
        return edit in self.open

    def obstacle(self, edit: int, others: Set[int]) -> str:
        """Why an edit cannot be played together with some others, if it cannot."""
        if not self.edits.conflicts[edit].isdisjoint(others):
            return "An accepted edit has changed the same text."
        (prompts, demos), limit = self.render({*others, edit}), self.settings.max_growth
        if any(len(text) > len(self.start[name]) + limit for name, text in prompts.items()):
            return f"The prompt would grow by more than {limit} characters."
        for name in self.trials[edit].candidate.demos:
            if sum(map(size, demos[name][len(self._own_demos.get(name, ())) :])) > DEMO_GROWTH * limit:
                return f"The demonstrations would grow by more than {DEMO_GROWTH * limit} characters."
        return "" if all(map(str.strip, prompts.values())) else "The prompt would be empty."

    def record(self, seed: int, chosen: frozenset[int], rollout: Rollout) -> None:
        self.taken += 1
        self.ratings.record(seed, chosen, rollout)
        for trial in map(self.open.__getitem__, chosen & self.open.keys()):
            trial.played.append((seed, rollout))
        if chosen >= self.accepted and len(chosen - self.accepted) <= 1:
            self._results[chosen, seed] = rollout
        if chosen <= self.accepted:
            self.latest[seed] = rollout

    def judge(self, final: bool = False, spent: bool = False) -> None:
        """`final` settles every edit. `spent` says that the budget, and not the search, has come to its end."""
        self.ratings.fit()
        drop = DROP * min(1, max(0.25, 2 * len(self.open) / self.room))  # haste pays only if other edits are waiting
        for edit in sorted(self.open, key=self.ratings.helps, reverse=True):
            helps, trial = self.ratings.helps(edit), self.open[edit]
            last = final or len(trial.played) >= MAX_TRIALS
            count = len(trial.played)
            # Where no episode differs from any other, only screening can tell, and the search must climb by it.
            screened = (
                self.ratings.flat and count >= BYSTANDERS and helps > 0.6 and "screening" in trial.candidate.notes
            )
            if obstacle := self.obstacle(edit, self.accepted):
                self.close(edit, "rejected", obstacle)
            elif count and self._clears(edit, KEEP if last else ACCEPT):
                self.close(edit, "accepted")
            elif screened or (helps >= DROP and self._mends(edit)):
                self._proven.add(edit)
                why = (
                    f"It took {trial.candidate.notes['screening']}."
                    if screened
                    else "It mends the failures that it was written for, and spoils nothing."
                )
                self.close(edit, "accepted", why)
            elif last or (helps < drop and count >= max(trial.owed, len(trial.targets))) or self._idle(edit):
                if not last and helps >= HOPELESS and count < 2 * SECOND_LOOK:
                    self._dropped.add(edit)
                self.close(edit, "undecided" if final and spent and DROP <= helps < KEEP else "rejected")

    def shed(self) -> None:
        """Let go of accepted edits that later episodes did not bear out, or that others have made needless."""
        for edit in sorted(self.accepted - self._proven, reverse=True):
            needed = any(edit in self.edits.requires[other] for other in self.accepted)
            if not needed and self.taken - self.trials[edit].entered <= MEMORY and self.ratings.helps(edit) < KEEP:
                self.close(edit, "rejected", "Shed: later episodes did not bear it out.")

    def supported(self, aimed: bool) -> bool:
        """Whether an accepted edit, with or without targets, has more evidence than luck gives the best of so many."""
        edits = (edit for edit in self.accepted if bool(self.trials[edit].candidate.targets) == aimed)
        return max(map(self.ratings.factor, edits), default=0) >= SUPPORT * max(3, len(self._known))

    def close(self, edit: int, verdict: Verdict, reason: str = "") -> None:
        trial, rating = self.trials[edit], self.ratings.rate(edit, self.accepted)
        played = [rollout for _, rollout in trial.played] if self.open.pop(edit, None) else []
        trial.candidate.statistics = {"episodes": len(trial.played), **rating._asdict()}
        self.accepted = self.accepted | {edit} if verdict == "accepted" else self.accepted - {edit}
        if verdict == "accepted":
            self._proven |= {edit} if any(seed in trial.targets and each.won for seed, each in trial.played) else set()
            self.latest |= dict(trial.played)
            self._results = {deal: each for deal, each in self._results.items() if deal[0] >= self.accepted}
        reason = reason or f"{rating.helps:.0%} likely to help, {rating.expected:+.3f} after {len(played)} episodes."
        self._decide(trial.candidate, verdict, reason, played)

    def _clears(self, edit: int, bar: float) -> bool:
        if (threshold := self.settings.threshold) == -math.inf:
            return True
        return self.ratings.helps(edit) >= bar and self.ratings.rate(edit, self.accepted).gain >= threshold

    def _mends(self, edit: int) -> bool:
        """Whether it wins half of the targets that the incumbent loses, and spoils nothing that the incumbent wins."""
        trial, results, both = self.open[edit], self._results, self.accepted | {edit}
        pairs = [(results.get((self.accepted, seed)), results.get((both, seed))) for seed in trial.targets]
        lost = [(old, new) for old, new in pairs if old and new and not old.won]
        held = [each.won for seed, each in trial.played if seed in self.latest and self.latest[seed].won]
        if not (lost and all(map(all, pairs)) and len(held) >= BYSTANDERS and all(held)):
            return False
        gain = fmean(new.score - old.score for old, new in lost)
        return 2 * sum(new.won for _, new in lost) >= len(lost) and gain >= self.settings.threshold

    def _idle(self, edit: int) -> bool:
        """Whether the incumbent leaves it too little to gain, however well it works."""
        trial = self.open[edit]
        enough = len(trial.played) >= max(SECOND_LOOK, trial.owed, len(trial.targets) + BYSTANDERS)
        return (
            enough
            and self.ratings.skill(self.accepted) > 0
            and self.ratings.rate(edit, self.accepted).gain < self.settings.threshold / 2
        )
