"""A compressor's guideline: its predictor's instructions, with slots such as `{{ task }}` where its inputs go."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import dspy
from dspy.adapters.base import Prompt
from dspy.lm15 import Message

from ...envs.errors import BadInput
from ..runtime.adapter import Block, LeanAdapter

SLOT = re.compile(r"\{\{-?\s*(\w+)\s*-?\}\}")


class SummarizeHistory(dspy.Signature):
    task: str = dspy.InputField()
    prev_summary: str = dspy.InputField()
    history: str = dspy.InputField()
    reply: str = Block("the summary")


class RefineObservation(dspy.Signature):
    task: str = dspy.InputField()
    history: str = dspy.InputField()
    observation: str = dspy.InputField()
    reply: str = Block("the refined observation")


class Compressed(NamedTuple):
    """One call of a compressor."""

    compressor: str
    step: int  # the index of the one that it came before
    inputs: dict[str, str]
    result: str


HISTORY, OBSERVATION = "history_compressor", "observation_compressor"
# Each compressor's signature, and the heading after which its result begins.
COMPRESSORS: dict[str, tuple[Any, str]] = {
    HISTORY: (SummarizeHistory, "History Summary"),
    OBSERVATION: (RefineObservation, "Refined Observation"),
}


def fault_of(compressor: str, guideline: str) -> str:
    """What keeps a text from being that compressor's guideline, if anything does."""
    wanted, found = COMPRESSORS[compressor][0].input_fields, SLOT.findall(guideline)
    if missing := [f"{{{{ {slot} }}}}" for slot in wanted if slot not in found]:
        return f"It lacks the slot{'s' * (len(missing) > 1)} {' and '.join(missing)}."
    if unknown := [slot for slot in found if slot not in wanted]:
        return f"It has the slot {{{{ {unknown[0]} }}}}, which nothing fills."
    return "It has a {% ... %} tag; only slots are filled in." if re.search(r"\{%.*?%\}", guideline) else ""


def check(compressor: str, guideline: str) -> None:
    if fault := fault_of(compressor, guideline):
        raise BadInput(f"The guideline of the {compressor.replace('_', ' ')} cannot be used. {fault}")


def replaced(inputs: Mapping[str, str]) -> str:
    """The text in whose place the agent sees a compressor's result."""
    return (
        inputs["observation"] if "observation" in inputs else f"{inputs['prev_summary']}\n{inputs['history']}".strip()
    )


def result_of(compressor: str, reply: str) -> str:
    return re.split(rf"(?im)^[ \t]*#+[ \t*]*{COMPRESSORS[compressor][1]}\b[*: \t]*", reply)[-1].strip()


class GuidelineAdapter(LeanAdapter):
    """Sends the guideline with its slots filled. An input whose slot another optimizer has edited away is appended."""

    def __init__(self, system: str, **defaults: Any) -> None:
        super().__init__(**defaults)
        self.system = system

    def format(self, signature: Any, demos: list[dict[str, Any]], inputs: dict[str, Any]) -> Prompt:
        shown = [
            (Message.user(self.question(signature, d)), Message.assistant(self.reply(signature, d))) for d in demos
        ]
        return Prompt(system=self.system, messages=(*sum(shown, ()), Message.user(self.question(signature, inputs))))

    def question(self, signature: Any, values: Mapping[str, Any]) -> str:
        placed = SLOT.findall(signature.instructions)
        text = SLOT.sub(lambda slot: str(values.get(slot[1], slot[0])), signature.instructions)
        return f"{text}\n\n{super().question(signature, {k: v for k, v in values.items() if k not in placed})}".strip()
