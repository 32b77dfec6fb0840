"""The two things that a running job does: test a program on fresh examples, or optimize it first."""

import os
import time
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.table import Table

from ...metrics import paired
from ...optimizers import Evaluation, Result, evaluate
from ...optimizers.core.candidates import fingerprint
from ...optimizers.core.evaluation import level
from ...optimizers.core.events import Tested, emit
from ...programs import Usage
from ..display.scoring import cost, score_table
from ..display.terminal import Output, plain
from ..tasks import Task
from .job import Job

DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def play(job: Job, gifs: Path | None = None, title: str = "agent") -> Output:
    task = job.task
    if gifs:
        gifs.mkdir(parents=True, exist_ok=True)
    evaluation, references = _tested(job, task.program, "agent"), task.references()
    data = _described(task, evaluation)
    parts = [_table(task, {title: data}, references), plain(cost(evaluation.usage, evaluation))]
    if gifs:
        task.write_replays(evaluation, gifs)
        parts.append(plain(f"Replays: {gifs}"))
    return Output(data | references, parts)


def optimize(job: Job, final: bool = True, **more: Any) -> Output:
    """`more` are keywords of the optimizer. Unless its test is the `final` one, the start is not tested beside it."""
    task, began, usage = job.task, time.monotonic(), Usage()
    optimizer = job.method.build(task, job.lms, **more)
    compiled = optimizer.compile(task.program, trainset=list(task.trainset), valset=list(task.valset) or None)
    search = {"seconds": time.monotonic() - began, "episodes": optimizer.played, "tokens": optimizer.tokens}
    changed = fingerprint(compiled) != fingerprint(task.program)
    before = _tested(job, task.program, "start") if final or not changed else None
    after = _tested(job, compiled, "result") if changed or before is None else before
    evaluations = [before, after] if before and changed else [after]
    level(*evaluations)
    for each in (optimizer, *evaluations):
        usage.merge(each.usage)

    result: Result = optimizer.result
    if final and before:
        emit(Tested(result := result.measured(before.scores, after.scores)))
    data = result.as_data() | job.method.figures(optimizer) | _usage(usage)
    data |= {
        "program": str(job.folder / "program.json"),
        "after": _described(task, after),
        "candidates": len(optimizer.lineage),
        "accepted": sum(candidate.verdict == "accepted" for candidate in optimizer.lineage),
        "search": search,
    }
    if not (final and before):
        return Output(data, [])
    references = task.references()
    data |= {"before": _described(task, before), **references}
    data["gain"] = asdict(paired(before.scores, after.scores)) | data["gain"]
    parts = [
        plain(""),
        *(plain(line, DIFF_COLOURS.get(line[:1], "")) for line in result.diff.splitlines()),
        *(plain(origin, "dim") for origin in (*result.origins, "") if result.diff),
        _table(task, {"start": data["before"], "result": data["after"]}, references),
        plain(f"\n{verdict(result, task)}", "bold"),
        plain(cost(usage, *evaluations)),
        plain(f"Saved as {os.path.relpath(data['program'])}. `rapoa ui` shows every candidate and episode."),
    ]
    return Output(data, parts)


def verdict(result: Result, task: Task) -> str:
    finding = "The result is better" if (result.gain.low or 0) > 0 else "No gain was shown"
    return f"{finding} on the fresh {task.unit}. {result}"


def _tested(job: Job, program: Any, label: str) -> Evaluation:
    task, options = job.task, job.settings.model_dump(include={"num_threads", "max_errors", "failure_score"})
    return evaluate(program, list(task.testset), task.metric, inference_seeds=task.passes, label=label, **options)


def _described(task: Task, evaluation: Evaluation) -> dict[str, Any]:
    passes = zip(*evaluation.passes.values(), strict=True)
    failures = {"score": evaluation.failures.score, "shares": [fmean(r.failed for r in same) for same in passes]}
    return task.described(evaluation) | {"scores": evaluation.scores, "failures": failures} | _usage(evaluation.usage)


def _usage(usage: Usage) -> dict[str, Any]:
    return {"usage": usage.model_dump(), "roles": {role: part.model_dump() for role, part in usage.roles.items()}}


def _table(task: Task, described: dict[str, Any], references: dict[str, Any]) -> Table:
    rows = {name: task.row(data) for name, data in described.items()}
    return score_table(f"{len(task.testset)} {'fresh ' * bool(task.trainset)}{task.unit}", rows | references)
