"""Proposes what a model learns from many failures at once, shown beside the successes that are most like them."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import dspy

from ....programs.runtime.adapter import Block
from ....programs.runtime.instructions import Prompts
from ...core.asking import Role
from ...core.candidates import Candidate, Proposal
from ...core.rollout import Rollout
from ...core.transcripts import clip, write_episode
from ..evidence import Evidence
from ..hindsight import Lesson

KINDS = ADDING, REWRITING = "reflection", "rewrite"  # the kinds of edit
FEWEST, MOST = 10, 40  # failures in a question; it grows while the model's edits are kept
LEAST_CHARS = 2400  # of evidence in a question
MODULES = 3  # that are asked about in one cycle
TRIES = 2  # questions that one example's failure may be shown in
# What a model says about its edit, and the module should not read: "Here are the rules:", "Lines to add:".
PREAMBLE = re.compile(
    r"(?im)^request:.*\n|^(here (is|are)|.*\b(instructions?|module))\b.*:\W*\n"
    r"|^[^\n:]*\b(add the following|new instructions|(rules?|instructions?|lines) (to add|(to|should) be added))\b"
    r"[^\n:]*:\**\s*"
)


class Reflect(dspy.Signature):
    world_rules: str | None = dspy.InputField()
    module: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    tried_in_vain: str | None = dspy.InputField()
    cases: str = dspy.InputField()
    request: str = dspy.InputField()
    text: str = Block("the text")


class Reflector:
    """Adds rules to a module's instructions, or if `kind` is `REWRITING`, writes them anew."""

    def __init__(self, kind: str, lm: dspy.BaseLM | None, max_tokens: int, chars: int, shown: Counter[int]) -> None:
        """`shown` counts the questions that each example's failure has been in."""
        self.kind, self._chars = kind, max(LEAST_CHARS, chars)
        role, prompt = ("analyzer", "extender") if kind == ADDING else ("mutator", "reviser")
        self._ask, self._shown = Role(role, Reflect, prompt, lm, max_tokens), shown

    def __call__(self, prompts: Prompts, evidence: Evidence, lineage: Sequence[Candidate]) -> Iterator[Proposal]:
        own = [each for each in lineage if each.notes.get("kind") in (ADDING, REWRITING)]
        count = min(MOST, FEWEST * 2 ** sum(each.verdict == "accepted" for each in own))
        failures = [each for each in evidence.failures if self._shown[id(each.example)] < TRIES]
        if not failures:
            return
        failures = _alike(sorted(failures, key=lambda each: self._shown[id(each.example)]), count)
        self._shown.update(id(each.example) for each in failures)
        modules = evidence.rng.sample(evidence.modules, min(MODULES, len(evidence.modules)))
        lessons = evidence.rng.sample(evidence.lessons, min(len(evidence.lessons), count))  # no thread may draw
        works = [functools.partial(self._edit, name, prompts, evidence, own, failures, lessons) for name in modules]
        yield from (each for each in evidence.gather(works) if each is not None)

    def _edit(
        self,
        module: str,
        prompts: Prompts,
        evidence: Evidence,
        own: Sequence[Candidate],
        failures: Sequence[Rollout],
        lessons: Sequence[Lesson],
    ) -> Proposal | None:
        signature = dict(evidence.program.named_predictors())[module].signature
        vain = [clip(c.notes["change"], 200) for c in own if c.verdict == "rejected" and c.notes["module"] == module]
        inputs = {
            "world_rules": evidence.rules,
            "module": f"{module} (reads {_fields(signature.input_fields)}; writes {_fields(signature.output_fields)})",
            "current_instructions": prompts[module],
            "tried_in_vain": "\n".join(f"- {each}" for each in vain[-3:]) or None,
            "request": "Write the lines to add." if self.kind == ADDING else "Write the new instructions.",
        }
        reply = self._ask(
            inputs=lambda share: (
                inputs | {"cases": _cases(evidence, module, failures, lessons, int(self._chars * share))}
            )
        )
        text = re.sub(r"(?m)^(```\w*|</?(new_)?instructions?>)\s*$", "", reply.text)
        text = text.partition("\nCases:")[0].strip()  # a small model may go on to copy its question
        if len(text) > 3 * self._ask.max_tokens:  # it may have been cut off
            text = text.rpartition("\n")[0] if self.kind == ADDING else ""
        text = PREAMBLE.sub("", text).strip()
        if text.strip(' ."').lower() in ("", "none"):
            return None
        known = [_words(line) for line in prompts[module].splitlines()]
        lines = {frozenset(_words(line)): line.rstrip() for line in text.splitlines()}
        added = "\n".join(line for words, line in lines.items() if not any(words <= other for other in known))
        notes = {
            "kind": self.kind,
            "module": module,
            "change": clip(" ".join(added.split()), 400) or "It is shortened.",
        }
        notes["origin"] = f"{self.kind} on {len(failures)} failures, by the {self._ask.role}"
        new = f"{prompts[module]}\n{added}" if self.kind == ADDING else text
        return Proposal({module: new}, notes, targets=[each.example for each in failures])


