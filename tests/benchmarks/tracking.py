"""MLflow's share of a scripted race's CPU time. The scripted server is a process of its own, and is not counted.

MLflow is imported and fed by one thread, whose clock is read beside that of the whole process.
"""

import sys
import time
from statistics import median

import dspy
from rapoa.envs import episodes
from rapoa.external import connect, track
from rapoa.external.tracking.track import Recorder
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA
from rapoa.programs import SPA

from tests.benchmarks.overhead import scratch, server_process

RUNS = 3


def race(url: str, seed: int, budget: int) -> tuple[float, float]:
    """The seconds of the race, and those of them that MLflow's thread took."""
    taken, work, began = [], Recorder._work, time.process_time()
    Recorder._work = lambda self: (work(self), taken.append(time.thread_time()))
    with dspy.context(lm=connect(api_base=url)), track(f"race-{seed}"):
        optimizer = RAPOA(episode_return, seed=seed, max_episodes=budget)
        optimizer.compile(SPA(max_steps=4), trainset=episodes("babyai/goto?distractors=3", range(80_000, 84_000)))
    Recorder._work = work
    print(f"seed {seed}: {optimizer.played} episodes, {len(optimizer.lineage)} candidates", file=sys.stderr)
    return time.process_time() - began, taken[0]


def main() -> None:
    with scratch(), server_process() as url:
        print("Starting, with MLflow's import and tables: {:.1f} s, {:.1f} s of it MLflow's.".format(*race(url, 0, 8)))
        found = [race(url, seed, 640) for seed in range(1, 1 + int(sys.argv[1]) if sys.argv[1:] else 1 + RUNS)]
    for whole, own in found:
        print(f"A race of 640 episodes: {whole:.1f} s, {own:.2f} s of it MLflow's.")
    print(f"MLflow's median share: {median(own / whole for whole, own in found):.1%}")


if __name__ == "__main__":
    main()
