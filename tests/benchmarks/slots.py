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
from rapoa.optimizers import RAPOA, evaluate
from rapoa.optimizers.core.events import CycleBegan, Event, Played, listening
from rapoa.programs import SPA

from tests.fakes.scripted import reply, scripted_lm

ENV, TRAINING = "babyai/goto", range(42, 442)
PAPERS_TEMPERATURE = 0.6  # at which no reply can be reused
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
        proposing = any(label in system + question for label in ("KIND:", "NEW PROMPT:", "Request: Write the"))
        self.slots.submit(time.sleep, self.draw(proposing=proposing)).result()
        return self.script(system, question, seed)


def model(script: Callable[..., str], temperature: float) -> dspy.LM:
    """Above temperature 0, the scripted model's slips are drawn anew for each call, as a real one's are."""

    def sampled(system: str, question: str, seed: int | None) -> str:
        return script(system, f"{seed}\n{question}", seed)

    return scripted_lm(sampled if temperature else script).copy(temperature=temperature)


def compiled(lm: dspy.LM, options: Any, **settings: Any) -> tuple[RAPOA, dspy.Module]:
    optimizer = RAPOA(episode_return, **settings)
    with dspy.context(lm=lm):
        return optimizer, optimizer.compile(SPA(max_steps=options.max_steps), trainset=episodes(ENV, TRAINING))


def paper(options: Any, seed: int) -> Figures:
    """Its stages follow one another and never queue, so its time is added up instead of waited for.

    That leaves out the client's own time, in the paper's favour.
    """
    stages: defaultdict[object, list[int]] = defaultdict(list)
    pool, cycle = TRAINING[18:38], [0]

    def hear(event: Event) -> None:
        if isinstance(event, CycleBegan):
            cycle[0] = event.cycle
        elif isinstance(event, Played):
            rollout = event.rollout
            stages[cycle[0], str(rollout.prompts), rollout.example.seed in pool].append(rollout.usage.calls)

    with listening(hear):
        lm = model(reply, PAPERS_TEMPERATURE)
        optimizer, result = compiled(lm, options, protocol="paper", cycles=options.cycles, seed=seed, num_threads=1)
    server = SimulatedServer(reply, options.slots, options.latency)
    seconds = server.draw(sum(optimizer.usage.roles[role].calls for role in ("analyzer", "mutator")), proposing=True)
    seconds += sum(max(map(server.draw, stage)) for stage in stages.values())
    return figures(optimizer, result, PAPERS_TEMPERATURE, server, seconds, options)


def race(options: Any, seed: int, temperature: float = 0, new_plans: bool = False, reuse: bool = True) -> Figures:
    server = SimulatedServer(functools.partial(reply, new_plans=new_plans), options.slots, options.latency)
    began = time.monotonic()
    lm = model(server if options.latency else server.script, temperature)
    optimizer, result = compiled(lm, options, max_episodes=options.max_episodes, reuse=reuse, seed=seed)
    return figures(optimizer, result, temperature, server, time.monotonic() - began, options)


def figures(
    optimizer: RAPOA, result: dspy.Module, temperature: float, server: SimulatedServer, seconds: float, options: Any
) -> Figures:
    """A program is tested at the temperature at which it was found, and so is its start."""
    with dspy.context(lm=model(reply, temperature)):
        examples = episodes(ENV, range(1000, 1000 + options.held_out))
        start, found = (
            fmean(evaluate(agent, examples, episode_return, num_threads=1).scores)
            for agent in (SPA(max_steps=options.max_steps), result)
        )
    timed = {"seconds": seconds, "busy": server.busy / options.slots / seconds} if options.latency else {}
    return {"start": start, "return": found, "calls": optimizer.usage.calls, **timed}


ROWS = {
    "the paper's protocol, temperature 0.6": paper,
    "the race, temperature 0.6, so without reuse": functools.partial(race, temperature=PAPERS_TEMPERATURE),
    "the race, temperature 0, without reuse": functools.partial(race, reuse=False),
    "the default: temperature 0, with reuse": race,
    "the default, if plans never repeat": functools.partial(race, new_plans=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument(
        "--latency", type=float, default=0.25, help="the mean seconds of a step's call; 0 times nothing"
    )
    parser.add_argument("--cycles", type=int, help="of the paper's protocol")
    parser.add_argument("--max-episodes", type=int, help="of the race")
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--held-out", type=int, default=150, help="seeds")
    options, published = parser.parse_args(), None
    print("| search | start | held-out return | calls | seconds | slots busy |\n|---|---|---|---|---|---|")
    for name, measure in ROWS.items():
        with ProcessPoolExecutor() as pool:
            runs = list(pool.map(functools.partial(measure, options), range(options.runs)))
        mean = {figure: fmean(run[figure] for run in runs) for figure in runs[0]}
        published = published or mean
        error = f" ± {stdev(run['return'] for run in runs) / math.sqrt(len(runs)):.3f}" if len(runs) > 1 else ""
        calls, seconds = (
            f"{mean[each]:,.0f} (1/{published[each] / mean[each]:.1f})" if each in mean else ""
            for each in ("calls", "seconds")
        )
        busy = f"{mean['busy']:.0%}" if "busy" in mean else ""
        print(
            f"| {name} | {mean['start']:.3f} | {mean['return']:.3f}{error} | {calls} | {seconds} | {busy} |", flush=True
        )


if __name__ == "__main__":
    main()
