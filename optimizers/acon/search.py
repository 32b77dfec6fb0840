"""One step of ACON's search: gather evidence, propose edits, screen them on single compressions, and race the best."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import NamedTuple, cast

import dspy

from ...metrics import context_figures
from ...programs import Usage
from ...programs.compression.context import Compression, compressed
from ...programs.compression.guidelines import HISTORY, fault_of
from ...programs.runtime.context import current
from ...programs.runtime.digest import digest
from ...programs.runtime.failures import Refused
from ...programs.runtime.instructions import Demos, Prompts, demos_of, prompts_of
from ..core.candidates import Candidate, Verdict
from ..core.caps import MOST, Reserve
from ..core.confirmation import FIRST_LOOK
from ..core.events import Best, CycleBegan, Judged, Noted, emit
from ..core.rollout import Rollout
from ..core.rollouts import Episode, Rollouts
from ..core.selection import FEWEST, Paired, select
from .hindsight import Attempt, Case, Task, cases_of, habits_of, task_of
from .proposing import Finding, Reflection, demonstrable, demonstration
from .settings import AconSettings

SLOWER = 1.5  # times the steps, from which a task that passes both ways counts as harmed
TIE = 1e-3  # the weight of tokens in the utility step, where they only break ties
COMPRESSOR_SHARE = 0.1  # what its tokens weigh beside the agent's, since it is meant to end as a small model
SAVING = 0.95  # the most of the tokens that a guideline may need, unless it passes more tasks
FINALISTS, NEAR = 3, 0.2  # the most that a race begins with, and how far their screening may be behind the best


class Variant(NamedTuple):
    prompts: Prompts
    demos: Demos


class Entry(NamedTuple):
    candidate: Candidate
    variant: Variant


@dataclass
class Evidence:
    goal: str
    cases: list[Case] = field(default_factory=list)
    analyses: list[Callable[[], Finding]] = field(default_factory=list)


class Enough(Exception):
    """The rest of the budget is needed for the confirmation."""


class Search:
    """`kept_back` episodes are left to confirm with. `recorded` ones are evidence for a compressor's first step."""

    def __init__(
        self,
        rollouts: Rollouts,
        settings: AconSettings,
        reflection: Reflection,
        lineage: list[Candidate],
        recorded: Sequence[Attempt],
        kept_back: int,
    ) -> None:
        self.rollouts, self.settings, self.reflection, self.lineage = rollouts, settings, reflection, lineage
        self.compression = cast(Compression, rollouts.program.compression)
        self.start = self.incumbent = Variant(prompts_of(rollouts.program), {})
        self.first: Sequence[Rollout] = ()  # the start's episodes
        self._kept_back, self._reserve, self._cut_short = kept_back, Reserve(rollouts, "acon", settings.seed), False
        self._whole = {each.task: each for each in sorted(recorded, key=lambda each: each.won) if not each.calls}
        self._recorded = {
            name: [each for each in recorded if each.calls_of(name)] for name in self.compression.compressors
        }

    def run(self, examples: Sequence[dspy.Example]) -> None:
        self._paired: Paired[Variant] = Paired(examples, self.play)
        plan = list(itertools.product(self.compression.compressors, self.settings.steps)) * int(self.settings.limits[0])
        try:
            self._places = range(self._affordable(len(examples)) if plan else 0)
            for cycle, (name, stage) in enumerate(plan, 1):
                self._step(cycle, name, stage)
        except Enough:
            self._cut_short = True
            for candidate in self.lineage:
                if candidate.verdict == "open":
                    _judge(candidate, "undecided", "The budget was spent.")
            emit(Noted("The search ends here, since the rest of the budget is needed to confirm its result."))

    @property
    def obstacle(self) -> str:
        """Why no candidate was accepted, and what would help."""
        verdicts = {each.verdict for each in self.lineage}
        if not self.settings.limits[0]:
            return "cycles is 0."
        if self._cut_short or "undecided" in verdicts:
            return "the budget ended before a candidate beat the start, so raise it."
        if not any(Attempt.of(each, self.compression).calls for each in self.first):
            return "nothing was ever compressed, so lower the threshold."
        if not (wins(self.first) or any(each.won for each in self._whole.values())):
            return (
                "no task was passed"
                + ", even without compression" * bool(self._whole)
                + ", so improve the agent first."
            )
        if not verdicts:
            return "compression harmed no task, so there was nothing to learn."
        if len(self._places) < FEWEST:
            return f"a guideline must show itself on {FEWEST} tasks, so give more examples, tasks or episodes."
        return f"none of {len(self.lineage)} candidates beat the start, so try more tasks or a stronger reflection_lm."

    def play(self, variant: Variant, example: dspy.Example) -> Episode:
        return self.rollouts.start(variant.prompts, example, demos=variant.demos or None)

    def _affordable(self, most: int) -> int:
        """How many tasks the caps pay for, judged by what the first of them cost."""
        if not (allowance := current().allowance):
            return most
        share = (1 - MOST) / self.settings.per_task(len(self.compression.compressors))
        for count in range(FEWEST, most, FEWEST):
            self._paired.play([self.start], range(count))
            if (
                self.rollouts.once(
                    lambda: max(allowance.used.values()), "acon", self.settings.seed, allowance.caps, count
                )
                > share
            ):
                return count
        return most

    def _step(self, cycle: int, name: str, stage: str) -> None:
        self._afford(self._paired.unplayed(self.incumbent) - len(self._paired.examples) + len(self._places))
        (played,) = self._paired.play([self.incumbent], self._places)
        self.first = self.first or played
        self._announce(played)
        emit(CycleBegan(cycle))
        rng, recorded = random.Random(f"{self.settings.seed} {cycle}"), self._recorded.pop(name, [])
        attempts = [Attempt.of(rollout, self.compression) for rollout in played]
        evidence = (self._failures if stage == "ut" else self._excesses)(name, attempts, recorded)
        if not evidence.analyses:
            return emit(Noted(f"Step {cycle} ({stage}): no episode has anything to teach the {_said(name)}."))
        rng.shuffle(evidence.cases)
        shown = demonstrable(evidence.cases, self.settings.demonstrations)
        self._afford()
        with self.rollouts.within(self.rollouts.scope("acon", self.settings.seed, cycle, self.incumbent)):
            entries = self._propose(cycle, name, stage, evidence, shown, rng)
            self._afford()
            entries = self._screen(entries, name, stage, _to_screen(evidence.cases, shown, self.settings.screened))
        return self._race(entries, played, stage)

    def _afford(self, episodes: int = 0) -> None:
        if self._reserve.reached(min(self._kept_back, 2 * FIRST_LOOK)) or episodes > self._left:
            raise Enough

    @property
    def _left(self) -> float:
        return self.rollouts.left - self._kept_back

    def _failures(self, name: str, attempts: Sequence[Attempt], recorded: Sequence[Attempt]) -> Evidence:
        """The tasks that compression harmed. None is played without it if earlier runs have shown such tasks."""

        def harmed(each: Attempt) -> bool:
            whole = self._whole.get(each.task)
            slow = whole and self.settings.slow_tasks and len(each.steps) >= SLOWER * len(whole.steps)
            return bool(whole and whole.won and (slow or not each.won))

        doubtful = [each for each in attempts if each.calls_of(name) and (self.settings.slow_tasks or not each.won)]
        if not any(map(harmed, recorded)):
            self._play_whole({each.task for each in doubtful} - self._whole.keys())
        doubtful += recorded
        evidence = Evidence("Keep what the agent turned out to need.")
        habits = habits_of([*attempts, *recorded, *self._whole.values()])
        for attempt in filter(harmed, doubtful):
            cases = list(cases_of(name, attempt, self._whole[attempt.task], habits))
            losses = [partial(self.reflection.loss, case, attempt) for case in cases if case.lost]
            evidence.cases += cases
            evidence.analyses += losses or [
                partial(self.reflection.divergence, name, self._whole[attempt.task], attempt)
            ]
        if not evidence.analyses and name == HISTORY:
            failed = [each for each in doubtful if not each.won and each.task in self._whole]
            evidence.analyses = [partial(self.reflection.divergence, name, self._whole[a.task], a) for a in failed]
        return evidence

    def _play_whole(self, tasks: set[Task]) -> None:
        whole = compressed(self.rollouts.program, "none")
        examples = [each for each in self._paired.examples if task_of(each) in tasks]
        futures = [
            self.rollouts.trace(whole, example, digest("whole", prompts_of(whole), example.toDict()))
            for example in examples[: int(min(len(examples), self._left))]
        ]
        self._whole |= {task_of(f.result().example): Attempt.of(f.result(), whole.compression) for f in futures}

    def _excesses(self, name: str, attempts: Sequence[Attempt], recorded: Sequence[Attempt]) -> Evidence:
        everything = [*attempts, *recorded]
        habits = habits_of(everything)
        found = [(case, each) for each in everything if each.won for case in cases_of(name, each, each, habits)]
        length = fmean([len(case.call.result) for case, _ in found] or [0])
        goal = f"Its results average {length:.0f} characters. Make them shorter, and lose nothing that the agent uses."
        return Evidence(goal, [case for case, _ in found], [partial(self.reflection.excess, *pair) for pair in found])

    def _propose(
        self, cycle: int, name: str, stage: str, evidence: Evidence, shown: Sequence[Case], rng: random.Random
    ) -> list[Entry]:
        """Every other guideline is a question, if there are facts to ask for. The rest are rewritten from analyses."""
        settings, guideline = self.settings, self.incumbent.prompts[name]
        telling = [case for case in evidence.cases if case.facts]
        questions = math.ceil(settings.candidates / 2) if telling else 0
        places = range(len(evidence.analyses))
        samples = [
            rng.sample(places, min(settings.analyses, len(places))) for _ in range(settings.candidates - questions)
        ]
        wanted = sorted(set(itertools.chain(*samples)))
        findings = dict(zip(wanted, self.rollouts.gather([evidence.analyses[at] for at in wanted]), strict=True))
        read = [[findings[at] for at in sample] for sample in samples]
        texts = self.rollouts.gather(
            [partial(self.reflection.question, rng.sample(telling, len(telling))) for _ in range(questions)]
            + [partial(self.reflection.rewrite, name, guideline, each, evidence.goal, n) for n, each in enumerate(read)]
        )
        lost = "\n".join(dict.fromkeys(fact.sentence for case in telling[:10] for fact in case.lost or case.facts))
        edits = [(text, False, "a question for the facts that the agent needed", lost) for text in texts[:questions]]
        for text, each in zip(texts[questions:], read, strict=True):
            edits.append((text, False, f"a rewrite from {len(each)} analyses", "\n".join(map(str, each))))
        if shown:
            origin = f"{len(shown)} demonstrations from hindsight"
            edits.append((guideline, True, origin, lost))
            edits += [(text, True, f"{edits[0][2]}, with {origin}", lost) for text in texts[:questions][:1] if text]

        entries: list[Entry] = []
        for text, demonstrated, origin, findings in edits:
            demos = {name: [demonstration(case, text) for case in shown]} if demonstrated else {}
            variant = Variant(self.incumbent.prompts | {name: text}, {**self.incumbent.demos, **demos})
            notes = {"kind": stage, "module": name, "change": origin, "findings": findings}
            builds_on = tuple(each.number for each in self.lineage if each.verdict == "accepted")
            candidate = Candidate(cycle, self.incumbent.prompts, variant.prompts, notes, Usage(), demos=demos)
            candidate.number, candidate.builds_on = len(self.lineage) + 1, builds_on
            self.lineage.append(candidate)
            if fault := fault_of(name, text) if text else "The reply was empty or cut off.":
                _judge(candidate, "refused", fault)
            elif variant in (self.incumbent, *(other.variant for other in entries)):
                _judge(candidate, "refused", "It repeats another.")
            else:
                entries.append(Entry(candidate, variant))
        return entries

    def _screen(self, entries: list[Entry], name: str, stage: str, cases: Sequence[Case]) -> list[Entry]:
        """The entries that are worth episodes, best first. Each makes one call for each case."""
        if not (cases and entries):
            return entries
        variants = [self.incumbent, *(entry.variant for entry in entries)]
        works = [partial(self._compress, variant, name, case) for variant in variants for case in cases]
        rows = list(itertools.batched(self.rollouts.gather(works), len(cases), strict=True))
        score, *scores = [fmean(map(Case.score, cases, row, strict=True)) for row in rows]
        length, *lengths = [fmean(map(len, row)) for row in rows]
        raced = self.settings.selection == "race"
        bar, passed = max(score, max(scores) - NEAR) if raced else score, []
        for at in sorted(range(len(entries)), key=lambda at: (-scores[at], lengths[at])):
            candidate = entries[at].candidate
            candidate.statistics = {"facts_kept": scores[at], "result_chars": lengths[at]}
            hopeful = scores[at] >= bar and (stage == "ut" or lengths[at] < length)
            if hopeful and not (raced and len(passed) == FINALISTS):
                passed.append(entries[at])
            else:
                reason = f"In {len(cases)} compressions it kept {scores[at]:.0%} of the facts in {lengths[at]:.0f} "
                reason += f"characters, against {score:.0%} in {length:.0f}." + " Others did better." * (
                    scores[at] > score
                )
                _judge(candidate, "refused", reason)
        return passed

    def _compress(self, variant: Variant, name: str, case: Case) -> str:
        try:
            return self.compression.shorten(self.rollouts.variant(*variant), name, case.call.inputs)
        except Refused:
            return ""

    def _race(self, entries: Sequence[Entry], played: Sequence[Rollout], stage: str) -> None:
        value, spent = valuing(TIE if stage == "ut" else self.settings.cost_weight, played), 0

        def play(some: Sequence[Entry], places: range, paying: bool = True) -> list[list[float]]:
            nonlocal spent
            if paying:
                self._afford()
                spent += len(some) * len(places)
            return [list(map(value, own)) for own in self._paired.play([each.variant for each in some], places)]

        race = partial(
            select, list(map(value, played)), entries, raced=self.settings.selection == "race", early=stage == "ut"
        )
        try:
            choice = race(play, budget=self._left)
        except Enough:  # the rounds that were played decide
            choice = race(partial(play, paying=False), budget=spent)
        for index, ((candidate, variant), values) in enumerate(zip(entries, choice.values, strict=True)):
            if not values:
                _judge(candidate, "undecided", "The budget was spent.")
                continue
            (own,), other = self._paired.play([variant], range(len(values))), played[: len(values)]
            candidate.statistics |= {"episodes": len(own), "success_rate": wins(own) / len(own)}
            candidate.statistics["relative_tokens"] = relative_cost(own, other)
            accepted = index == choice.winner and is_better(own, other)
            _judge(candidate, "accepted" if accepted else "rejected", f"It {record(own, other, 'tasks')}.", own)
            if accepted:
                self.incumbent = variant
                self._announce(own)

    def _announce(self, played: Sequence[Rollout]) -> None:
        program = self.rollouts.variant(*self.incumbent)
        emit(Best(self.incumbent.prompts, fmean(each.score for each in played), program if demos_of(program) else None))


