"""The wire format: `NAME: value` lines, with all constant text first so that servers can cache it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

import dspy
from dspy.adapters.base import Prompt
from dspy.lm15 import Message, Response

from .context import Form, using

THINKING = re.compile(r"<think>.*?(</think>|\Z)|\A.*?</think>", re.DOTALL)
BLOCK, LINE, SENTENCE = r"[^\x00]+", r"[^\n]+", r'[^\n.]+(\."?)?'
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

    A field that is missing from a reply comes back as "". `choices` limits fields to a few values, as a `Literal`
    annotation does: a model that can be constrained gives no other, and any other is returned as it was written.
    `defaults` are generation settings for which neither the predictor nor the LM has a value.
    """

    def __init__(self, choices: Mapping[str, Sequence[str]] | None = None, **defaults: Any) -> None:
        super().__init__()
        self.choices = dict(choices or {})
        self.defaults = defaults

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> list[dict[str, Any]]:
        given = {name.replace("completion_", ""): value for name, value in lm.kwargs.items()}
        defaults = {name: value for name, value in self.defaults.items() if given.get(name) is None}
        with using(form=self.form(signature)):
            return super().__call__(lm, defaults | lm_kwargs, signature, demos, inputs)

    def format(self, signature: Any, demos: list[dict[str, Any]], inputs: dict[str, Any]) -> Prompt:
        turns = [turn for value in inputs.values() if isinstance(value, dspy.History) for turn in value.messages]
        messages = []
        for turn in (*demos, *turns):
            question, reply = self.question(signature, turn), self.reply(signature, turn)
            if question and reply:
                messages += [Message.user(question), Message.assistant(reply)]
        system = f"{signature.instructions}\n\n{self.reply_format(signature)}".strip()
        return Prompt(system=system, messages=(*messages, Message.user(self.question(signature, inputs))))

    def question(self, signature: Any, values: Mapping[str, Any]) -> str:
        lines = []
        for name, field in signature.input_fields.items():
            if field.annotation is not dspy.History and values.get(name) is not None:
                text = str(values[name])
                gap = "\n" if "\n" in text else " "
                lines.append(f"{name.replace('_', ' ').capitalize()}:{gap}{text}")
        return "\n".join(lines)

    def reply(self, signature: Any, values: Mapping[str, Any]) -> str:
        if sole := _sole(signature):
            return str(values.get(sole) or "")
        return "\n".join(f"{_label(name)}: {values[name]}" for name in signature.output_fields if name in values)

    def example(self, signature: Any, values: Mapping[str, Any]) -> str:
        """A question and its reply as one text, for use inside a prompt."""
        label = f"{sole.capitalize()}: " if (sole := _sole(signature)) else ""
        return f"{self.question(signature, values)}\n{label}{self.reply(signature, values)}"

    def reply_format(self, signature: Any) -> str:
        if _sole(signature):
            return ""
        lines = {name: f"<{field.json_schema_extra['desc']}>" for name, field in signature.output_fields.items()}
        return f"Reply in exactly this form:\n{self.reply(signature, lines)}"

    def form(self, signature: Any) -> Form:
        fields = signature.output_fields
        parts = {name: _any_of(self._choices(name, field)) or _shape(field) for name, field in fields.items()}
        pattern = self.reply(signature, parts).replace("\n", r"\n")
        return Form(None if pattern == BLOCK else pattern, None if BLOCK in parts.values() else len(parts))

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        fields = signature.output_fields
        if sole := _sole(signature):
            text = re.sub(rf"(?i)\A\s*{_label(sole)}:", "", completion)
            return {sole: self._choose(sole, fields[sole], text.strip())}
        values, rest = dict.fromkeys(fields, ""), completion
        for name, field in reversed(fields.items()):
            label = rf"(?:^[ \t#>*_-]*(?i:{_label(name)})|\b{_label(name)})[*_]*[ \t]*:(?:\*\*)?\s*"
            found = list(re.finditer(label, rest, re.MULTILINE))
            if found and _shape(field) == BLOCK:
                values[name], rest = rest[found[0].end() :].strip(), rest[: found[0].start()]
            elif found:
                line = rest[found[-1].end() :].partition("\n")[0]
                values[name] = self._choose(name, field, line.strip())
                rest = rest[: found[-1].start()] + rest[found[-1].end() + len(line) :]
        return values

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
        return self.choices.get(name) or (get_args(field.annotation) if get_origin(field.annotation) is Literal else ())

    def _choose(self, name: str, field: Any, text: str) -> str:
        wanted = _loose(text)
        choices = self._choices(name, field)
        if (bare := text.strip(DECORATION)) in choices:  # in NetHack, `a` is not `A`
            return bare
        return next((choice for choice in choices if _loose(choice) == wanted), text)


class MarkerAdapter(LeanAdapter):
    """BALROG's reply format: free reasoning, then the action between two markers."""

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


def _label(name: str) -> str:
    return name.replace("_", " ").upper()


def _loose(text: str) -> str:
    return re.sub(r"[\s_-]+", "", text.strip(DECORATION).lower())


def _any_of(choices: Sequence[str]) -> str:
    escaped = (re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", choice) for choice in choices)
    return f"({'|'.join(escaped)})" if choices else ""
