"""Proposes lessons as DSPy's own demonstrations."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ....programs.runtime.digest import digest
from ....programs.runtime.instructions import Demo, Prompts, demos_of
from ...core.candidates import Candidate, Proposal
from ..evidence import Evidence
from ..hindsight import Lesson

KIND = "demonstrations"
BATCH, BATCH_CHARS = 8, 4000  # the most that one edit adds, unless two demonstrations are longer
BELIEFS = 0.7, 0.4  # that a program's first demonstrations help, and that further ones do


def demonstrations(prompts: Prompts, evidence: Evidence, lineage: Sequence[Candidate]) -> Iterator[Proposal]:
    """First a spread of the answers. Later, examples that the program still gets wrong."""
    offered = [each.demos for each in lineage if each.verdict != "refused"]
    taken = {digest(demo) for demos in (demos_of(evidence.program), *offered) for own in demos.values() for demo in own}
    lessons = evidence.rng.sample(evidence.lessons, len(evidence.lessons))
    missed = spread(_missed(evidence, lessons))[: BATCH * 3 // 4] if taken else []
    demos, used = shown(evidence, [*missed, *spread(lessons)], BATCH, taken)
    if used:
        change = f"{len(used)} demonstrations from {evidence.hindsight().origin}."
        yield Proposal(
            {},
            {"kind": KIND, "change": change},
            demos=demos,
            belief=BELIEFS[bool(taken)],
            shown=[each.example for each in used if not each.moment],
        )


def _missed(evidence: Evidence, lessons: Sequence[Lesson]) -> list[Lesson]:
    """Those that the program got wrong when it last met them."""
    failed = {id(each.example) for each in evidence.failures}
    records = (each.trajectory for each in reversed(evidence.played) if each.trajectory)
    taken = {step.scene: step.action for record in records for step in record.steps}
    return [
        each
        for each in lessons
        if (
            taken.get(each.moment.step.scene, each.answer) not in each.right
            if each.moment
            else id(each.example) in failed
        )
    ]


def spread(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Distinct lessons. If there are few different answers, they take turns."""
    by_answer: defaultdict[str, dict[str, Lesson]] = defaultdict(dict)
    for lesson in lessons:
        by_answer[lesson.answer].setdefault(lesson.text or str(id(lesson)), lesson)
    if len(by_answer) > len(lessons) / 4:
        return list({lesson.text or id(lesson): lesson for lesson in lessons}.values())
    turns = itertools.zip_longest(*(own.values() for own in by_answer.values()))
    return [lesson for turn in turns for lesson in turn if lesson]


def shown(
    evidence: Evidence, lessons: Iterable[Lesson], count: int, taken: Iterable[str] = ()
) -> tuple[dict[str, list[Demo]], list[Lesson]]:
    """The first lessons that fit, as each predictor's demonstrations. `taken` are digests of ones to pass over."""
    demos: defaultdict[str, list[Demo]] = defaultdict(list)
    used, seen, chars = [], set(taken), Counter[str]()
    for lesson in itertools.islice(lessons, 8 * count):
        calls = {
            name: demo
            for name, demo in evidence.calls(lesson).items()
            if digest(demo) not in seen and (len(demos[name]) < 2 or chars[name] + size(demo) <= BATCH_CHARS)
        }
        for name, demo in calls.items():
            demos[name].append(demo)
            seen.add(digest(demo))
            chars[name] += size(demo)
        used += [lesson] * bool(calls)
        if len(used) == count:
            break
    return {name: own for name, own in demos.items() if own}, used


def size(demo: Demo) -> int:
    """In characters. A picture or a sound counts as a paragraph."""
    return sum(len(value) if isinstance(value, str) else min(len(str(value)), 1000) for value in demo.values())
