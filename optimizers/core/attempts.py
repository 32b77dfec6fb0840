"""Calls a program on an example, and records its predictors' calls."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import AdapterParseError

from ...programs.runtime.context import current
from .rollout import Attempt, Call

TRACED = 24  # calls of each predictor that are kept of an agent's episode, evenly spread


def run(program: dspy.Module, example: dspy.Example) -> Any:
    inputs = dict(example.inputs())
    if hasattr(type(program), "forward") or "forward" in vars(program):
        return program(**inputs)
    return asyncio.run(program.acall(**inputs))


class Witness:
    """DSPy's own trace lacks the calls that failed or were set aside, and holds inputs that change afterwards."""

    def __init__(self, histories: bool) -> None:
        self._histories = histories  # an agent's would grow with the square of its steps
        self._begun: dict[str, tuple[Any, str, dict[str, Any]]] = {}
        self._ended: list[tuple[Any, Call, Any, str | None]] = []

    def begin(self, call_id: str, moment: Any, name: str, inputs: dict[str, Any]) -> None:
        given = {k: v for k, v in inputs.items() if self._histories or not isinstance(v, dspy.History)}
        self._begun[call_id] = moment, name, _as_it_is(given)

    def end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if begun := self._begun.pop(call_id, None):
            moment, name, inputs = begun
            unparsed = str(exception.lm_response) if isinstance(exception, AdapterParseError) else None
            call = Call(name, inputs, _as_it_is(dict(outputs.items())) if isinstance(outputs, dspy.Example) else {})
            self._ended.append((moment, call, outputs, unparsed))

    def attempts(self, trace: list[Any]) -> list[Attempt]:
        witnessed, kept = {id(each[2]) for each in self._ended}, {id(outputs) for _, _, outputs in trace}
        for predictor, inputs, outputs in trace:  # of copies that the program made of its predictors
            if id(outputs) not in witnessed and (name := vars(predictor).get("role")):
                self.begin("", (math.inf,), name, inputs)
                self.end("", outputs)
        ended = sorted(self._ended, key=lambda each: each[0])
        return [Attempt(call, id(outputs) in kept, unparsed) for _, call, outputs, unparsed in ended]


class _Watching(BaseCallback):
    """Tells an episode's witness of each call of a predictor. Its role is its name, which its copies keep."""

    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        name = isinstance(instance, dspy.Predict) and vars(instance).get("role")
        if name and (scope := current().scope) and scope.witness:
            scope.witness.begin(call_id, scope.moment(), name, inputs["kwargs"])

    def on_module_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if (scope := current().scope) and scope.witness:
            scope.witness.end(call_id, outputs, exception)


WATCHING = _Watching()


def watch(program: dspy.Module) -> None:
    """On the predictors alone: a callback in `dspy.settings` doubles the time that DSPy takes for each call."""
    for predictor in program.predictors():
        predictor.callbacks = [WATCHING]


def thinned(attempts: Sequence[Attempt]) -> list[Attempt]:
    """At most `TRACED` of each predictor, evenly spaced and with its last among them."""
    kept = []
    for name in {attempt.call.predictor for attempt in attempts}:
        places = [at for at, attempt in enumerate(attempts) if attempt.call.predictor == name]
        kept += places[::-1][:: math.ceil(len(places) / TRACED)]
    return [attempts[at] for at in sorted(kept)]


def _as_it_is(value: Any) -> Any:
    """A copy of the containers, which programs go on to fill. What they hold may be large, and is shared."""
    if isinstance(value, dspy.History):
        return value.model_copy(update={"messages": [dict(message) for message in value.messages]})
    if type(value) is dict:
        return {key: _as_it_is(each) for key, each in value.items()}
    return [_as_it_is(each) for each in value] if type(value) is list else value
