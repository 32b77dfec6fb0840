"""Proposes rules that are mined from lessons. Statistics find the words that matter; a model names what they share."""

import functools
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import dspy

from ....programs.runtime.instructions import Prompts, demos_of
from ...core.asking import Role
from ...core.candidates import Candidate, Proposal
from ..evidence import Evidence
from ..hindsight import Lesson
from ..hindsight.words import Clue
from .demonstrations import shown
from .mining import Rule, mine

KIND = "mined rules"
PRECISION, COVERAGE = 0.8, 0.2  # that rules must reach on cases that they were not mined from
NAMED = 3  # words of one answer, from which a name for them is sought
DEMOS = 12  # the most that go with rules: without any, a small model answers in the rules' form and not in its own


class Name(dspy.Signature):
    words: str = dspy.InputField()
    kind: str = dspy.OutputField()


class Sort(dspy.Signature):
    kinds: str = dspy.InputField()
    word: str = dspy.InputField()
    kind: str = dspy.OutputField()


class MinedRules:
    def __init__(self, lm: dspy.BaseLM | None, max_tokens: int) -> None:
        self._name = Role("analyzer", Name, "namer", lm, max_tokens)
        self._sort = Role("analyzer", Sort, "sorter", lm, max_tokens)

    def __call__(self, prompts: Prompts, evidence: Evidence, lineage: Sequence[Candidate]) -> Iterator[Proposal]:
        """The same rules in several forms, since models differ in which they follow. They are alternatives."""
        lessons = evidence.rng.sample(evidence.lessons, len(evidence.lessons))
        rules, covered, precision = mine([(lesson.text, lesson.right) for lesson in lessons if lesson.answer])
        if precision < PRECISION or covered < COVERAGE or not rules:
            return
        if not (module := [*evidence.calls(lessons[0])][-1:] or [*evidence.modules] * (len(prompts) == 1)):
            return
        names = self._names(rules, evidence)
        earlier = {
            line for each in lineage if each.notes.get("kind") == KIND for line in each.notes["rules"].splitlines()
        }
        kept = "\n".join(line for line in prompts[module[0]].splitlines() if line not in earlier)
        grouped = list(_grouped(rules, names))
        few, many = (_contrasts(lessons, groups, evidence.rng) for groups in (2, 4))
        forms = [(_arrows, few), (_sentences, many), (_arrows, [])]
        for write, some in [(write, []) for write, _ in forms[:2]] if demos_of(evidence.program) else forms:
            text, (demos, added) = "\n".join(write(grouped)), shown(evidence, some, len(some))
            change = f"{len(text.splitlines())} rules mined from {evidence.hindsight().origin}"
            change += f", and {len(added)} demonstrations." if added else "."
            yield Proposal(
                {module[0]: f"{kept}\n{text}"},
                {"kind": KIND, "module": module[0], "change": change, "rules": text},
                demos=demos,
                belief=0.4 + 0.5 * covered * precision,
                shown=[each.example for each in added if not each.moment],
            )

    def _names(self, rules: Sequence[Rule], evidence: Evidence) -> dict[str, str]:
        """For each answer that many words lead to, what they are, if the model can sort the words by that."""
        groups = {answer: words for answer, words in _words(rules).items() if len(words) >= NAMED}
        if not 2 <= len(groups) <= 8:
            return {}

        def ask(role: Role, choices: Sequence[str] = (), **inputs: str) -> str:
            return role(inputs=lambda _: inputs, choices={"kind": choices}).kind.strip(' ."*').lower()

        named = evidence.gather([functools.partial(ask, self._name, words=", ".join(each)) for each in groups.values()])
        if len(set(named)) < len(named) or not all(0 < len(name.split()) <= 3 for name in named):
            return {}
        trials = [(word, name) for words, name in zip(groups.values(), named, strict=True) for word in words[:NAMED]]
        sort = functools.partial(ask, self._sort, named, kinds=", ".join(sorted(named)))
        replies = evidence.gather([functools.partial(sort, word=word) for word, _ in trials])
        right = sum(name.removesuffix("s") in reply for reply, (_, name) in zip(replies, trials, strict=True))
        return dict(zip(groups, named, strict=True)) if right >= 0.85 * len(trials) else {}


type Condition = tuple[Sequence[str], bool]  # alternatives, and whether one of them must hold or none may


def _words(rules: Sequence[Rule]) -> dict[str, list[str]]:
    """For each answer, the phrases that lead to it by themselves."""
    words = defaultdict(list)
    for ((clue, _), *others), answer, _ in rules:
        if not others and clue.least is None:
            words[answer].append(clue.phrase)
    return words


def _grouped(rules: Sequence[Rule], names: Mapping[str, str]) -> Iterator[tuple[list[Condition], str]]:
    for answer, words in _words(rules).items():
        quoted = [f'"{word}"' for word in words]
        yield [([f"any {names[answer]} ({', '.join(words)}, ...)"] if answer in names else quoted, True)], answer
    for conditions, answer, _ in rules:
        if len(conditions) > 1 or any(clue.least is not None for clue, _ in conditions):
            yield [_condition(*each) for each in conditions], answer


def _condition(clue: Clue, holds: bool) -> Condition:
    if clue.least is None:
        return [f'"{clue.phrase}"'], holds
    return [clue.phrase.replace("#", f"{'at least' if holds else 'less than'} {clue.least:g}")], True


def _arrows(rules: Sequence[tuple[Sequence[Condition], str]]) -> list[str]:
    """A line for each phrase, in alphabetical order, as in a dictionary. Rules with several conditions come last."""
    lines = sorted(
        (
            len(conditions) > 1,
            ", ".join([first, *("not " * (not holds) + other for (other,), holds in conditions[1:])]),
            answer,
        )
        for conditions, answer in rules
        for first in conditions[0][0]
    )
    return [f"{text.replace('"', '')} -> {answer}" for _, text, answer in lines]


def _sentences(rules: Sequence[tuple[Sequence[Condition], str]]) -> list[str]:
    def clause(options: Sequence[str], holds: bool) -> str:
        return "not " * (not holds) + " or ".join(options)

    return [
        f"If the text has {' and '.join(itertools.starmap(clause, conditions))}, reply {answer}."
        for conditions, answer in rules
    ]


def _contrasts(lessons: Sequence[Lesson], groups: int, rng: random.Random) -> list[Lesson]:
    """Groups of lessons that read alike and differ in their answers, so that nothing but the rules explains those.

    Each group is as unlike the earlier ones as can be. Otherwise a model obeys only in scenes like those it is shown.
    """
    words = {lesson: frozenset(lesson.text.split()) for lesson in {each.text: each for each in lessons}.values()}
    chosen, anchors = list[Lesson](), [words[next(iter(words))]]
    while words and len(anchors) <= groups:
        nearest: dict[str, Lesson] = {}
        for lesson in sorted(words, key=lambda each: len(words[each] ^ anchors[-1])):
            nearest.setdefault(lesson.answer, lesson)
        if chosen and len(chosen) + len(nearest) > DEMOS:
            break
        chosen += (group := rng.sample([*nearest.values()][:DEMOS], min(DEMOS, len(nearest))))
        anchors.append(max(words.values(), key=lambda own: min(len(own ^ anchor) for anchor in anchors)))
        words = {lesson: own for lesson, own in words.items() if lesson not in group}
    return chosen
