"""How the analyzer and the mutator are asked: each with its own model, and again with less if that overflows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dspy
from dspy.utils.exceptions import ContextWindowExceededError

from ...envs.errors import BadInput
from ...envs.registry import constants
from ...programs import LeanAdapter
from ...programs.agents.starting import rules_for
from ...programs.runtime.calls import managed
from ...prompts import load
from .events import Noted, emit
from .settings import Asking

TEMPERATURE = 0.7
SMALLEST_SHARE = 1 / 128


class Role(dspy.Module):
    """A signature, the prompt file that instructs it, and the model that plays it."""

    def __init__(self, role: str, signature: Any, prompt: str, lm: dspy.BaseLM | None, max_tokens: int) -> None:
        super().__init__()
        self.max_tokens = max_tokens
        self.predict = dspy.Predict(signature.with_instructions(load(f"optimizer/{prompt}")))
        self.predict.lm = managed(lm)
        self.role = vars(self.predict)["role"] = role  # its calls are counted under this name
        if (lm or dspy.settings.lm) is None:
            raise BadInput("No model is configured to propose edits. Call `dspy.configure(lm=connect(...))` first.")

    def forward(
        self, inputs: Callable[[float], Mapping[str, Any]], choices: Mapping[str, Sequence[str]] | None = None
    ) -> dspy.Prediction:
        """`inputs(share)` gives the question, with that share of its evidence."""
        share = 1.0
        while True:
            # Servers count the reply's allowance against the context, so it shrinks too.
            allowance = max(min(self.max_tokens, 1024), int(self.max_tokens * share))
            try:
                with dspy.context(adapter=LeanAdapter(choices, temperature=TEMPERATURE, max_tokens=allowance)):
                    reply = self.predict(**inputs(share))
            except ContextWindowExceededError:
                share /= 2
                if share < SMALLEST_SHARE:
                    raise
            else:
                if share < 1:
                    emit(Noted(f"The {self.role}'s question overflowed the context, and was cut to {share:.0%}."))
                return reply


def rules_of(env: str) -> str | None:
    return rules_for(constants(env))


def evidence_chars(settings: Asking, lm: Any) -> int:
    """The most episode text in one narrow question to this model."""
    return settings.evidence_chars or getattr(getattr(lm or dspy.settings.lm, "engine", None), "context", 65536) // 8


def write_prompts(prompts: Mapping[str, str]) -> str:
    return "\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in prompts.items())
