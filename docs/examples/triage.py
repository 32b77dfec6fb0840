"""RAPOA on a program that is no game: `python triage.py [SERVER]`. Without a server, the embedded model answers."""

import itertools
import sys

import dspy
from rapoa.external import connect, track
from rapoa.optimizers import RAPOA, evaluate
from rapoa.programs import LeanAdapter

# The house rule, which the prompt does not know: whatever is wrong with a parcel goes to logistics, refunds included.
TROUBLES = {
    "My card was charged twice for {}.": "billing",
    "The invoice for {} has the wrong tax rate.": "billing",
    "I want my money back, because the parcel with {} never came.": "logistics",
    "Please refund {}: the box arrived crushed.": "logistics",
    "After a week, {} no longer turns on.": "support",
    "How do I reset {}?": "support",
}
GOODS = ("the lamp", "my router", "a kettle", "the headphones", "our printer", "the camera")
tickets = [
    dspy.Example(ticket=text.format(good), team=team).with_inputs("ticket")
    for good, (text, team) in itertools.product(GOODS, TROUBLES.items())
]


def right_team(gold: dspy.Example, pred: dspy.Prediction) -> dspy.Prediction:
    return dspy.Prediction(score=pred.team.strip(" .").lower() == gold.team, feedback=f"It belongs to {gold.team}.")


lm = connect(api_base=sys.argv[1:], temperature=0, max_tokens=64)
dspy.configure(lm=lm, adapter=LeanAdapter())
program = dspy.Predict(
    dspy.Signature("ticket -> team", "Name the team for this ticket in one word: billing, logistics or support.")
)
with track("runs/triage"):
    better = RAPOA(right_team, max_episodes=80).compile(program, trainset=tickets[:24])
    for label, each in (("start", program), ("result", better)):
        print(f"{label}: {evaluate(each, tickets[24:], right_team, label=label).figures['success_rate']:.0%}")
print(better.signature.instructions)
