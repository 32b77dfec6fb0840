"""Two tools, for orders.csv: `--agent react:agent --metric react:metric`, or `python react.py [SERVER]`."""

import re
import sys

import dspy
from rapoa.external import connect
from rapoa.external.datasets import load_rows
from rapoa.optimizers import RAPOA


def price(item: str) -> int:
    """Look up what an item costs, without postage."""
    return {"lamp": 20, "kettle": 35, "fan": 15, "router": 60, "camera": 90}[item.lower()]


def postage(city: str) -> int:
    """Look up what postage to a city costs."""
    return {"oslo": 9, "lima": 14, "pune": 6, "graz": 4}[city.lower()]


def agent() -> dspy.Module:
    return dspy.ReAct(dspy.Signature("order -> total", "Say what the order costs."), [price, postage], max_iters=3)


def metric(gold: dspy.Example, pred: dspy.Prediction) -> dspy.Prediction:
    right = re.findall(r"\d+", pred.total)[-1:] == [gold.total]
    return dspy.Prediction(score=right, feedback=f"Price and postage come to {gold.total}.")


if __name__ == "__main__":
    dspy.configure(lm=connect(api_base=sys.argv[1:], temperature=0))
    orders = [dspy.Example(row).with_inputs("order") for row in load_rows("orders.csv")]
    optimizer = RAPOA(metric, max_episodes=40)
    optimizer.compile(agent(), trainset=orders)
    print(optimizer.result, optimizer.result.diff, sep="\n")
