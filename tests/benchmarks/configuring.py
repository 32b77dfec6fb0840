"""ARC on a scripted model whose best configuration depends on the question, with the real embedder.

There are three kinds of question. Trivia is right only if answered directly. A product needs the calculator. A riddle
needs a verifier. Otherwise the model guesses, and is right one time in ten.
"""

import itertools
import random
import re
import sys
import time
from statistics import fmean, median
from typing import Any

import dspy
from rapoa.metrics import answer_correct, shaped_reward
from rapoa.optimizers import ARC, evaluate
from rapoa.optimizers.core.events import CycleBegan, listening
from rapoa.programs import Workflow
from rapoa.programs.runtime.context import using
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
GOAL, EVERY, RUNS = 0.9, 4, 3  # the share of the best reward; batches between two looks; seeds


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


def reward(program: Any, examples: list[dspy.Example]) -> float:
    return fmean(
        shaped_reward(each.score, each.prediction)
        for each in evaluate(program, examples, answer_correct, num_threads=1).rollouts
    )


def ceilings(examples: list[dspy.Example]) -> tuple[float, float]:
    """The best reward with a configuration for each kind, and with one for all.

    Budgets, atoms and other tools do not change this model's replies. Like all rewards here, these have no atom bonus.
    """
    points = itertools.product(WORKFLOWS, (0, 1), (0, 1))
    programs = [Workflow(name, tools=first, second_tools=second) for name, first, second in points]
    table = [[reward(program, examples[kind::3]) for kind in range(3)] for program in programs]
    return fmean(map(max, zip(*table, strict=True))), max(map(fmean, table))


class Reached(BaseException):
    pass


def calls_to_goal(
    goal: float, train: list[dspy.Example], held_out: list[dspy.Example], **settings: Any
) -> tuple[int, int, bool]:
    """Calls and episodes until the policy's likeliest choices reach the goal on held-out questions, and if they did."""
    optimizer, probe = ARC(answer_correct, num_threads=1, **settings), Workflow()

    def look(event: Any) -> None:
        if isinstance(event, CycleBegan) and event.cycle % EVERY == 1 and event.cycle > 1:
            probe.policy = optimizer.policy
            with using(listeners=()):
                if reward(probe, held_out) >= goal:
                    raise Reached

    try:
        with listening(look):
            optimizer.compile(Workflow(), trainset=train)
    except Reached:
        return optimizer.usage.calls, len(optimizer.curve) * optimizer.settings.batch_size, True
    return optimizer.usage.calls, optimizer.played, False


def main(runs: int = RUNS) -> None:
    train, held_out = questions(600, 0), questions(90, 1)
    with dspy.context(lm=scripted_lm(reply, whole=True)):
        best, fixed = ceilings(held_out)
        print(f"best {best:.2f}; best fixed configuration {fixed:.2f}; goal {GOAL * best:.2f}\n")
        print(
            "| algorithm | settings | calls to the goal | episodes | runs that reach it | final reward |\n"
            + "|---" * 6
            + "|"
        )
        program = Workflow()
        for algorithm in ("ppo", "grpo"):
            for preset in ("default", "paper"):
                settings: dict[str, Any] = {"algorithm": algorithm, "preset": preset}
                calls, episodes, reached = zip(
                    *(calls_to_goal(GOAL * best, train, held_out, seed=s, **settings) for s in range(runs)), strict=True
                )
                final = ""
                if preset == "default":
                    program = ARC(answer_correct, num_threads=1, **settings).compile(Workflow(), trainset=train)
                    final = f"{reward(program, held_out):.2f}"
                print(
                    f"| {algorithm} | {preset} | {fmean(calls):,.0f} | {fmean(episodes):,.0f} |",
                    f"{sum(reached)} of {runs} | {final} |",
                    flush=True,
                )
    assert program.policy
    times = []
    for example in held_out * 5:  # embedded by now
        began = time.perf_counter()
        program.policy.choose(example.question, program.tools.bits)
        times.append(1000 * (time.perf_counter() - began))
    print(f"\nChoosing a configuration: median {median(times):.2f} ms, 99th percentile {sorted(times)[-5]:.2f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
