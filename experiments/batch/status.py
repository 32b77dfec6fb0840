"""`rapoa status`: progress, cost and time left, from the files that running jobs keep up to date."""

import time
from collections import Counter
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.live import Live

from ...envs.errors import BadInput
from ...external.files import read_record
from ...optimizers.core.progress import clock
from ..display.terminal import Output, errors, plain, table
from ..jobs.heartbeat import BEAT, FILE, TOTALS, read_status
from ..jobs.record import PLAN

FORMAT = 1  # of plan.json
LATEST = 10  # folders of runs/ that are shown when none is named


def run(flags: dict[str, Any]) -> Output:
    result = _look(flags.get("folder"))
    if flags["watch"]:
        with Live(console=errors, transient=True) as live:
            while any(each["states"].get("running") for each in result.data["runs"]):
                live.update(Group(*result.parts))
                time.sleep(BEAT)
                result = _look(flags.get("folder"))
    return result


def survey(folder: Path) -> dict[str, Any]:
    """The state of one job's folder, or of all the jobs that a folder plans."""
    jobs, expected = {folder.name: folder}, 1
    if (folder / PLAN).exists():
        plan = read_record(folder / PLAN, FORMAT, "jobs", "expected")
        jobs, expected = {name: folder / "jobs" / name for name in plan["jobs"]}, plan["expected"]
    found = {name: read_status(path) for name, path in jobs.items()}
    states = Counter(status["state"] for status in found.values())
    states += Counter(waiting=expected - len(found))
    totals = {name: sum(status[name] for status in found.values()) for name in TOTALS}
    done = sum(status["done"] for status in found.values())
    ahead = states["waiting"] + sum(1 - status["done"] for status in found.values() if status["state"] == "running")
    left = totals["seconds"] / done * ahead / states["running"] if done and states["running"] else None
    return {
        "folder": str(folder),
        "states": dict(states),
        "done": done / expected,
        **totals,
        "left": left,
        "jobs": found,
    }


def headline(state: dict[str, Any]) -> str:
    parts = [", ".join(f"{count} {name}" for name, count in sorted(state["states"].items()))]
    parts.append(f"{state['done']:.0%} of the work, {state['calls']:,} calls, {state['tokens']:,} tokens")
    parts += [f"${state['cost']:,.2f}"] if state["cost"] else []
    parts += [] if state["left"] is None else [f"about {clock(state['left'])} left"]
    return "; ".join(parts)


def _look(name: str | None) -> Output:
    if name:
        folders = [path for path in (Path(name).expanduser(), Path("runs", name)) if _holds_run(path)][:1]
        if not folders:
            raise BadInput(f"{name} is not a run's folder. Give what --out named, or a campaign's name.")
    else:
        folders = sorted(filter(_holds_run, Path("runs").glob("*")), key=lambda path: path.stat().st_mtime)[-LATEST:]
    runs, parts = [survey(folder) for folder in folders], []
    for state in runs:
        parts.append(plain(f"{state['folder']}: {headline(state)}", "bold"))
        if shown := {job: s for job, s in state["jobs"].items() if name or s["state"] in ("running", "failed")}:
            headings = ["job", "state", "done", "episodes", "best", "tokens", "time"]
            parts.append(table(headings, [_row(job, status) for job, status in shown.items()], (0, 1)))
            parts += [plain(f"{job}: {status['error']}", "red") for job, status in shown.items() if status["error"]]
    return Output({"runs": runs}, parts or [plain("There are no runs in runs/. Name the folder if it is elsewhere.")])


def _holds_run(folder: Path) -> bool:
    return (folder / PLAN).exists() or (folder / FILE).exists()


def _row(job: str, status: dict[str, Any]) -> list[object]:
    best = "" if status["best"] is None else f"{status['best']:.2f}"
    counts = f"{status['done']:.0%}", f"{status['episodes']:,}", best, f"{status['tokens']:,}"
    return [job, status["state"], *counts, clock(status["seconds"])]
