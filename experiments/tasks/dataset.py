"""Any DSPy program on the rows of a data set, whose columns are matched to the program's fields."""

import inspect
import logging
import typing
from annotationlib import Format
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal

import dspy
from pydantic import PositiveInt

from ...envs.errors import BadInput
from ...external.datasets import is_file, load_rows, typed_rows
from ...metrics.exact import exact_match
from ...programs.runtime.digest import digest
from ...programs.runtime.stored import loading
from .splitting import DataSettings, Examples, at_most, once
from .task import Needs, Task, own_program

type Fields = tuple[tuple[str, Any], ...]  # names and types


class DatasetSettings(DataSettings, frozen=True):
    signature: str | None = None  # such as "ticket -> desk"
    instructions: str | None = None  # to start from, unless a saved program brings its own
    agent: str | None = None  # my_module:Program
    test_size: PositiveInt | Literal["all"] = "all"

    title: ClassVar[str] = "a data set with --signature or --agent"

    @classmethod
    def claims(cls, values: Mapping[str, Any]) -> bool:
        return "signature" in values or {"dataset", "agent"} <= values.keys()

    def task(self, needs: Needs) -> Task:
        program = self._program()
        inputs, optional, outputs = _fields(program)
        declared = _signature_of(program) is not None

        def read(source: str, split: Any) -> Examples:
            return once(_examples, source, split, inputs, optional, outputs, declared, bool(self.metric))

        train, test = self.split(read, _key, needs.search or self._trained_here(read))
        tested = set(map(_key, test))
        apart = [each for each in train if _key(each) not in tested]
        if len(apart) < len(train):
            _warn("%d rows are also in the test set, and are not trained on.", len(train) - len(apart))
        record = self.recorded() | {"data": digest([each.toDict() for each in train or test]), "test_size": None}
        record |= {"trained_on": _inputs_digest(train)}
        train, test = self.validating(apart, test, _key, needs.search)
        return Task(
            name=Path(self.dataset).name,
            program=program,
            metric=self.metric_or(exact_match),
            trainset=train,
            testset=at_most(self.test_size, test),
            passes=self.test_inference_seeds,
            sampling={"temperature": 0},
            record=record | {"program": digest(program.dump_state()) if self.program else None},
        )

    def _program(self) -> Any:
        if self.signature and self.agent:
            raise BadInput("Give either --signature or --agent, not both.")
        if self.agent and ":" not in self.agent:
            raise BadInput(f"On a data set, --agent is a program of your own, as my_module:Program, not {self.agent}.")
        program: Any = own_program(self.agent) if self.agent else dspy.Predict(_parsed(self.signature or ""))
        if self.instructions:
            if len(predictors := program.predictors()) != 1:
                raise BadInput(f"--instructions needs a program with one predictor, and this has {len(predictors)}.")
            predictors[0].signature = predictors[0].signature.with_instructions(self.instructions)
        if self.program:
            advice = "Give the program.json of a run with the same --signature or --agent."
            with loading(Path(self.program).expanduser(), advice) as state:
                for predictor in (state, *state.values()):
                    if isinstance(predictor, dict) and "signature" in predictor:
                        predictor["lm"] = None  # a file chooses no server
                program.load_state(state)
        return program

    def _trained_here(self, read: Any) -> bool:
        """Whether the saved program is from a search on this very file, whose training rows would flatter it."""
        record = Path(self.program).expanduser().with_name("settings.json") if self.program else None
        if not (record and record.is_file() and is_file(self.dataset)) or self.test_dataset:
            return False
        train, test = self.split(read, _key, search=True)
        if found := _inputs_digest(train) in record.read_text(errors="replace"):
            _warn("The program was trained on %d of these rows. The other %d are tested.", len(train), len(test))
        return found


def _warn(message: str, *counts: int) -> None:
    logging.getLogger("rapoa").warning(message, *counts)


def _key(example: dspy.Example) -> str:
    return repr(example.inputs().toDict())


def _inputs_digest(examples: Examples) -> str:
    return digest(list(map(_key, examples)))


def _parsed(text: str) -> Any:
    try:
        signature = dspy.make_signature(text)
    except (ValueError, SyntaxError, TypeError, AttributeError, NameError) as error:
        raise BadInput(f'The signature cannot be read: {error}. Write it like "ticket -> desk".') from None
    if not (signature.input_fields and signature.output_fields):
        raise BadInput('The signature needs an input and an output, as in "ticket -> desk".')
    return signature


def _signature_of(program: Any) -> Any:
    """That of the whole program, if it has one, as `Predict`, `ChainOfThought` and `ReAct` do."""
    own = vars(program)
    if isinstance(own.get("signature"), type) and issubclass(own["signature"], dspy.Signature):
        return own["signature"]
    inner = own.get("module") or own.get("predict")
    return _signature_of(inner) if inner and type(program).__module__.startswith("dspy.") else None


def _fields(program: Any) -> tuple[Fields, Fields, Fields]:
    """The inputs that it needs, those that it can do without, and the outputs that may have labels."""
    signature = _signature_of(program)
    signatures = [signature] if signature else [each.signature for each in program.predictors()]
    if not signatures:
        raise BadInput("The program has no predictor, and so no prompt.")
    known = {name: field.annotation for each in signatures for name, field in each.input_fields.items()}
    forward = getattr(type(program), "forward", None) or getattr(type(program), "aforward", None)
    named = [
        each
        for each in list(
            inspect.signature(forward, annotation_format=Format.STRING).parameters.values() if forward else ()
        )[1:]
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if named and not type(program).__module__.startswith("dspy."):
        hints = dict(known)
        with suppress(NameError):  # a name that is imported only for type checkers
            hints |= typing.get_type_hints(forward)
        inputs, optional = (
            {each.name: hints.get(each.name, Any) for each in named if (each.default is each.empty) == needed}
            for needed in (True, False)
        )
    else:
        inputs, optional = {name: known[name] for name in signatures[0].input_fields}, {}
    outputs = {name: field.annotation for each in signatures for name, field in each.output_fields.items()}
    labels = [
        pair for pair in outputs.items() if pair[0] not in {*inputs, *optional, *["reasoning"] * (len(outputs) > 1)}
    ]
    return tuple(inputs.items()), tuple(optional.items()), tuple(labels)


def _examples(
    source: str, split: Any, needed: Fields, optional: Fields, outputs: Fields, declared: bool, own_metric: bool
) -> Examples:
    """Unless the program has `declared` what it returns, any of its predictors' outputs may be the label."""
    rows = load_rows(source, split, wanted=[name for name, _ in (*needed, *outputs)])
    inputs = dict(needed) | {name: kind for name, kind in optional if rows.column(name)}
    labels = {name: kind for name, kind in outputs if rows.column(name)}
    if not own_metric and (declared or not labels):
        labels = dict(outputs)
    typed = typed_rows(rows, inputs | labels, may_be_empty=[*inputs, *labels] if own_metric else inputs)
    others = [name for name in rows.columns if name not in map(rows.column, typed[0])] if own_metric else []
    return [
        dspy.Example({name: row.get(name) for name in others} | values).with_inputs(*inputs)
        for row, values in zip(rows, typed, strict=True)
    ]
