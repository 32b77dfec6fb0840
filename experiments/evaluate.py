"""`rapoa evaluate`."""

from pathlib import Path
from typing import Any

from ..envs import episodes
from ..metrics import episode_return
from ..optimizers import Evaluation, evaluate
from ..programs import Agent
from .config import Config, load_config
from .estimate import estimate
from .job import Job
from .replay import write_gif
from .summary import as_data, cost, references, score_table
from .terminal import Result, plain


def run(flags: dict[str, Any]) -> Result:
    gif, dry_run = flags.pop("gif", None), flags.pop("dry_run")
    job = Job("evaluate", load_config(flags), flags.get("config"))
    if dry_run:
        return estimate(job)
    job.connect()
    with job.running() as folder:
        gifs = None if gif is None else Path(gif or folder / "gifs")
        if gifs:
            gifs.mkdir(parents=True, exist_ok=True)
        evaluation = on_fresh_seeds(job.agent, job.config, "agent")
    reference = references(job)
    parts = [score_table(job, {"agent": evaluation.figures} | reference), plain(cost(evaluation.usage, evaluation))]
    if gifs:
        for inference_seed, rollouts in evaluation.passes.items():
            suffix = f"-{inference_seed}" if len(evaluation.passes) > 1 else ""
            for trajectory in filter(None, (rollout.trajectory for rollout in rollouts)):
                write_gif(trajectory, gifs / f"seed-{trajectory.seed}{suffix}.gif")
        parts.append(plain(f"Replays: {gifs}"))
    return Result(as_data(evaluation) | reference, parts)


def on_fresh_seeds(agent: Agent, config: Config, label: str) -> Evaluation:
    return evaluate(
        agent,
        episodes(config.env, config.test_seeds),
        episode_return,
        inference_seeds=config.test_inference_seeds,
        num_threads=config.num_threads,
        label=label,
    )
