"""Metrics as DSPy's users write them."""

import asyncio
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import dspy

type Metric = Callable[..., Any]


class Scorer:
    """A metric of two, three or five arguments, which returns a bool, a number, or a `score` with `feedback`."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        declared = inspect.getattr_static(metric, "forward", None) if isinstance(metric, dspy.Module) else None
        parameters = [*inspect.signature(declared or metric).parameters.values()][inspect.isfunction(declared) :]
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._unset = [None] * (sum(p.default is p.empty for p in positional) - 2)
        self._by_place = len(positional) >= 5
        self._by_name = [p.name for p in parameters if p.name in ("trace", "pred_name", "pred_trace")]
        self.advises = self._by_place or "pred_name" in self._by_name  # whether it can be asked about one predictor

    def score(self, example: dspy.Example, prediction: Any) -> tuple[float, str]:
        """With the feedback. `trace` is None, as under `dspy.Evaluate`: metrics take a trace to mean bootstrapping."""
        result = self._ask(example, prediction, *self._unset)
        score = _part(result, "score", result)
        try:
            if math.isfinite(number := float(score)):
                return number, _feedback(result)
        except TypeError, ValueError:
            pass
        raise ValueError(f"The metric returned {score!r:.80}. It must return a bool, a finite number, or a `score`.")

    def advice(self, example: dspy.Example, prediction: Any, trace: list[Any], name: str, calls: list[Any]) -> str:
        """The feedback on one predictor, asked for as `dspy.GEPA` does."""
        asked = {"trace": trace, "pred_name": name, "pred_trace": calls}
        if self._by_place:
            return _feedback(self._ask(example, prediction, *asked.values()))
        return _feedback(self._ask(example, prediction, **{each: asked[each] for each in self._by_name}))

    def _ask(self, *arguments: Any, **named: Any) -> Any:
        result = self._metric(*arguments, **named)
        return asyncio.run(result) if inspect.iscoroutine(result) else result


def _part(result: Any, name: str, otherwise: Any) -> Any:
    return result.get(name, otherwise) if isinstance(result, Mapping) else getattr(result, name, otherwise)


def _feedback(result: Any) -> str:
    return str(_part(result, "feedback", None) or "")
