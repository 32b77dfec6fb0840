"""Exact match of a program's outputs with an example's labels."""

import enum
from collections.abc import Mapping
from typing import Any

import dspy


def exact_match(gold: dspy.Example, pred: Any, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if every output that has a label equals it, and otherwise 0. Texts may differ in letter case and spacing."""
    labels = gold.labels().toDict()
    if not isinstance(pred, dspy.Example | Mapping):  # a program may return a bare value
        pred = dict.fromkeys(list(labels)[-1:], pred)
    if not (names := [name for name in labels if name in pred]):
        return dspy.Prediction(score=0.0, feedback=f"The result has no {' or '.join(labels)}.")
    wrong = [
        f"The right {name} is {gold[name]!r}, not {pred[name]!r}."
        for name in names
        if _comparable(pred[name]) != _comparable(gold[name])
    ]
    return dspy.Prediction(score=float(not wrong), feedback=" ".join(wrong) or "Right.")


def _comparable(value: Any) -> Any:
    value = value.value if isinstance(value, enum.Enum) else value
    if isinstance(value, list | tuple):
        return [_comparable(each) for each in value]
    return " ".join(value.split()).casefold() if isinstance(value, str) else value
