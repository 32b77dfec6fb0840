"""Every shipped campaign at full size on a scripted server, and then a report over all of them.

The scripted player knows the solver's moves, so that episodes are short. As SPA it gives up at some steps, which ones
depending on its prompts. The scripted analyzer skips most samples.
"""

import functools
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from rapoa.envs import make
from rapoa.envs.games.babyai import BabyAI

from tests.benchmarks.commands import rapoa
from tests.fakes import scripted
from tests.fakes.server import ChatServer

CAMPAIGNS = (["balrog"], ["threshold_sweep"], ["spa_guided"], ["spa_plain"], ["baselines", "--run-seeds", "0-1"])
GIVES_UP, DIAGNOSES = 0.25, 0.04  # the chance at each step, and for each sample


def solver_moves() -> dict[str, str]:
    moves = {}
    for task in BabyAI.tasks:
        game = make(f"babyai/{task}")
        for seed in range(42, 520):
            (seen, _), over = game.reset(seed=seed), False
            while not over and (action := game.solver_action()):
                moves[" ".join(f"{seen['mission']} {seen['text']}".split())] = action
                seen, _, over, _, _ = game.step(action)
    return moves


def reply(moves: dict[str, str], system: str, question: str, seed: int | None) -> str:
    if "KIND:" in system and random.Random(f"{question} {seed}").random() > DIAGNOSES:
        return "KIND: skip\nSKIP REASON: ambiguous_attribution"
    if "KIND:" in system or "NEW PROMPT:" in system:
        return scripted.reply(system, question, seed).partition("\nSECOND:")[0]
    if "ACTION:" in system:
        summary = question.rpartition("Summary:")[2].split(",")
        quits = random.Random(system + summary[-1]).random() < GIVES_UP
        return f"PLAN: Go on.\nACTION: {'done' if quits else summary[0]}"
    mission, scene = question.partition("Mission:")[2].partition("\n")[0], question.rpartition("Scene:")[2]
    move = moves.get(" ".join(f"{mission} {scene}".split()), "go forward")
    return (
        f"<|ACTION|>{move}<|END|>"
        if "<|ACTION|>" in system
        else f"{move}, {random.Random(system + scene).randrange(20)}"
    )


def main(keep: str | None = None) -> None:
    answer = functools.partial(scripted.scripted_answer, script=functools.partial(reply, solver_moves()))
    with (
        tempfile.TemporaryDirectory() as scratch,
        ChatServer(answer, ["scripted"]) as server,
        ThreadPoolExecutor(2) as pool,
    ):
        folder = keep or scratch
        print("| campaign | jobs | accepted edits | calls | reused | seconds |\n|---|---|---|---|---|---|")
        played = pool.map(
            lambda words: rapoa(folder, "campaign", *words, "--api-base", server.url, "--jobs", 1, "--workers", 4),
            CAMPAIGNS,
        )
        for (name, *_), (result, seconds, _) in zip(CAMPAIGNS, played, strict=True):
            jobs, usage = result["results"], result["usage"]
            counts = len(jobs), sum(job["accepted"] for job in jobs), usage["calls"], usage["reused"], round(seconds)
            print(f"| `{name}` | {' | '.join(f'{count:,}' for count in counts)} |", flush=True)
        report, seconds, _ = rapoa(folder, "report")
        print(f"\nA report of {report['results']} results, with {len(report['figures'])} figures: {seconds:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
