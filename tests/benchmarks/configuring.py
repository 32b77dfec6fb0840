"""ARC on a scripted model whose best configuration depends on the question, with the real embedder.

There are three kinds of question. Trivia is right only if answered directly. A product needs the calculator. A riddle
needs a verifier. Otherwise the model guesses, and is right one time in ten.
"""

import itertools
import random
import re
import sys
from statistics import fmean
from typing import Any

import dspy
from rapoa.metrics import answer_correct
from rapoa.optimizers import ARC, evaluate
from rapoa.programs import Workflow
from rapoa.programs.workflows import WORKFLOWS

from tests.fakes.scripted import scripted_lm

PEOPLE = ("Ada", "Bruno", "Chen", "Dara", "Emeka", "Farah", "Goran", "Hana", "Ivo", "Jun")
TOWNS = ("Alderton", "Brill", "Corve", "Dunmore", "Eastry", "Fenwick", "Garth", "Holm")
FORMS = (
    (
        "In which year was {town} founded, according to record {a}-{b}?",
        "When did {who} first visit {town}, by diary {a}-{b}?",
    ),
    ("What is {a} times {b}?", "{who} buys {a} crates of {b} bolts. How many bolts is that?"),
    (
        "Riddle {a}-{b}: if {who} always lies, which box holds the prize?",
        "Puzzle {a}-{b}: {who} says all in {town} lie. Which door is safe?",
    ),
)
BUDGETS, RUNS = (64, 128, 600), 3


def questions(count: int, seed: int) -> list[dspy.Example]:
    rng, examples = random.Random(seed), []
    for index in range(count):
        a, b = rng.randint(101, 999), rng.randint(101, 999)
        text = rng.choice(FORMS[index % 3]).format(a=a, b=b, who=rng.choice(PEOPLE), town=rng.choice(TOWNS))
        examples.append(dspy.Example(question=text, answer=str(a * b)).with_inputs("question"))
    return examples


def reply(system: str, conversation: str, seed: int | None = None) -> str:
    if re.search("Your output fields|exactly this form|You are shown|You write", system):
        return f"Read the question with care, way {seed}."
    numbers = re.findall(r"\d{3}", conversation)
    question, (a, b) = conversation.partition("\n")[0], map(int, (*numbers, 1)[:2])
    product, riddle = "times" in question or "crates" in question, question.startswith(("Riddle", "Puzzle"))
    if product and "<calculator>" in system and "<result>" not in conversation:
        return f"<calculator>{a} * {b}</calculator>"
    if "You check" in system:
        return "Verdict: accept. I have checked it."
    if "Final Answer" not in system:
        return "I think it over." + " It is checked." * ("checked" in conversation)
    knows = "<result>" in conversation if product else "checked" in conversation if riddle else "\n" not in conversation
    return f"Final Answer: {a * b if knows or (a + b) % 10 == 0 else 0}"


def figures(program: Workflow, examples: list[dspy.Example]) -> tuple[float, float]:
    """Accuracy, and calls for a question."""
    played: list[Any] = evaluate(program, examples, answer_correct, num_threads=1).rollouts
    return fmean(each.score for each in played), fmean(each.prediction.calls for each in played)


def main(runs: int = RUNS) -> None:
    """The policy is tested whether or not its own confirmation kept it."""
    train, test, probe = questions(300, 0), questions(90, 1), Workflow()
    with dspy.context(lm=scripted_lm(reply, whole=True)):
        fixed = {(name, bits): figures(Workflow(name, tools=bits), test) for name in WORKFLOWS for bits in (0, 1)}
        best = max(fixed, key=lambda each: (fixed[each][0], -fixed[each][1]))
        print(f"Best fixed workflow and tools: {best}, {fixed[best][0]:.0%} with {fixed[best][1]:.1f} calls.\n")
        print("| algorithm | budget | accuracy (lowest run) | calls a question | calls of training | confirmed |")
        print("|---" * 6 + "|")
        for algorithm, budget in itertools.product(("thompson", "ppo"), BUDGETS):
            rows = []
            for seed in range(runs):
                optimizer = ARC(answer_correct, algorithm=algorithm, max_episodes=budget, seed=seed, num_threads=1)
                optimizer.compile(Workflow(), trainset=train)
                probe.policy = optimizer.policy
                rows.append((*figures(probe, test), optimizer.usage.calls, optimizer.result.improved))
            accuracy, calls, spent, kept = zip(*rows, strict=True)
            print(
                f"| {algorithm} | {budget} | {fmean(accuracy):.0%} ({min(accuracy):.0%}) | {fmean(calls):.1f} |",
                f"{fmean(spent):,.0f} | {sum(kept)} of {runs} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
