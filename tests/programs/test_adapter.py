import enum
from typing import Literal

import dspy
import pydantic
import pytest
from dspy.utils.exceptions import AdapterParseError
from rapoa.programs import LeanAdapter


class Mood(enum.Enum):
    CALM = "calm"


class Person(pydantic.BaseModel):
    name: str


def giving(kind):
    fields = {"value": (kind, dspy.OutputField()), "why": (str, dspy.OutputField())}
    return dspy.Signature({"ticket": (str, dspy.InputField())} | fields)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (bool, "false.", False),
        (bool, "Yes", True),
        (int, "**1,200**", 1200),
        (float, "-.5", -0.5),
        (int | None, "None", None),
        (Literal[1, 2], "2", 2),
        (Literal["a", "b"], "c", "c"),
        (Mood, "Calm", Mood.CALM),
        (list[int], "[1,\n 2]", [1, 2]),
        (Person, '{\n"name": "Ada"\n}', Person(name="Ada")),
    ],
)
def test_typed_outputs_are_parsed_and_written_so_that_they_parse(kind, text, value):
    adapter, signature, expected = LeanAdapter(), giving(kind), {"value": value, "why": "So."}
    parsed = adapter.parse(signature, f"VALUE: {text}\nWHY: So.")
    assert parsed == expected and type(parsed["value"]) is type(value)
    assert adapter.parse(signature, adapter.reply(signature, expected)) == expected


@pytest.mark.parametrize(("kind", "text"), [(bool, "perhaps"), (int, "3,5"), (int, ""), (Person, "Ada")])
def test_a_typed_output_is_never_guessed(kind, text):
    with pytest.raises(AdapterParseError):
        LeanAdapter().parse(giving(kind), f"WHY: So.\nVALUE: {text}")


def test_a_chain_of_thought_is_asked_for_in_full_although_its_demonstrations_have_none(model):
    requests = model(lambda *_: "REASONING: One.\nTwo.\nURGENT: False")
    program = dspy.ChainOfThought("ticket -> urgent: bool")
    program.predict.demos = [dspy.Example(ticket="Fire!", urgent=True)]
    with dspy.context(adapter=LeanAdapter()):
        found = program(ticket="Hello")
    assert (str(found.reasoning), found.urgent) == ("One.\nTwo.", False)
    examples, form = requests[0][0].split("Reply in exactly this form:")
    assert "Ticket: Fire!\nURGENT: True" in examples and "REASONING:" in form and "URGENT: <True or False>" in form
