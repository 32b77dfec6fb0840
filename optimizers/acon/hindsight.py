"""Which facts an agent turned out to need, and at which compression each disappeared. It costs no model call.

A needed word is one that a winning episode's action holds, and that neither the mission nor the agent's habits explain.
A fact is the sentence of a compressor's input that gave such a word.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import dspy

from ...programs import Step
from ...programs.compression.context import Compression
from ...programs.compression.guidelines import HISTORY, Compressed, replaced
from ..core.rollout import Rollout

HABITUAL = 0.8  # the share of all episodes whose actions hold a word, from which it is no fact of one task
MOST_FACTS = 12  # of one compression; the rarest words come first
SENTENCE_CHARS = 240
SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|\n")
SPEAKER = re.compile(r"^(USER|ASSISTANT): ")

type Task = tuple[str, int]  # an environment and a seed


def task_of(example: dspy.Example) -> Task:
    return example.env, example.seed


@dataclass(frozen=True)
class Attempt:
    """An episode, whether this search played it or an earlier run did."""

    task: Task
    won: bool
    steps: Sequence[Step]
    calls: Sequence[Compressed] = ()
    report: str = ""  # what its evaluator found wrong

    @classmethod
    def of(cls, rollout: Rollout, compression: Compression) -> Self:
        task, played = task_of(rollout.example), rollout.trajectory
        if played is None:
            return cls(task, False, ())
        return cls(task, rollout.won, played.steps, compression.calls(played), rollout.feedback or played.report)

    def calls_of(self, compressor: str) -> list[Compressed]:
        """Those that took effect."""
        return [call for call in self.calls if call.compressor == compressor and call.result]


class Fact(NamedTuple):
    sentence: str
    words: frozenset[str]  # the needed ones
    action: str  # that needed them

    def kept_in(self, text: str) -> bool:
        return self.words <= words_of(text)


@dataclass(frozen=True)
class Case:
    """A compression, with the facts that its result had to keep."""

    task: Task
    call: Compressed
    facts: Sequence[Fact]
    restored: Sequence[Fact] = ()  # those that had been lost before, and are put back into its previous summary

    @property
    def lost(self) -> list[Fact]:
        """The facts that disappeared here."""
        gone = {fact.sentence for fact in self.restored}
        return [fact for fact in self.facts if fact.sentence not in gone and not fact.kept_in(self.call.result)]

    @property
    def carried(self) -> list[Fact]:
        """The facts that came in the previous summary."""
        return [fact for fact in self.facts if fact.kept_in(self.call.inputs.get("prev_summary", ""))]

    def score(self, result: str) -> float:
        """The share of the facts that a result keeps. One that shortens nothing is worth nothing."""
        if not 0 < len(result) < len(replaced(self.call.inputs)):
            return 0.0
        return sum(fact.kept_in(result) for fact in self.facts) / len(self.facts) if self.facts else 1.0


@functools.lru_cache(4096)
def words_of(text: str) -> frozenset[str]:
    return frozenset(
        word for word in map(str.casefold, re.findall(r"\w+", text)) if len(word) > 2 or not word.isalpha()
    )


def habits_of(attempts: Sequence[Attempt]) -> frozenset[str]:
    counts = Counter(word for each in attempts for word in {w for step in each.steps for w in words_of(step.action)})
    return frozenset(word for word, times in counts.items() if times >= HABITUAL * len(attempts))


def parting(good: Attempt, other: Attempt) -> int:
    """The first step at which two episodes act differently."""
    pairs = enumerate(zip(good.steps, other.steps, strict=False))
    return next((at for at, (a, b) in pairs if a.action != b.action), min(len(good.steps), len(other.steps)))


def cases_of(compressor: str, attempt: Attempt, good: Attempt, habits: frozenset[str]) -> Iterator[Case]:
    """Each compression of an episode, judged by what `good` did afterwards. That may be the same episode.

    A fact that is lost once is put back into the next previous summary, so that carrying it on can be tried too.
    """
    uses = {word: at for at, step in enumerate(good.steps) for word in words_of(step.action) - habits}  # the last
    parted, known = parting(good, attempt), []
    for call in attempt.calls_of(compressor):
        # Once two episodes have parted, their steps no longer correspond.
        since, summary = min(call.step, parted), call.inputs.get("prev_summary", "")
        known = known if compressor == HISTORY else []
        if restored := [fact for fact in known if not fact.kept_in(summary)]:
            call = call._replace(inputs=call.inputs | {"prev_summary": written(known)})
        text = replaced(call.inputs)
        needed = {word for word in words_of(text) - words_of(call.inputs["task"]) if uses.get(word, -1) >= since}
        # A fact's own sentence goes first, since it is a better source than a summary's wording of it.
        sources = [fact.sentence for fact in known]
        known = _facts(sources, sentences(text), {word: good.steps[uses[word]] for word in sorted(needed)})
        yield Case(attempt.task, call, known, restored)


def written(facts: Iterable[Fact]) -> str:
    return "\n".join(fact.sentence for fact in facts)


def sentences(text: str) -> list[str]:
    return [bare for each in SENTENCE_END.split(text) if (bare := SPEAKER.sub("", each).strip())]


def excerpt(text: str, facts: Sequence[Fact], chars: int) -> str:
    """About `chars` of a text: the facts that it holds, each with what stands around it, or else its end."""
    if len(text) <= chars:
        return text
    places = sorted((at, at + len(fact.sentence)) for fact in facts if (at := text.find(fact.sentence)) >= 0)
    places = places or [(len(text) - chars, len(text))]
    margin = max(0, chars - sum(end - begin for begin, end in places)) // (2 * len(places))
    parts, done = [], 0
    for begin, end in places:
        begin = (text.find(" ", begin - margin, begin) + 1 or begin) if begin > margin else 0  # whole words only
        end = max(end, text.rfind(" ", end, end + margin)) if end + margin < len(text) else len(text)
        begin, end = max(done, begin), max(done, end)
        parts += [" [...] "] * (begin > done) + [text[begin:end]]
        done = end
    return "".join(parts + [" [...]"] * (done < len(text))).strip()


def _facts(preferred: Sequence[str], others: Sequence[str], uses: dict[str, Step]) -> list[Fact]:
    """Of the sentences that hold a word, its source is the one most like the step that used it."""
    places = {sentence: at for at, sentence in enumerate(dict.fromkeys([*preferred, *others]))}
    holders: dict[str, list[str]] = {word: [] for word in uses}
    for sentence in places:
        for word in words_of(sentence) & uses.keys():
            holders[word].append(sentence)
    sources: dict[str, list[str]] = {}
    for word in sorted(filter(holders.__getitem__, uses), key=lambda word: len(holders[word])):
        cues = words_of(uses[word].action) | words_of(uses[word].scene)
        source = max(holders[word], key=lambda sentence: (sentence in preferred, len(cues & words_of(sentence))))
        sources.setdefault(source, []).append(word)
    facts = []
    for source in sorted(list(sources)[:MOST_FACTS], key=places.__getitem__):
        sentence = _around(source, rarest := sources[source][0])
        facts.append(Fact(sentence, words_of(sentence).intersection(sources[source]), uses[rarest].action))
    return facts


def _around(sentence: str, word: str) -> str:
    """A long line, as of JSON, is cut to the part around a word."""
    if len(sentence) <= SENTENCE_CHARS:
        return sentence
    found = next(each for each in re.finditer(r"\w+", sentence) if word in words_of(each[0]))
    return sentence[max(0, found.start() - SENTENCE_CHARS // 2) : found.end() + SENTENCE_CHARS // 2]
