"""ACON's edits: guidelines that a model writes from the evidence, and demonstrations that hindsight writes."""

import re
from collections.abc import Mapping, Sequence
from string import Template
from typing import Any

import dspy

from ...programs.compression.guidelines import COMPRESSORS, HISTORY, SLOT, Compressed, replaced
from ...programs.runtime.adapter import Block, Sentence
from ...programs.runtime.instructions import Demo
from ...prompts import load
from ..core.asking import Role, evidence_chars
from ..core.settings import Asking
from ..core.transcripts import clip, write_step
from .hindsight import Attempt, Case, Fact, excerpt, parting, written

type Finding = dict[str, str]
ASKED_FACTS = 6  # that one question is written from
DEMO_CHARS = 300  # of each input of a demonstration, beside its facts
NOTHING = "Nothing yet."  # an empty result would leave the history as it is
STRESSES = (  # one for each rewrite in turn, so that no two are asked for alike
    "exact values, copied word for word",
    "the finding that recurs most",
    "what must be carried over from earlier",
    "a fixed, short layout",
    "what to leave out",
)


class Contrast(dspy.Signature):
    task: str = dspy.InputField()
    compressor_read: str = dspy.InputField()
    compressor_wrote: str = dspy.InputField()
    without_compression: str | None = dspy.InputField()
    with_compression: str | None = dspy.InputField()
    hindsight: str | None = dspy.InputField()
    evaluator: str | None = dspy.InputField()
    lost: str = Sentence("the kind of information that was missing or distorted")
    remedy: str = Sentence("a general rule for the compressor")


class Trim(dspy.Signature):
    task: str = dspy.InputField()
    compressor_wrote: str = dspy.InputField()
    afterwards: str = dspy.InputField()
    hindsight: str | None = dspy.InputField()
    keep: str = Sentence("what the agent relied on")
    remove: str = Sentence("what it never needed")
    rule: str = Sentence("a general rule for writing less")


class Rewrite(dspy.Signature):
    guideline: str = dspy.InputField()
    findings: str = dspy.InputField()
    goal: str = dspy.InputField()
    change: str = Sentence("what you change, in one sentence")
    new_guideline: str = Block("the whole guideline")


class Ask(dspy.Signature):
    task: str = dspy.InputField()
    facts: str = dspy.InputField()
    question: str = dspy.OutputField()