def _cases(evidence: Evidence, module: str, failures: Sequence[Rollout], lessons: Sequence[Lesson], chars: int) -> str:
    """The failures, the successes nearest to them, and what hindsight knows of other questions."""
    won = [each for each in evidence.played if each.won]
    # A module that never wins has not grasped its task, and its replies would only distract.
    if (
        not won
        and evidence.cycle == 1
        and (texts := [text for lesson in lessons if (text := _lesson(evidence, module, lesson))])
    ):
        return "\n\n".join(clip(text, max(300, chars // len(texts))) for text in texts)
    nearest = (
        max(won, key=lambda r: _likeness(r, failure)) for failure in failures[: max(1, len(failures) // 4)] if won
    )
    episodes = [*failures, *{id(each.example): each for each in nearest}.values()]
    lessons = lessons[: len(failures)]
    if any(each.trajectory for each in episodes):  # whole episodes are long, and right steps say more
        episodes = [*failures[:2], *episodes[len(failures) :][:1]]
    else:
        played = {id(each.example) for each in evidence.played}
        lessons = [each for each in lessons if id(each.example) not in played]
    each_chars = max(300, chars * 2 // 3 // len(episodes))
    texts = [
        _case(rollout, f"Case {n} ({'right' if rollout.won else 'wrong'})", module, each_chars)
        for n, rollout in enumerate(episodes, 1)
    ]
    for lesson in lessons:
        if sum(map(len, texts)) < chars and (text := _lesson(evidence, module, lesson)):
            texts.append(clip(text, each_chars))
    return clip("\n\n".join(texts), chars * 3 // 2)


def _case(rollout: Rollout, label: str, module: str, chars: int) -> str:
    if rollout.trajectory or len(rollout.trace) != 1 or len(rollout.attempts) > 1 or rollout.failed:
        return write_episode(rollout, label, chars, fold=True)
    ((_, inputs, outputs),), labels = rollout.trace, {} if rollout.won else dict(rollout.example.labels())
    lines = [*_lines(inputs), *_lines(outputs, "the module's "), *_lines(labels, "right ")]
    if not rollout.won and (advice := rollout.advice(module) or rollout.feedback):
        lines.append(f"feedback: {advice}")
    return "\n".join([f"{label}:", *(clip(line, chars) for line in lines)])


def _lesson(evidence: Evidence, module: str, lesson: Lesson) -> str:
    demo = evidence.calls(lesson).get(module)
    return "\n".join(["A right call:", *_lines(demo)]) if demo else ""


def _lines(values: Any, prefix: str = "") -> list[str]:
    return [f"{prefix}{name}: {value}" for name, value in values.items()]


def _fields(fields: Any) -> str:
    described = {name: field.json_schema_extra.get("desc", "$") for name, field in fields.items()}
    return ", ".join(name if text.startswith("$") else f"{name}: {text}" for name, text in described.items())


def _alike(failures: Sequence[Rollout], count: int) -> list[Rollout]:
    """The first ones, in an order that puts like ones together, so that a pattern shows."""
    return sorted(failures[:count], key=lambda each: -_likeness(each, failures[0]))


def _likeness(first: Rollout, second: Rollout) -> float:
    a, b = (
        _words(r.trajectory.mission if r.trajectory else clip(str(r.example.toDict()), 1000)) for r in (first, second)
    )
    return len(a & b) / (len(a | b) or 1)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"^\W*\d+[.)] ", "", text).lower()))
