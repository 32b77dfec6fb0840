"""The wire format: `NAME: value` lines, with all constant text first so that servers can cache it."""

import enum
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, get_args, get_origin

import dspy
from dspy.adapters.base import Prompt, user_message
from dspy.adapters.utils import annotation_allows_none, format_field_value, parse_value
from dspy.lm15 import Message, Response
from dspy.utils.exceptions import AdapterParseError
from pydantic import TypeAdapter

from .context import Form, using

THINKING = re.compile(r"<think>.*?(</think>|\Z)|\A.*?</think>", re.DOTALL)
BLOCK, LINE, SENTENCE = r"[^\x00]+", r"[^\n]+", r'[^\n.]+(\."?)?'
KINDS = {int: "a whole number", float: "a number"}
GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
DECORATION = " \t\r\n*_`\"'.<>[]"


def Block(desc: str) -> Any:
    """An output field that may span lines. It must be the signature's last. All others are one line long."""
    return _shaped(desc, BLOCK)


def Sentence(desc: str) -> Any:
    """An output field that ends at its first full stop, where that can be enforced. Small models ramble otherwise."""
    return _shaped(desc, SENTENCE)


def _shaped(desc: str, shape: str) -> Any:
    field = dspy.OutputField(desc=desc)
    field.json_schema_extra["shape"] = shape
    return field


def _shape(field: Any) -> str:
    return field.json_schema_extra.get("shape", LINE)


