"""The two things that a running job does: play an agent on fresh seeds, or optimize it first."""

import os
import time
from dataclasses import asdict
from pathlib import Path

from ...envs import episodes
from ...metrics import Paired, episode_return, paired
from ...optimizers import ACON, RAPOA, Evaluation, Rival, evaluate
from ...optimizers.core.candidates import diff, fingerprint
from ...programs import Agent, Usage
from ...programs.runtime.instructions import prompts_of
from ..config.settings import Config
from ..display.replay import write_gif
from ..display.terminal import Result, plain
from .job import Job
from .summary import as_data, cost, fresh_table, references, usage_data

OURS = {"rapoa": RAPOA, "acon": ACON}
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def play(job: Job, gifs: Path | None = None) -> Result:
    if gifs:
        gifs.mkdir(parents=True, exist_ok=True)
    evaluation, reference = on_fresh_seeds(job.agent, job.config, "agent"), references(job)
    parts = [fresh_table(job, {"agent": evaluation.figures} | reference), plain(cost(evaluation.usage, evaluation))]
    if gifs:
        for inference_seed, rollouts in evaluation.passes.items():
            suffix = f"-{inference_seed}" if len(evaluation.passes) > 1 else ""
            for trajectory in filter(None, (rollout.trajectory for rollout in rollouts)):
                write_gif(trajectory, gifs / f"seed-{trajectory.seed}{suffix}.gif")
        parts.append(plain(f"Replays: {gifs}"))
    return Result(as_data(evaluation) | reference, parts)


def optimize(job: Job, with_start: bool = True) -> Result:
    config, lms = job.config, job.lms
    if config.optimizer in OURS:
        optimizer = OURS[config.optimizer](
            episode_return, analyzer_lm=lms["analyzer"], mutator_lm=lms["mutator"], **config.settings
        )
    else:
        optimizer = Rival(config.optimizer, episode_return, proposer_lm=lms["analyzer"], **config.settings)
    began = time.monotonic()
    result = optimizer.compile(job.agent, trainset=episodes(config.env, config.training_seeds))
    search = {"seconds": time.monotonic() - began, "episodes": optimizer.played, "tokens": optimizer.tokens}
    changed = fingerprint(result) != fingerprint(job.agent)
    before = on_fresh_seeds(job.agent, config, "start") if with_start or not changed else None
    after = on_fresh_seeds(result, config, "result") if changed or before is None else before

    evaluations, usage = [before, after] if before and changed else [after], Usage()
    for each in (optimizer, *evaluations):
        usage.merge(each.usage)
    accepted = sum(candidate.verdict == "accepted" for candidate in optimizer.lineage)
    data = {
        "program": str(job.folder / "program.json"),
        "after": as_data(after),
        "candidates": len(optimizer.lineage),
        "accepted": accepted,
        **usage_data(usage),
        "search": search | {"usage": optimizer.usage.model_dump()},
    }
    if before is None or not with_start:
        return Result(data, [])
    gain, reference = paired(before.scores, after.scores), references(job)
    changes = diff(prompts_of(job.agent), prompts_of(result))
    parts = [
        plain(f"\nKept {accepted} of {len(optimizer.lineage)} edits.", "bold"),
        *(plain(line, DIFF_COLOURS.get(line[:1], "")) for line in [*changes.splitlines(), ""]),
        fresh_table(job, {"start": before.figures, "result": after.figures} | reference),
        plain(f"\n{_verdict(gain) if changed else 'No gain was shown: the result is the starting agent.'}", "bold"),
        plain(cost(usage, *evaluations)),
        plain(f"Saved as {os.path.relpath(data['program'])}. `rapoa ui` shows every candidate and episode."),
    ]
    return Result(data | {"before": as_data(before), "gain": asdict(gain), **reference}, parts)


def on_fresh_seeds(agent: Agent, config: Config, label: str) -> Evaluation:
    return evaluate(
        agent,
        episodes(config.env, config.test_seeds),
        episode_return,
        inference_seeds=config.test_inference_seeds,
        num_threads=config.num_threads,
        label=label,
    )


def _verdict(gain: Paired) -> str:
    interval = "one seed gives no interval" if gain.low is None else f"95% interval {gain.low:+.3f} to {gain.high:+.3f}"
    finding = "The result is better" if gain.shows_gain else "No gain was shown"
    return f"{finding}: the mean return changed by {gain.mean:+.3f} (paired; {interval})."
