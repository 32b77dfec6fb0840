"""The one step that all workflows are made of: a role answers, with its atoms, its tools and its budget."""

import functools
import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.adapters.base import Prompt
from dspy.lm15 import Message, Response

from ...prompts import load
from ..runtime.adapter import Block, LeanAdapter
from ..runtime.context import current
from ..runtime.digest import digest
from ..runtime.terms import given_limit
from .configuration import ROLES, TOKENS, Configuration, tool_names
from .tools import ToolError, Tools

ROUNDS = 3  # tool requests in one step
LARGEST = max(TOKENS["budget"])
THINKING = 8192  # the limit for a model that has shown that it thinks before it writes
ADVICE = f"Set the model's max_tokens above {LARGEST:,} and above its need, as in sampling={{max_tokens: 16384}}."
JOURNALLED = {"calculator": "exact calculator"}  # under its own name, older folders hold rounded powers

_warn = functools.cache(logging.getLogger("rapoa").warning)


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
    responses: list[Response] = field(default_factory=list)
    thinks: bool = False  # whether a reply was cut off before its first word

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
            # Left to itself, a model goes on past its request, and makes up the result.
            closers = [f"</{name}>" for name in names if len(turns) < ROUNDS]
            with dspy.context(adapter=StepAdapter(additions, turns)):
                reply = self._ask(getattr(self.program, predictor), written, tokens, temperature, closers)
            ending = "" if self.responses[-1].finish_reason == "length" else r"|\Z"  # a server drops its stop string
            request = re.search(rf"(?is)<({'|'.join(names)})>(.*?)(?:</\1>{ending})", reply)
            if not (request and names and len(turns) < ROUNDS):
                return "\n".join([*(text for turn in turns for text in turn), reply])
            # What follows a request was written without its result.
            asked = f"{reply[: request.end(2)]}</{request[1]}>"
            turns.append((asked, f"<result>{self._use(request[1].lower(), request[2])}</result>"))

    def _ask(
        self, predictor: dspy.Predict, notes: str | None, tokens: int, temperature: float, stop: Sequence[str]
    ) -> str:
        """The model's own `max_tokens` caps the budgets. Above them all it replaces them, to leave room for thought."""
        lm = predictor.lm or dspy.settings.lm
        given = given_limit(lm)
        roomy = self.thinks or (given or 0) > LARGEST
        limit = given if given and roomy else min(tokens, given or tokens)
        config = {"max_tokens": THINKING if self.thinks and not given else limit, "temperature": temperature}
        stops = {"stop": stop} if stop and not roomy and not lm.kwargs.get("stop") else {}
        if reply := predictor(question=self.question, notes=notes, config=config | stops).reply:
            return reply
        if self.responses[-1].finish_reason != "length":  # it may have been stopped in its thoughts
            return self._ask(predictor, notes, tokens, temperature, ()) if stops else reply
        if not self.thinks and limit != given:
            _warn(f"{lm.model} spends ARC's budgets on thinking, so it is asked again with more room. {ADVICE}")
            self.thinks = True
            return self._ask(predictor, notes, tokens, temperature, ())
        _warn(f"{lm.model} wrote no answer within {config['max_tokens']:,} tokens, which counts as wrong. {ADVICE}")
        return reply

    def _use(self, name: str, text: str) -> str:
        """Results are journalled like replies, since a search or a clock may answer otherwise next time."""
        scope = current().scope
        assert scope
        memory, key = scope.memory, digest("tool", JOURNALLED.get(name, name), text, self.attachment)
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
