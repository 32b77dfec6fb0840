"""`rapoa optimize`."""

import os
import time
from dataclasses import asdict
from typing import Any

from ..envs import episodes
from ..metrics import Paired, episode_return, paired
from ..optimizers import RAPOA
from ..optimizers.candidates import diff, prompts_of
from ..programs import Usage
from .config import load_config
from .estimate import estimate
from .evaluate import on_fresh_seeds
from .job import Job
from .summary import as_data, cost, references, score_table, usage_data
from .terminal import Result, plain

DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def run(flags: dict[str, Any]) -> Result:
    dry_run = flags.pop("dry_run")
    config = load_config(flags)
    job = Job("optimize", config, flags.get("config"))
    if dry_run:
        return estimate(job)
    job.connect()
    optimizer = RAPOA(episode_return, analyzer_lm=job.lms["analyzer"], mutator_lm=job.lms["mutator"], **config.settings)
    with job.running() as folder:
        began = time.monotonic()
        result = optimizer.compile(job.agent, trainset=episodes(config.env, config.training_seeds))
        seconds = time.monotonic() - began
        changes = diff(prompts_of(job.agent), prompts_of(result))
        before = on_fresh_seeds(job.agent, config, "start")
        after = on_fresh_seeds(result, config, "result") if changes else before

    evaluations, usage = [before, after] if changes else [before], Usage()
    for each in (optimizer, *evaluations):
        usage.merge(each.usage)
    gain, reference = paired(before.scores, after.scores), references(job)
    accepted = sum(candidate.verdict == "accepted" for candidate in optimizer.lineage)
    data = {
        "program": str(folder / "program.json"),
        "before": as_data(before),
        "after": as_data(after),
        "gain": asdict(gain),
        **reference,
        "candidates": len(optimizer.lineage),
        "accepted": accepted,
        **usage_data(usage),
        "search": {"seconds": seconds, "usage": optimizer.usage.model_dump()},
    }
    parts = [
        plain(f"\nKept {accepted} of {len(optimizer.lineage)} edits.", "bold"),
        *(plain(line, DIFF_COLOURS.get(line[:1], "")) for line in [*changes.splitlines(), ""]),
        score_table(job, {"start": before.figures, "result": after.figures} | reference),
        plain(f"\n{_verdict(gain) if changes else 'No gain was shown: the result is the starting agent.'}", "bold"),
        plain(cost(usage, *evaluations)),
        plain(f"Saved as {os.path.relpath(data['program'])}. `rapoa ui` shows every candidate and episode."),
    ]
    return Result(data, parts)


def _verdict(gain: Paired) -> str:
    interval = "one seed gives no interval" if gain.low is None else f"95% interval {gain.low:+.3f} to {gain.high:+.3f}"
    finding = "The result is better" if gain.shows_gain else "No gain was shown"
    return f"{finding}: the mean return changed by {gain.mean:+.3f} (paired; {interval})."
