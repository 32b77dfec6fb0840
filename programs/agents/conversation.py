"""Agents whose episode is one growing conversation, which a server can cache whole."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from ...prompts import default_prompt
from ..compression.context import EVERYTHING
from ..records import Step
from ..runtime.adapter import LeanAdapter
from ..runtime.context import Form
from .agent import Agent


class Choose(dspy.Signature):
    history: dspy.History = dspy.InputField()
    message: str = dspy.InputField()
    action: str = dspy.OutputField(desc="one action")


class Write(dspy.Signature):
    history: dspy.History = dspy.InputField()
    message: str = dspy.InputField()
    reasoning: str = dspy.OutputField(desc="a sentence or two on what you will do next")
    action: str = dspy.OutputField(desc="your code")


class BareAdapter(LeanAdapter):
    def question(self, signature: Any, values: Mapping[str, Any]) -> str:
        return str(values.get("message") or "")


class FenceAdapter(BareAdapter):
    """Free reasoning, then one fenced block of code."""

    def reply(self, signature: Any, values: Mapping[str, Any]) -> str:
        return f"{values.get('reasoning', '')}\n```python\n{values.get('action', '')}\n```".lstrip()

    def form(self, signature: Any) -> Form:
        return Form(r"[^`]*```python\n[^`]+```", None)

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        """The first block, since models go on to imagine its output."""
        found = re.search(r"(?s)```(?:python|py)?[ \t]*\r?\n(.*?)```", completion)
        return {
            "reasoning": completion[: found.start() if found else None].strip(),
            "action": found[1].strip() if found else "",
        }


class Chat(Agent):
    """Its first message holds the mission, and each later one an observation. It replies with an action alone."""

    name = "chat"
    adapter = BareAdapter

    def __init__(self, prompts: str = "plain", *, history: int = EVERYTHING, max_steps: int | None = None) -> None:
        super().__init__(history, max_steps)
        self.chooser = dspy.Predict(Choose.with_instructions(default_prompt(prompts, "chooser")))

    def decide(self, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]:
        return {"action": self.chooser(**_conversation(mission, seen, past, self.window)).action}


class CodeAgent(Agent):
    """As `Chat`, but it reasons and then writes Python, and is shown what that printed."""

    name = "code"
    adapter = FenceAdapter
    reply_tokens = 2048

    def __init__(self, prompts: str = "plain", *, history: int = EVERYTHING, max_steps: int | None = None) -> None:
        super().__init__(history, max_steps)
        self.coder = dspy.Predict(Write.with_instructions(default_prompt(prompts, "coder")))

    def decide(self, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]:
        reply = self.coder(**_conversation(mission, seen, past, self.window))
        return {"plan": reply.reasoning, "action": reply.action}


def _conversation(mission: str, seen: Step, past: Sequence[Step], window: int) -> dict[str, Any]:
    shown = past[max(len(past) - window, 0) :]
    first, *rest = [*(step.scene for step in shown), seen.scene]
    *asked, message = [f"{mission}\n\n{first}".strip(), *(text or "(no output)" for text in rest)]
    turns = [{"message": text, "reasoning": s.plan, "action": s.action} for text, s in zip(asked, shown, strict=True)]
    return {"history": dspy.History(messages=turns), "message": message}
