"""Calls, wall time and busy slots against a simulated server, on real BabyAI with the scripted model."""

import argparse
import functools
import math
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from statistics import fmean
from typing import Any

import dspy

from ...envs import episodes
from ...metrics import episode_return
from ...optimizers import RAPOA, Settings
from ...optimizers.candidates import prompts_of
from ...optimizers.reflection import Reflection
from ...optimizers.rollouts import Rollouts
from ...programs import SPA
from .scripted import reply, scripted_lm

ENV, TRAINING, HELD_OUT = "babyai/goto", range(42, 442), range(1000, 1150)
SIGMA = 0.6  # of the logarithm of a call's latency: one call in twenty takes 2.7 times the median
PROPOSING = 4  # how many times longer the analyzer's and the mutator's calls take
SETUPS: dict[str, dict[str, Any]] = {
    "paper as published": {"protocol": "paper", "reuse": False},
    "race, paper's proposer, whole episodes": {"short_looks": False},
    "race, whole episodes": {"short_looks": False},
    "race (the default)": {},
}


class SimulatedServer:
    """Calls wait their turn for a slot, and hold it for a random time."""

    def __init__(self, script: Callable[..., str], slots: int, latency: float) -> None:
        self.script, self.slots, self.latency = script, ThreadPoolExecutor(slots), latency
        self.busy, self.calls, self.distinct = 0.0, 0, set()
        self._lock, self._rng = threading.Lock(), random.Random(0)

    def __call__(self, system: str, question: str, seed: int | None) -> str:
        proposing = any(label in system for label in ("KIND:", "MISTAKE:", "REPLACES:", "NEW PROMPT:"))
        with self._lock:
            seconds = self.latency * self._rng.lognormvariate(-(SIGMA**2) / 2, SIGMA) * (PROPOSING if proposing else 1)
            self.busy, self.calls = self.busy + seconds, self.calls + 1
            self.distinct.add(hash((system, question, seed)))
        if seconds:
            self.slots.submit(time.sleep, seconds).result()
        return self.script(system, question, seed)


def measure(setup: str, new_plans: bool, slots: int, latency: float, seed: int) -> dict[str, float]:
    script = functools.partial(reply, new_plans=new_plans)
    server, settings = SimulatedServer(script, slots, latency), dict(SETUPS[setup])
    with dspy.context(lm=scripted_lm(server)):
        if "paper's proposer" in setup:
            settings["proposer"] = Reflection(None, Settings(), {"analyzer": None, "mutator": None})
        optimizer, trainset = RAPOA(episode_return, seed=seed, **settings), episodes(ENV, TRAINING)
        began = time.monotonic()
        result = optimizer.compile(SPA(), trainset=trainset)
        seconds = time.monotonic() - began
    return {
        "return": held_out(result),
        "calls": server.calls,
        "distinct": len(server.distinct),
        "seconds": seconds,
        "busy": server.busy / slots / seconds,
    }


def held_out(agent: dspy.Module) -> float:
    """The scripted model's moves do not depend on how its plans are worded, so the quicker kind is played."""
    with dspy.context(lm=scripted_lm()), Rollouts(agent, episode_return, num_threads=1) as rollouts:
        prompts = prompts_of(rollouts.program)
        return fmean(rollout.score for rollout in rollouts.play(prompts, episodes(ENV, HELD_OUT)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--latency", type=float, default=0.1, help="the mean seconds of a step's call")
    options = parser.parse_args()
    # The paper's runs mostly wait, so they all run at once, beside one race after another.
    with ProcessPoolExecutor(2 * options.runs) as papers, ProcessPoolExecutor(1) as races:
        jobs = {
            (new_plans, setup): [
                (races if "race" in setup else papers).submit(
                    measure, setup, new_plans, options.slots, options.latency, seed
                )
                for seed in range(options.runs)
            ]
            for new_plans in (False, True)
            for setup in SETUPS
        }
        print(f"The start's held-out return is {held_out(SPA()):.3f}.\n")
        print(
            "| plans | set-up | held-out return (each run) | calls | seconds | slots busy |\n|---|---|---|---|---|---|"
        )
        paper = {"calls": math.nan, "seconds": math.nan}
        for (new_plans, setup), futures in jobs.items():
            runs, plans = [future.result() for future in futures], "never repeat" if new_plans else "repeat"
            mean = {figure: fmean(run[figure] for run in runs) for figure in runs[0]}
            paper = paper if "race" in setup else mean
            each = ", ".join(f"{run['return']:.2f}" for run in runs)
            calls, seconds = (f"{mean[name]:,.0f} (1/{paper[name] / mean[name]:.1f})" for name in ("calls", "seconds"))
            print(f"| {plans} | {setup} | {mean['return']:.3f} ({each}) | {calls} | {seconds} | {mean['busy']:.0%} |")
            if mean is paper:
                once = f"{mean['distinct']:,.0f} (1/{mean['calls'] / mean['distinct']:.1f})"
                print(f"| {plans} | paper, repeats sent once | the same | {once} | | |")


if __name__ == "__main__":
    main()