class Reflection:
    """The questions to the analyzer and the mutator."""

    def __init__(self, settings: Asking, lms: Mapping[str, Any]) -> None:
        self._chars = max(2048, evidence_chars(settings, lms["analyzer"]))
        self._contrast = Role("analyzer", Contrast, "contrast", lms["analyzer"], settings.analyzer_tokens)
        self._trim = Role("analyzer", Trim, "trimmer", lms["analyzer"], settings.analyzer_tokens)
        self._rewrite = Role("mutator", Rewrite, "rewriter", lms["mutator"], settings.mutator_tokens)
        self._ask = Role("mutator", Ask, "asker", lms["mutator"], settings.mutator_tokens)

    def loss(self, case: Case, attempt: Attempt) -> Finding:
        """Of the compression at which facts disappeared. The rest of the episode would only distract."""
        told = [f"It dropped {fact.sentence!r}, which was needed for {clip(fact.action, 200)!r}." for fact in case.lost]
        return self._explain(case.call, case.lost, {"hindsight": "\n".join(told), "evaluator": attempt.report})

    def divergence(self, compressor: str, whole: Attempt, attempt: Attempt) -> Finding:
        """Where no lost fact is known: the last compression before the episodes part, and the steps from there."""
        at, calls = parting(whole, attempt), attempt.calls_of(compressor)
        call = next((each for each in reversed(calls) if each.step <= at), calls[0])
        around = {
            name: "\n".join(map(write_step, each.steps[max(0, at - 1) : at + 3]))
            for name, each in (("without_compression", whole), ("with_compression", attempt))
        }
        return self._explain(call, (), around | {"evaluator": attempt.report})

    def excess(self, case: Case, attempt: Attempt) -> Finding:
        texts = {
            "task": case.call.inputs["task"],
            "compressor_wrote": case.call.result,
            "afterwards": "\n".join(map(write_step, attempt.steps[case.call.step :])),
            "hindsight": case.facts and f"Its later actions drew on: {written(case.facts)}",
        }
        return self._trim(inputs=lambda share: self._fitted(Trim, texts, share)).toDict()

    def rewrite(self, compressor: str, guideline: str, findings: Sequence[Finding], goal: str, number: int) -> str:
        """A whole guideline, in any layout. A text without slots is put after them. Empty if the reply was cut off."""
        lines = [" ".join(f"{part.capitalize()}: {text}" for part, text in each.items() if text) for each in findings]
        goal = f"{goal} This is attempt {number + 1}; stress {STRESSES[number % len(STRESSES)]}."
        text = self._rewrite(
            inputs=lambda share: {
                "guideline": guideline,
                "findings": "\n".join(f"- {line}" for line in lines[: max(1, int(len(lines) * share))]),
                "goal": goal,
            }
        ).new_guideline.strip()
        return _after_slots(compressor, text) if text and not SLOT.search(text) else text

    def question(self, cases: Sequence[Case]) -> str:
        """A guideline that gives the inputs and then asks for the facts. Small models obey that, and ignore advice."""
        lines = list(dict.fromkeys(_blanked(fact) for case in cases for fact in case.facts))[:ASKED_FACTS]
        call = cases[0].call
        texts = {"task": call.inputs["task"], "facts": "\n".join(lines)}
        asked = self._ask(inputs=lambda share: self._fitted(Ask, texts, share)).question.strip().partition("\n")[0]
        request = Template(load(f"acon/{call.compressor}_question")).substitute(question=asked.strip('"* '))
        return asked and _after_slots(call.compressor, request)

    def _explain(self, call: Compressed, facts: Sequence[Fact], more: Mapping[str, str]) -> Finding:
        def inputs(share: float) -> dict[str, str | None]:
            read = excerpt(replaced(call.inputs), facts, int(self._chars * share / 3))
            texts = {"task": call.inputs["task"], "compressor_wrote": call.result, **more}
            return self._fitted(Contrast, texts, share) | {"compressor_read": read}

        return self._contrast(inputs=inputs).toDict()

    def _fitted(self, signature: Any, texts: Mapping[str, Any], share: float) -> dict[str, str | None]:
        chars = max(100, int(self._chars * share / 3))
        return {name: clip(texts[name], chars) if texts.get(name) else None for name in signature.input_fields}


def demonstrable(cases: Sequence[Case], count: int) -> list[Case]:
    """Cases of each kind in turn, on as many tasks as possible. A small model adds to a summary only if shown how."""

    def kind(case: Case) -> int:
        """0: only new facts; 1: none; 2: only carried ones; 3: both."""
        return 1 if not case.facts else 0 if not case.carried else 2 if len(case.carried) == len(case.facts) else 3

    left = [case for case in cases if case.facts or case.call.compressor == HISTORY]
    chosen: list[Case] = []
    while left and len(chosen) < count:
        kinds, tasks = [kind(case) for case in chosen], [case.task for case in chosen]
        best = min(left, key=lambda c: (kinds.count(kind(c)), (0, 2, 3, 1)[kind(c)], tasks.count(c.task)))
        chosen.append(best)
        left = [case for case in left if case is not best and (best.facts or case.facts)]
    return sorted(chosen, key=kind) if any(case.facts for case in chosen) else []


def demonstration(case: Case, guideline: str) -> Demo:
    """A short form of a compression, whose result is its facts and nothing else."""
    inputs = {
        name: excerpt(text, case.facts, DEMO_CHARS + len(written(case.facts)))
        for name, text in case.call.inputs.items()
    }
    if "prev_summary" in inputs:
        inputs["prev_summary"] = written(case.carried)
    heading = f"# {COMPRESSORS[case.call.compressor][1]}"
    return inputs | {"reply": f"{heading}\n" * (heading in guideline) + (written(case.facts) or NOTHING)}


def _blanked(fact: Fact) -> str:
    """A model that is shown the values puts them in its question."""
    line = f"- {fact.sentence} (needed for: {clip(fact.action, 120)})"
    return re.sub(r"\w+", lambda word: "___" if word[0].casefold() in fact.words else word[0], line)


def _after_slots(compressor: str, text: str) -> str:
    return "\n\n".join([*filter(SLOT.search, load(f"acon/{compressor}").split("\n\n")), text])
