"""A program of two stages, for tickets.csv: `--agent pipeline:Triage`, or `python pipeline.py [SERVER]`."""

import sys

import dspy
from rapoa.external import connect
from rapoa.external.datasets import load_rows
from rapoa.metrics.exact import exact_match
from rapoa.optimizers import RAPOA


class Triage(dspy.Module):
    def __init__(self) -> None:
        super().__init__()
        self.read = dspy.Predict(dspy.Signature("ticket -> trouble", "Say in three words what went wrong."))
        self.route = dspy.Predict(dspy.Signature("trouble -> desk", "Name the desk: billing, logistics or support."))

    def forward(self, ticket: str) -> dspy.Prediction:
        return self.route(trouble=self.read(ticket=ticket).trouble)


if __name__ == "__main__":
    dspy.configure(lm=connect(api_base=sys.argv[1:], temperature=0))
    tickets = [dspy.Example(row).with_inputs("ticket") for row in load_rows("tickets.csv")]
    optimizer = RAPOA(exact_match, max_episodes=80)
    optimizer.compile(Triage(), trainset=tickets)
    print(optimizer.result, optimizer.result.diff, sep="\n")
