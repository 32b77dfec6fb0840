"""Tries an agent's edits on labelled steps, at one step each, before any of them costs an episode."""

import itertools
from collections.abc import Iterable, Sequence

from ...core.candidates import Proposal
from ...core.confirmation import lead
from ..evidence import Evidence
from ..hindsight import Lesson
from .demonstrations import spread

LOOK = 12  # steps in the first look at an edit, and in the second
GOOD = 0.7  # the share of right steps from which one look cannot tell two programs apart
CLEAR = 2  # steps that an edit must gain to be believed in, since any change of a prompt flips one now and then


class Screening:
    def __init__(self, evidence: Evidence, lessons: Sequence[Lesson]) -> None:
        self._evidence, self._steps = evidence, spread(evidence.rng.sample(lessons, len(lessons)))
        self._before: dict[Lesson, bool] = {}  # whether the incumbent takes each step right

    def judged(self, proposal: Proposal) -> Proposal:
        """The edit, believed in or refused by the outcome, unless these steps have nothing left to tell."""
        steps = self._unseen(proposal)
        if all(before := self._incumbent(steps)):
            return proposal
        # The incumbent's misses come first: an edit that has spoilt as many steps as it mended cannot get ahead.
        steps, after = sorted(steps[: len(before)], key=self._before.__getitem__), list[bool]()
        before.sort()
        for end in (*range(before.count(False), len(steps), LOOK // 2), len(steps)):
            after += self._evidence.screen(steps[len(after) : end], proposal)
            if sum(after) <= sum(before[:end]):
                break
        _rate(proposal, before[: len(after)], after)
        return proposal

    def best(self, alternatives: Iterable[Proposal]) -> Proposal | None:
        """The one that takes the most steps right. The earlier wins a tie, and a flawless one ends the search."""
        best, most = None, -1.0
        for proposal in alternatives:
            steps = self._unseen(proposal)
            if all(before := self._incumbent(steps)):
                break
            after = self._evidence.screen(steps[:LOOK], proposal)
            hopeful = 1 - after.count(False) / len(steps) > most
            if len(before) > LOOK or sum(after) >= GOOD * len(after):
                after += self._evidence.screen(steps[LOOK:], proposal) if hopeful else []
            if hopeful and (share := sum(after) / len(after)) > most:
                best, most = proposal, share
                _rate(proposal, before, after[: len(before)])
            if most == 1:
                break
        return best

    def _unseen(self, proposal: Proposal) -> list[Lesson]:
        """Steps that the edit does not show, as long as there are enough of them."""
        demos = [demo for own in proposal.demos.values() for demo in own]
        unseen = (each for each in self._steps if not any(d in demos for d in self._evidence.calls(each).values()))
        return list(dict.fromkeys([*itertools.islice(unseen, 2 * LOOK), *self._steps[:LOOK]]))[: 2 * LOOK]

    def _incumbent(self, steps: Sequence[Lesson]) -> list[bool]:
        """How it does in the first look, and in the second too if it is good."""
        right: list[bool] = []
        for some in itertools.batched(steps, LOOK, strict=False):
            asked = [each for each in some if each not in self._before]
            self._before |= zip(asked, self._evidence.screen(asked), strict=True)
            right += map(self._before.__getitem__, some)
            if sum(right) < GOOD * len(right):
                break
        return right


def _rate(proposal: Proposal, before: Sequence[bool], after: Sequence[bool]) -> None:
    differences = [new - old for old, new in zip(before, after, strict=True)]
    proposal.notes["screening"] = record = f"{sum(after)} of {len(after)} labelled steps right, against {sum(before)}"
    proposal.belief = min(0.98, 0.35 + 0.27 * lead(differences)) if sum(differences) >= CLEAR else None
    proposal.flaw = proposal.flaw or f"It took {record}." * (sum(differences) <= 0)
