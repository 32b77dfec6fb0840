"""Hindsight from a data set's labels, and from the calls that earned full marks."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from ...core.rollout import Rollout
from ...core.rollouts import Rollouts
from .lessons import Lesson

STUDIED = 1000  # examples


def from_labels(rollouts: Rollouts, examples: Sequence[dspy.Example], episodes: int, seed: int) -> Labels:
    return Labels(rollouts.program, examples[:STUDIED])


class Labels:
    origin = "the labelled examples"

    def __init__(self, program: dspy.Module, examples: Sequence[dspy.Example]) -> None:
        self._signatures: dict[str, Any] = {name: p.signature for name, p in program.named_predictors()}
        self._labelled = {id(each): self._lesson(each, self._direct(each)) for each in examples}

    def lessons(self, played: Sequence[Rollout]) -> list[Lesson]:
        """A trace shows what a label cannot: reasoning, and the inputs of a later stage."""
        traced = {}
        for rollout in played:
            calls = {call.predictor: call.inputs | call.outputs for call in rollout.trace}
            if not rollout.won and rollout.trace:
                name, inputs, _ = rollout.trace[-1]
                calls = {name: inputs | labels} if (labels := self._labels(name, rollout.example)) else {}
                calls = {} if self._direct(rollout.example) else calls
            elif rollout.won:
                calls = {name: demo | self._labels(name, rollout.example) for name, demo in calls.items()}
            if calls and (rollout.won or id(rollout.example) not in traced):
                traced[id(rollout.example)] = self._lesson(rollout.example, calls)
        return [lesson for lesson in (self._labelled | traced).values() if lesson.calls or lesson.answer]

    def _labels(self, predictor: str, example: dspy.Example) -> dict[str, Any]:
        outputs = self._signatures[predictor].output_fields
        return {name: value for name, value in example.labels().items() if name in outputs}

    def _direct(self, example: dspy.Example) -> dict[str, dict[str, Any]]:
        """The calls of predictors that read the example itself and write its labels."""
        inputs = dict(example.inputs())
        return {
            name: {field: inputs[field] for field in signature.input_fields} | labels
            for name, signature in self._signatures.items()
            if signature.input_fields.keys() <= inputs.keys() and (labels := self._labels(name, example))
        }

    def _lesson(self, example: dspy.Example, calls: Mapping[str, Mapping[str, Any]]) -> Lesson:
        labels = next(filter(None, (self._labels(name, example) for name in reversed(self._signatures))), {})
        texts = (str(value) for value in example.inputs().values() if isinstance(value, str | int | float))
        answer = ", ".join(f"{name} = " * (len(labels) > 1) + str(value) for name, value in labels.items())
        return Lesson(example, "\n".join(texts), (answer,), calls)