class LeanAdapter(dspy.Adapter):
    """Adds about 15 tokens to a prompt and never makes a second call.

    A text that is missing from a reply comes back as "". `choices` limits fields to a few values, as a `Literal`
    of texts does: a model that can be constrained gives no other, and any other is returned as it was written.
    Outputs of other types are parsed, or raise `AdapterParseError`. Tool calls are left to DSPy's own adapter.
    `defaults` are generation settings for which neither the predictor nor the LM has a value.
    """

    def __init__(self, choices: Mapping[str, Sequence[str]] | None = None, **defaults: Any) -> None:
        super().__init__()
        self.choices = dict(choices or {})
        self.defaults = defaults

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> list[dict[str, Any]]:
        with self._asking(lm, lm_kwargs, signature) as (other, settings):
            return (other or super()).__call__(lm, settings, signature, demos, inputs)

    async def acall(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> list[dict[str, Any]]:
        with self._asking(lm, lm_kwargs, signature) as (other, settings):
            return await (other or super()).acall(lm, settings, signature, demos, inputs)

    @contextmanager
    def _asking(self, lm: Any, lm_kwargs: Any, signature: Any) -> Iterator[tuple[dspy.Adapter | None, dict[str, Any]]]:
        given = {name.replace("completion_", ""): value for name, value in lm.kwargs.items()}
        settings = {name: value for name, value in self.defaults.items() if given.get(name) is None} | lm_kwargs
        tools = any(field.annotation is dspy.ToolCalls for field in signature.output_fields.values())
        with using(form=None if tools else self.form(signature)):
            yield dspy.XMLAdapter(use_native_function_calling=lm.supports_function_calling) if tools else None, settings

    def format(self, signature: Any, demos: list[dict[str, Any]], inputs: dict[str, Any]) -> Prompt:
        """A demonstration that lacks an output goes with the instructions. As a turn, it would teach skipping that."""
        turns = [turn for value in inputs.values() if isinstance(value, dspy.History) for turn in value.messages]
        partial = [demo for demo in demos if self._is_partial(signature, demo)]
        messages = []
        for turn in (*(demo for demo in demos if not self._is_partial(signature, demo)), *turns):
            question, reply = self.question(signature, turn), self.reply(signature, turn)
            if question and reply:
                messages += [user_message(question), Message.assistant(reply)]
        examples = [self.example(signature, demo) for demo in partial]
        parts = [signature.instructions, *["Examples, with parts of the reply left out:"] * bool(partial), *examples]
        system = "\n\n".join([*parts, self.reply_format(signature)]).strip()
        return Prompt(system=system, messages=(*messages, user_message(self.question(signature, inputs))))

    def _is_partial(self, signature: Any, demo: Mapping[str, Any]) -> bool:
        present = [name in demo for name in signature.output_fields]
        if all(present) or not any(present):
            return False
        return user_message(self.example(signature, demo)).text is not None and bool(self.question(signature, demo))

    def question(self, signature: Any, values: Mapping[str, Any]) -> str:
        lines = []
        for name, field in signature.input_fields.items():
            if field.annotation is not dspy.History and values.get(name) is not None:
                text = _written(field, values[name])
                gap = "\n" if "\n" in text else " "
                lines.append(f"{name.replace('_', ' ').capitalize()}:{gap}{text}")
        return "\n".join(lines)

    def reply(self, signature: Any, values: Mapping[str, Any]) -> str:
        fields = signature.output_fields
        if sole := _sole(signature):
            return "" if values.get(sole) is None else _written(fields[sole], values[sole])
        return "\n".join(f"{_label(name)}: {_written(fields[name], values[name])}" for name in fields if name in values)

    def example(self, signature: Any, values: Mapping[str, Any]) -> str:
        """A question and its reply as one text, for use inside a prompt."""
        label = f"{sole.capitalize()}: " if (sole := _sole(signature)) else ""
        return f"{self.question(signature, values)}\n{label}{self.reply(signature, values)}"

    def reply_format(self, signature: Any) -> str:
        fields = signature.output_fields
        if (sole := _sole(signature)) and _is_text(fields[sole]):
            return ""
        lines = {name: f"<{self._described(name, field)}>" for name, field in fields.items()}
        return f"Reply in exactly this form:\n{self.reply(signature, lines)}"

    def _described(self, name: str, field: Any) -> str:
        described = field.json_schema_extra["desc"]
        if _is_text(field):
            return described
        if not (kind := " or ".join(self._choices(name, field)) or KINDS.get(field.annotation)):
            kind = f"JSON of this schema: {json.dumps(TypeAdapter(field.annotation).json_schema())}"
        return kind if described == f"${{{name}}}" else f"{described}; {kind}"

    def form(self, signature: Any) -> Form:
        fields = signature.output_fields
        if any(self._is_json(name, field) for name, field in fields.items()):
            return Form(None, None)
        parts = {name: _any_of(self._choices(name, field)) or _shape(field) for name, field in fields.items()}
        pattern = self.reply(signature, parts).replace("\n", r"\n")
        return Form(None if pattern == BLOCK else pattern, None if BLOCK in parts.values() else len(parts))

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        fields = signature.output_fields
        if sole := _sole(signature):
            texts = {sole: re.sub(rf"(?i)\A\s*{_label(sole)}:", "", completion).strip()}
        else:
            texts = self._split(fields, completion)
        try:
            return {name: self._typed(name, fields[name], text) for name, text in texts.items()}
        except ValueError as error:
            raise AdapterParseError(type(self).__name__, signature, completion, str(error)) from None

    def _split(self, fields: Mapping[str, Any], completion: str) -> dict[str, str]:
        texts, rest = dict.fromkeys(fields, ""), completion
        for name, field in reversed(list(fields.items())):
            found = list(re.finditer(_labelled(name), rest, re.MULTILINE))
            if found and _shape(field) == BLOCK:
                texts[name], rest = rest[found[0].end() :].strip(), rest[: found[0].start()]
            elif found:
                text = rest[found[-1].end() :]
                if self._is_json(name, field) or field.annotation is dspy.Reasoning:  # up to the next field
                    text = re.split("|".join(map(_labelled, fields)), text, maxsplit=1, flags=re.MULTILINE)[0]
                else:
                    text = text.partition("\n")[0]
                texts[name], rest = text.strip(), rest[: found[-1].start()] + rest[found[-1].end() + len(text) :]
        return texts

    def _typed(self, name: str, field: Any, text: str) -> Any:
        kind, chosen = field.annotation, self._choose(name, field, text)
        if _is_text(field):
            return dspy.Reasoning(content=text) if kind is dspy.Reasoning else chosen
        if not text and not field.is_required():
            return field.get_default(call_default_factory=True)
        if annotation_allows_none(kind) and _loose(text) in ("", "none", "null"):
            return None
        if values := _values(kind):
            return values[chosen] if chosen in values else TypeAdapter(kind).validate_python(text.strip(DECORATION))
        if kind in KINDS:
            number = text.lstrip(DECORATION.replace(".", "")).rstrip(DECORATION)
            return TypeAdapter(kind).validate_python(number.replace(",", "") if GROUPED.fullmatch(number) else number)
        return parse_value(text, kind)

    def _is_json(self, name: str, field: Any) -> bool:
        return not (_is_text(field) or field.annotation in KINDS or self._choices(name, field))

    def _call_preprocess(self, lm: Any, lm_kwargs: Any, signature: Any, inputs: Any) -> Any:
        """DSPy would rename a chain of thought's field, or leave it to the model's own reasoning."""
        return signature

    def _call_postprocess(
        self, processed_signature: Any, original_signature: Any, responses: list[Response]
    ) -> list[dict[str, Any]]:
        return [self._read(original_signature, response) for response in responses]

    def _read(self, signature: Any, response: Response) -> dict[str, Any]:
        text = response.text or ""
        if "think>" in text:
            text = THINKING.sub("", text)
        if response.finish_reason != "length" or _sole(signature):
            return self.parse(signature, text)
        # Of a reply that was cut off, only whole lines count, and a block cannot be known to be whole.
        values = self.parse(signature, text.rpartition("\n")[0])
        fields = signature.output_fields
        return {name: "" if _shape(fields[name]) == BLOCK else value for name, value in values.items()}

    def _choices(self, name: str, field: Any) -> Sequence[str]:
        return self.choices.get(name) or tuple(_values(field.annotation))

    def _choose(self, name: str, field: Any, text: str) -> str:
        wanted = _loose(text)
        choices = self._choices(name, field)
        if (bare := text.strip(DECORATION)) in choices:  # `a` and `A` may be two actions
            return bare
        return next((choice for choice in choices if _loose(choice) == wanted), text)


class MarkerAdapter(LeanAdapter):
    """Free reasoning, then the action between two markers."""

    def reply(self, signature: Any, values: Mapping[str, Any]) -> str:
        return f"{values.get('reasoning', '')}\n<|ACTION|>{values.get('action', '')}<|END|>".lstrip()

    def form(self, signature: Any) -> Form:
        return Form(rf"[^<]+<\|ACTION\|>{_any_of(self.choices.get('action', ())) or '[^<]+'}<\|END\|>", None)

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        before, marker, after = completion.rpartition("<|ACTION|>")
        action, end, _ = after.partition("<|END|>")
        if not (marker and end):
            return {"reasoning": completion.strip(), "action": ""}
        field = signature.output_fields["action"]
        return {"reasoning": before.strip(), "action": self._choose("action", field, action.strip())}


def _sole(signature: Any) -> str | None:
    """The name of a signature's only output, which needs no label."""
    fields = signature.output_fields
    return next(iter(fields)) if len(fields) == 1 else None


def _is_text(field: Any) -> bool:
    kind = field.annotation
    return kind in (str, dspy.Reasoning) or (
        get_origin(kind) is Literal and all(type(v) is str for v in get_args(kind))
    )


def _values(kind: Any) -> dict[str, Any]:
    """Those of a type that has few, by how they are written."""
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        return {str(member.value): member for member in kind}
    few = (True, False) if kind is bool else get_args(kind) if get_origin(kind) is Literal else ()
    return {str(value): value for value in few}


def _written(field: Any, value: Any) -> str:
    if isinstance(value, enum.Enum):
        return str(value.value)
    return str(value) if isinstance(value, str) or _is_text(field) else str(format_field_value(field, value))


def _labelled(name: str) -> str:
    return rf"(?:^[ \t#>*_-]*(?i:{_label(name)})|\b{_label(name)})[*_]*[ \t]*:(?:\*\*)?\s*"


def _label(name: str) -> str:
    return name.replace("_", " ").upper()


def _loose(text: str) -> str:
    return re.sub(r"[\s_-]+", "", text.strip(DECORATION).lower())


def _any_of(choices: Sequence[str]) -> str:
    escaped = (re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", choice) for choice in choices)
    return f"({'|'.join(escaped)})" if choices else ""
