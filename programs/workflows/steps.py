"""The one step that all workflows are made of: a role answers, with its atoms, its tools and its budget."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.adapters.base import Prompt
from dspy.lm15 import Message

from ...prompts import load
from ..runtime.adapter import Block, LeanAdapter
from ..runtime.context import current
from ..runtime.digest import digest
from .configuration import ROLES, Configuration, tool_names
from .tools import ToolError, Tools

ROUNDS = 3  # tool requests in one step


class Work(dspy.Signature):
    question: str = dspy.InputField()
    notes: str | None = dspy.InputField()
    reply: str = Block("your reply")


class StepAdapter(LeanAdapter):
    """Adds to the role's instructions, and goes on from the step's earlier tool requests."""

    def __init__(self, additions: Sequence[str], turns: Sequence[tuple[str, str]]) -> None:
        super().__init__()
        self.additions, self.turns = additions, turns

    def format(self, signature: Any, demos: list[dict[str, Any]], inputs: dict[str, Any]) -> Prompt:
        prompt = super().format(signature, demos, inputs)
        turns = [each for asked, told in self.turns for each in (Message.assistant(asked), Message.user(told))]
        return Prompt(system="\n".join([str(prompt.system), *self.additions]), messages=(*prompt.messages, *turns))

    def question(self, signature: Any, values: Mapping[str, Any]) -> str:
        return "\n\n".join(filter(None, (values.get("question"), values.get("notes"))))


@dataclass
class Attempt:
    """One question under one configuration."""

    program: dspy.Module
    tools: Tools
    configuration: Configuration
    question: str
    attachment: str | None
    offered: set[str] = field(default_factory=set)
    used: int = 0  # tool calls that succeeded

    def step(
        self, predictor: str, tools: int, tokens: int, notes: Mapping[str, str] | None = None, temperature: float = 0
    ) -> str:
        """The reply, with each tool's result spliced in after its request."""
        names = tool_names(tools & self.tools.bits)
        self.offered.update(names)
        role = predictor if predictor in ROLES else "reasoner"
        offer = [load("arc/tools"), *(load(f"arc/tools/{name}") for name in names)] if names else []
        additions, turns = [*self.configuration.atoms[ROLES.index(role)], *offer], []
        written = "\n\n".join(f"{label}:\n{text}" for label, text in (notes or {}).items()) or None
        while True:
            limit = min(
                tokens, (getattr(self.program, predictor).lm or dspy.settings.lm).kwargs.get("max_tokens") or tokens
            )
            with dspy.context(adapter=StepAdapter(additions, turns)):
                config = {"max_tokens": limit, "temperature": temperature}
                reply = getattr(self.program, predictor)(question=self.question, notes=written, config=config).reply
            request = re.search(rf"(?is)<({'|'.join(names)})>(.*?)</\1>", reply)
            if not (request and names and len(turns) < ROUNDS):
                return "\n".join([*(text for turn in turns for text in turn), reply])
            # What follows a request was written without its result.
            turns.append((reply[: request.end()], f"<result>{self._use(request[1].lower(), request[2])}</result>"))

    def _use(self, name: str, text: str) -> str:
        """Results are journalled like replies, since a search or a clock may answer otherwise next time."""
        scope = current().scope
        assert scope
        memory, key = scope.memory, digest("tool", name, text, self.attachment)
        with memory.alone(key):
            if (stored := memory.get(key)) is None:
                try:
                    stored = json.dumps([True, self.tools.use(name, text, self.attachment)])
                except ToolError as error:
                    stored = json.dumps([False, str(error)])
                memory.put(key, stored)
        worked, result = json.loads(stored)
        self.used += worked
        return result
