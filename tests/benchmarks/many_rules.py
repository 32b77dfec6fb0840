"""How fast an optimizer learns many independent rules from a model that sees every one it is shown.

Both models are scripted. A ticket names a product, and only the metric's feedback tells its code. The reflector states
the rule for each piece of feedback, and each rule, that it can read, in whichever form of reply it is asked for.
"""

import argparse
import json
import logging
import random
import re
from collections import Counter
from statistics import fmean

import dspy
from rapoa.optimizers import RAPOA
from rapoa.programs import LeanAdapter

from tests.fakes.scripted import scripted_lm

OPENING = "Reply with the code of the product that the ticket names, and nothing else."
RULE = re.compile(r"(?:The code of|Wrong: the code of) (item\d+) is (\w+)\.")


def measure(name, seed, rules=30, budget=600):
    """The rules that the result knows, with the reflector's and the program's calls."""
    rng, calls = random.Random(seed), Counter()
    codes = {f"item{number}": f"c{rng.randrange(10**6)}" for number in range(rules)}
    tickets = [f"Order {rng.randrange(10**6)}: {item} has not come." for item in codes for _ in range(8)]
    trainset = [dspy.Example(ticket=ticket).with_inputs("ticket") for ticket in rng.sample(tickets, len(tickets))]

    def answer(system, question, seed):
        calls["program"] += 1
        return dict(RULE.findall(system)).get(re.findall(r"item\d+", question)[-1], "unknown")

    def reflect(system, question, seed):
        calls["reflection"] += 1
        text = "\n".join([OPENING, *(f"The code of {k} is {v}." for k, v in dict(RULE.findall(question)).items())])
        fields = re.findall(r"(?m)^\d+\. `(\w+)`", system.partition("Your output fields are:")[2])
        if "JSON" in system:
            return json.dumps(dict.fromkeys(fields, text))
        return "".join(f"<{field}>{text}</{field}>" for field in fields) or text

    def metric(gold, pred, *_):
        code = codes[item := re.findall(r"item\d+", gold.ticket)[0]]
        right = pred.code == code
        return dspy.Prediction(
            score=float(right), feedback="Right." if right else f"Wrong: the code of {item} is {code}."
        )

    program, reflector = dspy.Predict(dspy.Signature("ticket -> code", OPENING)), scripted_lm(reflect, whole=True)
    with dspy.context(lm=scripted_lm(answer), adapter=LeanAdapter()):
        if name == "rapoa":
            optimizer = RAPOA(metric, reflection_lm=reflector, max_episodes=budget, seed=seed)
            result = optimizer.compile(program, trainset=trainset)
        else:
            optimizer = dspy.GEPA(metric, reflection_lm=reflector, max_metric_calls=budget, seed=seed, num_threads=1)
            result = optimizer.compile(program, trainset=trainset[30:], valset=trainset[:30])
    known = dict(RULE.findall(result.signature.instructions))
    return sum(known.get(item) == code for item, code in codes.items()), calls["reflection"], calls["program"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = range(parser.parse_args().runs)
    logging.getLogger("dspy").setLevel(logging.ERROR)
    print("| optimizer | budget | rules of 30 | reflection calls | program calls |\n|---|---|---|---|---|")
    for name, budget in (("gepa", 300), ("gepa", 600), ("gepa", 1200), ("rapoa", 300), ("rapoa", 600)):
        means = map(fmean, zip(*(measure(name, run, budget=budget) for run in runs), strict=True))
        print(f"| {name} | {budget} | {' | '.join(f'{each:.1f}' for each in means)} |", flush=True)


if __name__ == "__main__":
    main()
