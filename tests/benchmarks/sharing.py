"""A sweep of four thresholds against four separate runs, on a scripted server. Further arguments go to both."""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks.commands import rapoa
from tests.fakes.scripted import scripted_answer
from tests.fakes.server import ChatServer

THRESHOLDS, SEEDS = ("0", "0.02", "0.05", "0.1"), "9000-9019"


def main(*more: str) -> None:
    with tempfile.TemporaryDirectory() as folder, ChatServer(scripted_answer, ["scripted"]) as server:
        shared = ("--api-base", server.url, *more)
        search = ("--search", f"threshold={','.join(THRESHOLDS)}", "--validation-seeds", SEEDS, "--seeds", 500)
        sweep, seconds, _ = rapoa(folder, "sweep", *search, *shared)
        alone = [
            rapoa(folder, "optimize", "--set", f"threshold={each}", "--seeds", SEEDS, *shared) for each in THRESHOLDS
        ]
        # A trial does not evaluate the start, so that is not counted against the separate runs either.
        calls = sum(run["search"]["usage"]["calls"] + run["after"]["usage"]["calls"] for run, *_ in alone)
        programs = [Path(folder, trial["program"]).read_text() for trial in sweep["trials"]]
        same = programs == [Path(run["program"]).read_text() for run, *_ in alone]
        same &= all(
            abs(t["value"] - run["after"]["mean_return"]) < 1e-9
            for t, (run, *_) in zip(sweep["trials"], alone, strict=True)
        )
        print(f"separate: {calls:,} calls; sweep: {sweep['usage']['calls']:,}, {sweep['usage']['calls'] / calls:.0%}")
        print(
            f"time: {seconds / sum(each.seconds for each in alone):.0%};",
            f"same results: {same}; different programs: {len(set(programs))}",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
