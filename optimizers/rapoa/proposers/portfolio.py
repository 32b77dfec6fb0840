"""The default proposer: it asks the others, more often those whose edits are kept, and screens what they offer."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import dspy

from ....programs.runtime.instructions import Prompts
from ...core.asking import context_of, evidence_chars
from ...core.candidates import Candidate, Proposal
from ..evidence import Evidence, Proposer
from ..settings import Settings
from . import demonstrations, reflector, rules
from .screening import Screening

# The embedded model does not think before it answers, and one that runs away would write for half an hour.
SMALL_CONTEXT, SMALL_REPLIES = 8192, {"analyzer": 200, "mutator": 600}
LONG = 8  # steps in an episode, from which it costs more than a reflection does
STALLED = 3  # reflections that screening has refused, after which they are left to the race
WORTHWHILE = 0.35  # the chance of being kept, as drawn from a kind's record, at which it is asked for an edit


class Portfolio:
    explores = waits = True

    def __init__(self, settings: Settings, lms: Mapping[str, dspy.BaseLM | None]) -> None:
        self._screening, shown = settings.short_looks, Counter[int]()
        tokens = {"analyzer": settings.analyzer_tokens, "mutator": settings.mutator_tokens}
        self.proposers: dict[str, Proposer] = {
            rules.KIND: rules.MinedRules(lms["analyzer"], tokens["analyzer"]),
            demonstrations.KIND: demonstrations.demonstrations,
        }
        for kind, role in zip(reflector.KINDS, tokens, strict=True):
            if (context_of(lms[role]) or math.inf) <= SMALL_CONTEXT:
                tokens[role] = min(tokens[role], SMALL_REPLIES[role])
            chars = evidence_chars(settings, lms[role])
            self.proposers[kind] = reflector.Reflector(kind, lms[role], tokens[role], chars, shown)
        self._mined = 0  # lessons, when rules were last mined

    def __call__(self, prompts: Prompts, evidence: Evidence, lineage: Sequence[Candidate]) -> Iterator[Proposal]:
        if not evidence.failures:
            return
        steps = [each for each in evidence.lessons if each.moment and self._screening]
        screening = Screening(evidence, steps)
        for kind in self._due(evidence, lineage):
            offers = (each for each in self.proposers[kind](prompts, evidence, lineage) if isinstance(each, Proposal))
            if not steps or (kind in reflector.KINDS and _stalled(lineage)):
                yield from itertools.islice(offers, 1 if kind == rules.KIND else None)
                continue
            for proposal in [screening.best(offers)] if kind == rules.KIND else map(screening.judged, offers):
                if proposal is not None:
                    yield proposal
                    if (proposal.belief or 0) > 0.9:
                        return  # further edits are better built on this one

    def _due(self, evidence: Evidence, lineage: Sequence[Candidate]) -> list[str]:
        """The kinds to ask now. One that has an edit on trial waits, and the others' chances follow their records."""
        on_trial = [each for each in lineage if each.verdict == "open"]
        if any((each.belief or 0) > 0.9 for each in on_trial):
            return []
        busy, chances, due = {each.notes.get("kind") for each in on_trial}, {}, []
        for kind in self.proposers:
            verdicts = [each.verdict for each in lineage if each.notes.get("kind") == kind]
            kept, lost = verdicts.count("accepted"), sum(each in ("rejected", "refused") for each in verdicts)
            chances[kind] = evidence.rng.betavariate(1 + kept, 1 + 2 * lost) if verdicts else 1
        if rules.KIND not in busy and len(evidence.lessons) > 1.5 * self._mined:
            self._mined = len(evidence.lessons)
            due.append(rules.KIND)
        if demonstrations.KIND not in busy and chances[demonstrations.KIND] > WORTHWHILE:
            due.append(demonstrations.KIND)
        # Two reflections on the same instructions may write the same rules twice. But if hindsight has stalled and
        # episodes are long, ideas are the cheaper part, and each episode should test several.
        asked = max(reflector.KINDS, key=chances.__getitem__)
        steps = fmean(len(each.trajectory.steps) if each.trajectory else 1 for each in evidence.played)
        free = busy.isdisjoint(reflector.KINDS) and (chances[asked] > WORTHWHILE or not on_trial)
        if free or (steps >= LONG and _stalled(lineage)):
            due.append(asked)
        return due


def _stalled(lineage: Sequence[Candidate]) -> bool:
    """A dozen steps cannot show a rule for a rare case, or one that pays only over a whole episode."""
    since = itertools.takewhile(lambda each: each.verdict != "accepted" or "screening" not in each.notes, lineage[::-1])
    return sum(each.verdict == "refused" and each.notes.get("kind") in reflector.KINDS for each in since) >= STALLED
