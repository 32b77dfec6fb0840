"""A scripted model that routes tickets. It knows the house rule only from its prompt, or from a demonstration."""

import csv
import re
from pathlib import Path

import dspy

RULE = "Whatever concerns a parcel goes to logistics."
TROUBLES = {
    "I was charged twice for order {}.": "billing",
    "Refund order {}: the parcel never came.": "logistics",
    "The parcel with order {} was crushed, so refund it.": "logistics",
}


def tickets(count, first=0):
    kinds = list(TROUBLES.items())
    return [
        dspy.Example(ticket=kinds[n % 3][0].format(n), desk=kinds[n % 3][1]).with_inputs("ticket")
        for n in range(first, first + count)
    ]


def write_tickets(path, count, first=0):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([("Ticket", "Desk"), *((e.ticket, e.desk) for e in tickets(count, first))])


def reply(system, question, seed=None):
    """Needs the `whole` conversation."""
    earlier, _, ticket = question.rpartition("<ticket>")
    knows = RULE in system or re.search(r"<desk>\s*logistics", earlier)
    desk = "Logistics" if knows and "parcel" in ticket else "billing"
    names = re.findall(r"^\d+\. `(\w+)`", system.partition("Your output fields are:")[2], re.MULTILINE)
    values = {"desk": desk, "tool_calls": '{"tool_calls": [{"name": "submit", "args": {"total": "29"}}]}'}
    return "\n".join(f"<{name}>{values.get(name, RULE)}</{name}>" for name in names)


def propose(prompts, evidence, lineage):
    yield {name: f"{text}\n{RULE}" for name, text in prompts.items() if RULE not in text}


def lenient(gold, pred):
    return 0.5 + 0.5 * (pred.desk.lower() == gold.desk)


class Pipeline(dspy.Module):
    def __init__(self):
        super().__init__()
        self.note, self.route = dspy.Predict("ticket -> note"), dspy.Predict("note, ticket -> desk")

    def forward(self, ticket):
        return self.route(note=self.note(ticket=ticket).note, ticket=ticket)
