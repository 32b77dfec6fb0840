"""Times every feature through the library and the command line, at its usual size and at ten times that.

Each cell is a whole process, with its imports, the journal and MLflow. The scripted server answers at once, from this
process. Only `acon distill`, `adapter` and `embedded` use a real model.
"""

import argparse
import importlib.util
import itertools
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rapoa.external.lm.chat_server import Answer
from rapoa.external.lm.convert import prepare

from tests.benchmarks import configuring, forgetting
from tests.benchmarks.commands import Measured, measured, rapoa
from tests.benchmarks.workloads import SEED, SHORT, TINY, WORKLOADS, run_script
from tests.fakes import desks, scripted
from tests.fakes.server import ChatServer

SCRIPTS = {"room": scripted.reply, "vault": forgetting.reply, "questions": configuring.reply, "desks": desks.reply}
SCALES = (1, 10)
HEADINGS = "feature", "usual size", "calls", "library, s", "command, s", "library, MB", "command, MB", "growth"


def answer(body: dict[str, Any]) -> Answer:
    return scripted.scripted_answer(body, SCRIPTS[body["model"]], whole=body["model"] != "room")


def write_inputs(folder: Path, scale: int) -> None:
    sizes = {"training": 300, "test": WORKLOADS["workflow"].size, "large": WORKLOADS["data set"].size}
    files = {
        name: [each.toDict() for each in configuring.questions(size * scale, SEED + at)]
        for at, (name, size) in enumerate(sizes.items())
    }
    files["rows"] = [
        {"messages": [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]}
        for row in files["test"][: WORKLOADS["acon distill"].size * scale]
    ]
    for size in (WORKLOADS[name].size * scale for name in ("rows", "many rows")):
        desks.write_tickets(folder / f"tickets-{size}.csv", size)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def cells(name: str, folder: Path, scale: int, url: str) -> tuple[Measured | None, Measured]:
    """The script's, if there is one, and the command's. Each has a folder of its own."""
    workload = WORKLOADS[name]
    size, served = workload.size * scale, workload.model in SCRIPTS
    words = [*workload.command(size).split(), *(("--out", workload.out) if workload.out else ())]
    if workload.model:
        words += ["--model", workload.model, *(("--api-base", url) if served else ("--set", f"sampling={SHORT}"))]
    command = rapoa(folder / "command", *words)
    if workload.script is None:
        return None, command
    model = workload.model if served or workload.model == TINY else folder / "command" / str(workload.model)
    code = f"from {run_script.__module__} import run_script; run_script()"
    return measured(folder / "library", code, [name, size, model, *[url] * served]), command


def row(name: str, scripts: Sequence[Any], commands: Sequence[Measured]) -> list[str]:
    """Growth is the larger job's time over the smaller one's, through the interface in which that is worse."""
    workload, interfaces = WORKLOADS[name], [scripts if scripts[0] else (), commands]
    usages = [each.data.get("usage") for each in commands]
    return [
        name,
        f"{workload.size:,} {workload.unit}" * bool(workload.unit),
        " / ".join(f"{usage['calls'] + usage['reused']:,}" for usage in usages if usage),
        *(" / ".join(f"{each.seconds:.1f}" for each in runs) for runs in interfaces),
        *(" / ".join(f"{each.megabytes:,.0f}" for each in runs) for runs in interfaces),
        f"{max(runs[-1].seconds / runs[0].seconds for runs in interfaces if runs):.1f}",
    ]


def with_earlier(name: str) -> Iterator[str]:
    yield from with_earlier(earlier) if (earlier := WORKLOADS[name].after) else ()
    yield name


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FEATURE", help=f"of: {', '.join(WORKLOADS)} (default: all)")
    names = parser.parse_args(argv).names or list(WORKLOADS)
    if unknown := set(names) - WORKLOADS.keys():
        parser.error(f"there is no feature {min(unknown)!r}")
    if "embedded" in names:
        prepare(TINY)
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    with tempfile.TemporaryDirectory() as scratch, ChatServer(answer, list(SCRIPTS)) as server:
        for scale, interface in itertools.product(SCALES, ("library", "command")):
            Path(scratch, str(scale), interface).mkdir(parents=True)
            write_inputs(Path(scratch, str(scale), interface), scale)
        # The first run in a folder pays for MLflow's tables.
        for name in dict.fromkeys(["first run", *itertools.chain(*map(with_earlier, names))]):
            if importlib.util.find_spec(WORKLOADS[name].needs) is None:
                print(f"| {name} | needs {WORKLOADS[name].needs} |")
                continue
            found = [cells(name, Path(scratch, str(scale)), scale, server.url) for scale in SCALES]
            print(f"| {' | '.join(row(name, *zip(*found, strict=True)))} |", flush=True)


if __name__ == "__main__":
    main()
