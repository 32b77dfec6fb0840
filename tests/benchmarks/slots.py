"""Calls, wall time and busy slots against a simulated server, on real BabyAI with the scripted model."""

import argparse
import functools
import math
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from statistics import fmean, stdev
from typing import Any

import dspy
from rapoa.envs import episodes
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA, Settings
from rapoa.optimizers.core.events import CycleBegan, Event, Played, listening
from rapoa.optimizers.core.rollouts import Rollouts
from rapoa.optimizers.rapoa.reflection import Reflection
from rapoa.programs import SPA, Usage
from rapoa.programs.runtime.instructions import prompts_of

from tests.fakes.scripted import reply, scripted_lm

ENV, TRAINING, HELD_OUT = "babyai/goto", range(42, 442), range(1000, 1150)
SIGMA = 0.6  # of the logarithm of a call's latency: one call in twenty takes 2.7 times the median
PROPOSING = 4  # how many times longer the analyzer's and the mutator's calls take
Figures = dict[str, float]


class SimulatedServer:
    """Calls wait their turn for a slot, and hold it for a random time."""

    def __init__(self, script: Callable[..., str], slots: int, latency: float) -> None:
        self.script, self.slots, self.latency = script, ThreadPoolExecutor(slots), latency
        self.busy, self._lock, self._rng = 0.0, threading.Lock(), random.Random(0)

    def draw(self, calls: int = 1, proposing: bool = False) -> float:
        """The seconds that some calls take, one after another."""
        with self._lock:
            draws = sum(self._rng.lognormvariate(-(SIGMA**2) / 2, SIGMA) for _ in range(calls))
            seconds = self.latency * draws * (PROPOSING if proposing else 1)
            self.busy += seconds
        return seconds

    def __call__(self, system: str, question: str, seed: int | None) -> str:
        proposing = any(label in system for label in ("KIND:", "MISTAKE:", "REPLACES:", "NEW PROMPT:"))
        self.slots.submit(time.sleep, self.draw(proposing=proposing)).result()
        return self.script(system, question, seed)


def compiled(script: Callable[..., str], **settings: Any) -> tuple[RAPOA, dspy.Module]:
    optimizer = RAPOA(episode_return, **settings)
    with dspy.context(lm=scripted_lm(script)):
        return optimizer, optimizer.compile(SPA(), trainset=episodes(ENV, TRAINING))


def paper(script: Callable[..., str], slots: int, latency: float, seed: int) -> dict[str, Figures]:
    """Its stages follow one another and never queue, so its time is added up instead of waited for.

    That leaves out the client's own time, in the paper's favour. Reuse changes none of the scripted replies, so one
    run gives the figures with and without it.
    """
    stages: defaultdict[object, list[Usage]] = defaultdict(list)
    pool, cycle = TRAINING[18:38], [0]

    def hear(event: Event) -> None:
        if isinstance(event, CycleBegan):
            cycle[0] = event.cycle
        elif isinstance(event, Played):
            rollout = event.rollout
            stages[cycle[0], str(rollout.prompts), rollout.example.seed in pool].append(rollout.usage)

    with listening(hear):
        optimizer, result = compiled(script, protocol="paper", seed=seed, num_threads=1)
    usage, score, rows = optimizer.usage, held_out(result), {}
    for name, repeats in (("paper, as published", 1), ("+ reuse", 0)):
        server = SimulatedServer(script, slots, latency)
        seconds = server.draw(sum(usage.roles[role].calls for role in ("analyzer", "mutator")), proposing=True)
        seconds += sum(max(server.draw(e.calls + repeats * e.reused) for e in stage) for stage in stages.values())
        calls = usage.calls + repeats * usage.reused
        rows[name] = {"return": score, "calls": calls, "seconds": seconds, "busy": server.busy / slots / seconds}
    return rows


def steps_between(script: Callable[..., str], slots: int, latency: float, seed: int) -> dict[str, Figures]:
    """Calls and return do not depend on timing, so these are run without latency."""
    with dspy.context(lm=scripted_lm(script)):
        reflection = Reflection(Settings(), {"analyzer": None, "mutator": None})
    rows = {}
    for name, proposer in (("+ racing", reflection), ("+ narrow proposals", None)):
        optimizer, result = compiled(script, proposer=proposer, short_looks=False, seed=seed, num_threads=1)
        rows[name] = {"return": held_out(result), "calls": optimizer.usage.calls}
    return rows


def default(script: Callable[..., str], slots: int, latency: float, seed: int) -> dict[str, Figures]:
    server, began = SimulatedServer(script, slots, latency), time.monotonic()
    optimizer, result = compiled(server, seed=seed)
    seconds = time.monotonic() - began
    figures = {"calls": optimizer.usage.calls, "seconds": seconds, "busy": server.busy / slots / seconds}
    return {"+ short looks: the default": figures | {"return": held_out(result)}}


def held_out(agent: dspy.Module) -> float:
    """The scripted model's moves do not depend on how its plans are worded, so the quicker kind is played."""
    with dspy.context(lm=scripted_lm()), Rollouts(agent, episode_return, num_threads=1) as rollouts:
        prompts = prompts_of(rollouts.program)
        return fmean(rollout.score for rollout in rollouts.play(prompts, episodes(ENV, HELD_OUT)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--latency", type=float, default=0.25, help="the mean seconds of a step's call")
    options = parser.parse_args()
    print(f"The start's held-out return is {held_out(SPA()):.3f}.")
    for new_plans in (False, True):
        print(
            f"\n| plans {'never repeat' if new_plans else 'repeat'} | held-out return | calls | seconds | slots busy |"
        )
        print("|---|---|---|---|---|")
        script, published = functools.partial(reply, new_plans=new_plans), None
        for measure in (paper, steps_between, default):
            with ProcessPoolExecutor() as pool:
                work = functools.partial(measure, script, options.slots, options.latency)
                runs = list(pool.map(work, range(options.runs)))
            for name, first in runs[0].items():
                mean = {figure: fmean(run[name][figure] for run in runs) for figure in first}
                published = published or mean
                error = stdev(run[name]["return"] for run in runs) / math.sqrt(len(runs))
                calls, seconds = (
                    f"{mean[each]:,.0f} (1/{published[each] / mean[each]:.1f})" if each in mean else ""
                    for each in ("calls", "seconds")
                )
                busy = f"{mean['busy']:.0%}" if "busy" in mean else ""
                print(f"| {name} | {mean['return']:.3f} ± {error:.3f} | {calls} | {seconds} | {busy} |", flush=True)


if __name__ == "__main__":
    main()
