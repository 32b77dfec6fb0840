"""How the analyzer and the mutator are asked: each with its own model, and again with less if that overflows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import dspy
from dspy.utils.exceptions import ContextWindowExceededError

from ...envs.errors import BadInput
from ...envs.registry import constants
from ...programs import LeanAdapter
from ...programs.agents.starting import rules_for
from ...programs.runtime.failures import Refused, SetupError
from ...programs.runtime.terms import given_limit
from ...prompts import load
from .events import Noted, emit
from .settings import Asking
from .transcripts import illustrated

TEMPERATURE = 0.7
SMALLEST_SHARE = 1 / 128


class Role(dspy.Module):
    """A signature, the prompt file that instructs it, and the model that plays it."""

    def __init__(
        self,
        role: str,
        signature: Any,
        prompt: str,
        lm: dspy.BaseLM | None,
        max_tokens: int,
        temperature: float = TEMPERATURE,
    ) -> None:
        super().__init__()
        self.max_tokens, self.temperature = max_tokens, temperature
        self.predict = dspy.Predict(signature.with_instructions(load(f"optimizer/{prompt}")))
        self.predict.lm, self.outputs = lm, list(signature.output_fields)
        self.role = vars(self.predict)["role"] = role  # its calls are counted under this name
        if (lm or dspy.settings.lm) is None:
            raise BadInput("No model is configured to propose edits. Call `dspy.configure(lm=connect(...))` first.")

    def forward(
        self, inputs: Callable[[float], Mapping[str, Any]], choices: Mapping[str, Sequence[str]] | None = None
    ) -> dspy.Prediction:
        """`inputs(share)` gives the question, with that share of its evidence.

        If it never fits, or a content filter refuses it, every field of the reply is empty.
        """
        share, asked = 1.0, None
        while share >= SMALLEST_SHARE:
            if (question := inputs(share)) != asked:
                try:
                    with dspy.context(adapter=LeanAdapter(choices)):
                        reply = self._ask(question, share)
                except ContextWindowExceededError:
                    asked = question
                except Refused as refusal:
                    return self._unanswered(f"was refused. {refusal}")
                else:
                    if share < 1:
                        emit(Noted(f"The {self.role}'s question overflowed the context, and was cut to {share:.0%}."))
                    return reply
            share /= 2
        return self._unanswered("does not fit the context however it is cut. Give its model a larger context.")

    def _ask(self, question: Mapping[str, Any], share: float) -> dspy.Prediction:
        # Some servers count the reply's limit against the context without saying so.
        limit = max(min(self.max_tokens, 1024), int(self.max_tokens * share))
        config = question_settings(self.predict.lm, limit, self.temperature)
        if (shown := illustrated(question)) != question:
            with suppress(SetupError):  # perhaps the model cannot see; any other cause will show again
                return self.predict(**shown, config=config)
        return self.predict(**question, config=config)

    def _unanswered(self, why: str) -> dspy.Prediction:
        emit(Noted(f"The {self.role}'s question {why}"))
        return dspy.Prediction(**dict.fromkeys(self.outputs, ""))


def question_settings(lm: Any, max_tokens: int, temperature: float = TEMPERATURE) -> dict[str, Any]:
    """Those of a question to `lm`, or else to the configured model, whose own limits are the program's."""
    shared = lm is None or lm is dspy.settings.lm
    lm = lm or dspy.settings.lm
    settings: dict[str, Any] = {"temperature": temperature} if lm.kwargs.get("temperature") is None else {}
    if shared or not given_limit(lm):
        settings["max_tokens"] = max_tokens
    return settings | ({"stop": None} if shared else {})


def rules_of(env: str) -> str | None:
    return rules_for(constants(env))


def evidence_chars(settings: Asking, lm: Any) -> int:
    """The most episode text in one narrow question to this model."""
    return settings.evidence_chars or (context_of(lm) or 65536) // 8


def context_of(lm: Any) -> int | None:
    """In tokens, if it is a model that we run ourselves."""
    return getattr(getattr(lm or dspy.settings.lm, "engine", None), "context", None)


def write_prompts(prompts: Mapping[str, str]) -> str:
    return "\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in prompts.items())
