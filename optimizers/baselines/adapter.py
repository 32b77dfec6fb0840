"""The adapter for the questions that DSPy's optimizers ask of their own model."""

from typing import Any, get_origin

import dspy
from dspy.utils.exceptions import AdapterParseError, ContextWindowExceededError

from ...programs import Refused


class ForgivingAdapter(dspy.XMLAdapter):
    """A reply without the tags is taken whole, where DSPy would lose the proposal."""

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> list[dict[str, Any]]:
        """Advice that cannot be had is no advice. SIMBA would crash on a step in which it gets none at all."""
        try:
            return super().__call__(lm, lm_kwargs, signature, demos, inputs)
        except AdapterParseError, ContextWindowExceededError, Refused:
            kinds = {name: get_origin(field.annotation) for name, field in signature.output_fields.items()}
            if dict not in kinds.values():
                raise
            return [{name: {} if kind is dict else "" for name, kind in kinds.items()}]

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        try:
            return super().parse(signature, completion)
        except AdapterParseError:
            fields = signature.output_fields
            if any(field.annotation not in (str, dspy.Reasoning) for field in fields.values()):
                raise
            return {name: completion.rpartition(f"<{name}>")[2].partition(f"</{name}>")[0].strip() for name in fields}
