"""A very long run, its replay, and 256 workers, all with the journal and MLflow on and with the scripted model."""

import argparse
import functools
import itertools
import resource
import sys
import time
from typing import Any

import dspy
from rapoa.envs import episodes
from rapoa.external import connect, track
from rapoa.external.lm.chat_server import Answer
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA, evaluate
from rapoa.optimizers.core.events import Event, Played, listening
from rapoa.programs import SPA

from tests.benchmarks.overhead import scratch, server_process
from tests.fakes.scripted import scripted_answer, scripted_lm

WORKERS, LATENCY, STEPS = 256, 1.0, 8
CALLS_PER_EPISODE = 85  # about


def long_run(calls: int) -> None:
    """The paper protocol without reuse, as a two-day run would be."""
    marks: list[tuple[int, float, float]] = [(0, time.process_time(), 0)]
    trainset, total = episodes("babyai/goto", range(1000, 11000)), [0]

    def hear(event: Event) -> None:
        if isinstance(event, Played):
            total[0] += event.rollout.usage.calls
            if total[0] >= marks[-1][0] + calls / 5.2:
                marks.append((total[0], time.process_time(), _peak_megabytes()))

    def compile_once() -> tuple[RAPOA, float]:
        optimizer = RAPOA(episode_return, protocol="paper", reuse=False, max_episodes=calls // CALLS_PER_EPISODE)
        began = time.monotonic()
        with dspy.context(lm=scripted_lm()), track("long"), listening(hear):
            optimizer.compile(SPA(), trainset=trainset)
        return optimizer, time.monotonic() - began

    first, seconds = compile_once()
    print(f"{first.usage.calls:,} calls took {seconds:.0f} s.\n")
    print("| calls so far | CPU ms for each | peak MB |\n|---|---|---|")
    for before, after in itertools.pairwise(marks):
        print(f"| {after[0]:,} | {1000 * (after[1] - before[1]) / (after[0] - before[0]):.2f} | {after[2]:.0f} |")
    again, seconds = compile_once()
    print(
        f"\nThe replay reused {again.usage.reused / seconds:,.0f} calls a second and paid for {again.usage.calls}. "
        f"Peak memory: {_peak_megabytes():.0f} MB."
    )


def many_workers() -> None:
    """The share of an episode's time that is spent in the server is the share of the slots that are busy."""
    with server_process(functools.partial(_slow_answer, LATENCY)) as url, track("wide"):
        finished: list[tuple[float, int]] = []

        def hear(event: Event) -> None:
            if isinstance(event, Played):
                finished.append((event.rollout.seconds, event.rollout.usage.calls))

        with dspy.context(lm=connect(api_base=url)), listening(hear):
            evaluate(
                SPA(max_steps=STEPS),
                episodes("babyai/putnext", range(3 * WORKERS)),
                episode_return,
                num_threads=WORKERS,
            )
    share = sum(calls for _, calls in finished) * LATENCY / sum(seconds for seconds, _ in finished)
    print(f"{WORKERS} workers, at {LATENCY:g} s a call over HTTP, held a slot for {share:.1%} of their time.")


def _slow_answer(seconds: float, body: dict[str, Any]) -> Answer:
    time.sleep(seconds)
    return scripted_answer(body)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500_000)
    calls = parser.parse_args().calls
    with scratch():
        long_run(calls)
        many_workers()


if __name__ == "__main__":
    main()
