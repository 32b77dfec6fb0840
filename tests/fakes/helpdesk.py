"""A scripted help desk, for tests of programs that are no agents. It routes well once its prompt holds `RULE`."""

import json
import re
from dataclasses import replace

import dspy
from dspy import lm15

from .scripted import Scripted

RULE = "Refunds go to billing."
DESKS = ("billing", "support")


def tickets(count=24, make=str):
    return [
        dspy.Example(ticket=make(f"{('refund', 'crash')[n % 2]} {n}"), desk=DESKS[n % 2]).with_inputs("ticket")
        for n in range(count)
    ]


def right(gold, prediction):
    return prediction.desk == gold.desk


def proposer(prompts, evidence, lineage):
    if not lineage:
        yield {name: f"{text}\n{RULE}" for name, text in prompts.items()}


def tags(**values):
    return "\n".join(f"<{name}>{value}</{name}>" for name, value in values.items())


def calling(tool, **arguments):
    """In DSPy's default format."""
    return tags(next_thought="Next.", tool_calls=json.dumps({"tool_calls": [{"name": tool, "args": arguments}]}))


def reply(system, conversation, seed=None):
    """To DSPy's default adapter, for any outputs. Its optimizers get `RULE` as their proposal."""
    desk = DESKS[not (RULE in system and "refund" in conversation)]
    names = re.findall(r"^\d+\. `(\w+)`", system.partition("Your output fields are:")[2], re.MULTILINE)
    if "tool_calls" in names:
        return calling("submit", desk=desk) if "customer since" in conversation else calling("look_up", name="Ada")
    known = {"desk": desk, "gist": "refund" if "refund" in conversation else "crash", "advice": tags(self="Again.")}
    known["module_advice"] = tags(self=RULE)
    known |= {name: f"Name the desk. {RULE}" for name in names if "instruction" in name}
    return tags(**{name: known.get(name, "So.") for name in names})


class Desk(Scripted):
    """It reads tools' results too, and an image's data as if it were text."""

    def complete(self, request):
        parts = [part for message in request.messages for part in message.parts]
        texts = (str(getattr(part, "data", None) or getattr(part, "text", part)) for part in parts)
        return super().complete(replace(request, messages=(lm15.Message.user("\n".join(texts)),)))


class AwaitedDesk(Desk):
    async def complete(self, request):
        return super().complete(request)


def lm(script=reply):
    return dspy.LM("scripted", "chat", engine=Desk(script), async_engine=AwaitedDesk(script), cache=False)


def look_up(name: str) -> str:
    """A customer's record."""
    return f"{name} has been a customer since 2019. {'Nothing to note. ' * 20}Owed 40 dollars."
