"""Compares RAPOA with few-shot prompting on tickets.csv: `python classifier.py [SERVER]`."""

import sys

import dspy
from rapoa.experiments import compare
from rapoa.external import connect
from rapoa.external.datasets import load_rows
from rapoa.metrics.exact import exact_match

dspy.configure(lm=connect(api_base=sys.argv[1:], temperature=0))
tickets = [dspy.Example(row).with_inputs("ticket") for row in load_rows("tickets.csv")]
program = dspy.Predict(dspy.Signature("ticket -> desk", "Name the desk: billing, logistics or support."))
examples = {"trainset": tickets[:80], "testset": tickets[80:]}
print(compare(program, exact_match, **examples, optimizers=["rapoa", "fewshot"], max_episodes=80, run_seeds=[0]))