def valuing(weight: float, usual: Sequence[Rollout]) -> Callable[[Rollout], float]:
    """Success, less `weight` times the tokens, as a share of those of the `usual` episodes."""
    unit = fmean(map(_cost, usual)) or 1
    return lambda rollout: rollout.won - weight * (_cost(rollout) / unit if rollout.trajectory else 1)


def wins(rollouts: Sequence[Rollout]) -> int:
    return sum(each.won for each in rollouts)


def is_better(own: Sequence[Rollout], other: Sequence[Rollout]) -> bool:
    """Whatever their values say, neither a trifling saving nor failing in fewer tokens is a gain."""
    return wins(own) > wins(other) or (wins(own) > 0 and relative_cost(own, other) <= SAVING)


def relative_cost(own: Sequence[Rollout], other: Sequence[Rollout]) -> float:
    return sum(map(_cost, own)) / (sum(map(_cost, other)) or 1)


def record(own: Sequence[Rollout], other: Sequence[Rollout], tasks: str) -> str:
    passed = f"passed {wins(own)} of {len(own)} {tasks} against {wins(other)}"
    return f"{passed}, with {relative_cost(own, other):.0%} of the tokens"


def _cost(rollout: Rollout) -> float:
    figures = context_figures(rollout.trajectory) if rollout.trajectory else {}
    return figures.get("agent_tokens", 0) + COMPRESSOR_SHARE * figures.get("compressor_tokens", 0)


def _to_screen(cases: Sequence[Case], shown: Sequence[Case], count: int) -> list[Case]:
    """In turn one that lost a fact and one that did not. Tasks that a demonstration gives away come last."""
    known = {case.task for case in shown}
    others = sorted(cases, key=lambda case: (not case.facts, case.task in known, case in shown))
    mixed = itertools.zip_longest(*([case for case in others if bool(case.lost) == lost] for lost in (True, False)))
    return list(filter(None, itertools.chain(*mixed)))[:count]


def _judge(candidate: Candidate, verdict: Verdict, reason: str, rollouts: Sequence[Rollout] = ()) -> None:
    candidate.verdict, candidate.reason = verdict, reason
    emit(Judged(candidate, rollouts))


def _said(name: str) -> str:
    return name.replace("_", " ")
