"""ACON on the vault with a scripted model: what it learns, and the episodes that screening and racing save.

The scripted compressor keeps the clue only if its guideline has one lesson, and is brief only if it has another. It
learns nothing from demonstrations. The scripted mutator offers a lesson in two tries of five, and otherwise an idle
sentence or one that loses the clue again.
"""

import random
import re
from statistics import fmean

import dspy
from rapoa.envs import episodes
from rapoa.metrics import episode_return
from rapoa.optimizers import ACON, evaluate
from rapoa.programs import RobustCoT, compressed
from rapoa.programs.compression.context import EVERYTHING

from tests.fakes.scripted import scripted_lm

QUOTE, BRIEF, VAGUE = "Quote every written note", "Leave out the furniture", "Use general terms"
RUNS = 5
SEARCHES = {
    "full selection": {"selection": "full", "screened": 0},
    "raced": {"screened": 0},
    "screened and raced": {},
}


def reply(system: str, conversation: str, seed: int | None = None) -> str:
    clues = re.findall(r'"pull the (\w+) lever"', conversation)
    if "<|ACTION|>" in system:
        action = f"pull {clues[0] if clues else 'red'}" if "pull one" in conversation else "walk on"
        return f"I go on.\n<|ACTION|>{action}<|END|>"
    if "NEW GUIDELINE:" in system or "Write the request" in system:
        rng, old = random.Random(f"{conversation} {seed}"), conversation.partition("\nFindings:")[0].partition(":")[2]
        lesson = rng.choices([BRIEF if "shorter" in conversation else QUOTE, "Be careful", VAGUE], [2, 2, 1])[0]
        rule = f"{lesson}, note {rng.randrange(10**6)}."
        return f"CHANGE: {lesson}.\nNEW GUIDELINE: {old.strip()} {rule}" if "NEW GUIDELINE:" in system else rule
    if "Reply in exactly this form" in system:
        return "\n".join(f"{label}: The note." for label in re.findall(r"(?m)^([A-Z]+): <", system))
    inputs = conversation.rpartition("Task: ")[2]
    clue = re.search(r'"pull the \w+ lever"', inputs)
    note = f" A note said {clue[0]}." if clue and QUOTE in conversation and VAGUE not in conversation else ""
    heading = "Refined Observation" if "Latest observation:" in inputs else "History Summary"
    arrived, padding = " It must pull one." * ("pull one" in inputs), " It saw old furniture." * 5
    return f"# {heading}\nThe agent walked on.{note}{arrived}" + padding * (BRIEF not in conversation)


def main() -> None:
    naive = compressed(RobustCoT(history=EVERYTHING), "history", history_threshold=100)
    fresh, trainset = episodes("vault/default", range(500, 520)), episodes("vault/default", range(42, 442))
    print("| guideline | success | peak tokens | episodes | calls |\n|---|---|---|---|---|")
    with dspy.context(lm=scripted_lm(reply, whole=True)):
        rows = {"no compression": [(compressed(naive, "none"), 0, 0)], "naive": [(naive, 0, 0)]}
        for name, settings in SEARCHES.items():
            optimizers = [ACON(episode_return, seed=seed, **settings) for seed in range(RUNS)]
            rows[f"learned, {name}"] = [
                (each.compile(naive, trainset=trainset), each.played, each.usage.calls) for each in optimizers
            ]
        for name, results in rows.items():
            agents, played, calls = zip(*results, strict=True)
            figures = [evaluate(agent, fresh, episode_return).figures for agent in agents]
            success, peak = (fmean(each[figure] for each in figures) for figure in ("success_rate", "peak_tokens"))
            print(f"| {name} | {success:.0%} | {peak:.0f} | {fmean(played):.0f} | {fmean(calls):,.0f} |")


if __name__ == "__main__":
    main()
