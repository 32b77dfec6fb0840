"""`--dry-run`: what a job would cost, without asking a model anything."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ...envs import make
from ...optimizers.rapoa.coach import QUESTIONS
from ...optimizers.rapoa.race import EPISODES_PER_CYCLE, race_width
from ...programs import RobustCoT
from ...programs.runtime.allowance import cost_of, listed_price
from ...programs.runtime.instructions import prompts_of
from ..config.settings import Config
from ..display.terminal import Result, plain, table
from .job import Job

CHARS_PER_TOKEN = 4
REPLY_TOKENS = 40  # of a step's call, from a model that does not reason first
FRAME_TOKENS = 60  # the reply format, labels and chat template
PROPOSAL_TOKENS = 400
PAPER_STEP_CHARS, RACE_EVIDENCE_CHARS, PROMPT_CHARS = 350, 8192, 6000
RACE_EPISODES_PER_CYCLE = 20  # when only cycles limit a race; a cautious figure


def question_chars(config: Config) -> int:
    """The size of a question to the analyzer."""
    paper = config.analyzed * (config.max_steps or 64) * PAPER_STEP_CHARS
    return PROMPT_CHARS + (config.evidence_chars or (paper if config.protocol == "paper" else RACE_EVIDENCE_CHARS))


def estimate(job: Job) -> dict[str, Any]:
    config, prompts = job.config, prompts_of(job.agent)
    with make(config.env) as game:
        scene = fmean(len(game.reset(seed=seed)[0]["text"]) for seed in config.test_seeds[:3]) / CHARS_PER_TOKEN
    steps = getattr(job.agent, "max_steps", None) or game.step_cap or getattr(game, "max_steps", 64)
    turn = scene if isinstance(job.agent, RobustCoT) else FRAME_TOKENS + REPLY_TOKENS
    step_tokens = sum(len(text) / CHARS_PER_TOKEN + FRAME_TOKENS for text in prompts.values())
    step_tokens += scene + min(getattr(job.agent, "window", 0), steps) * turn

    fresh = len(config.test_seeds) * len(config.test_inference_seeds)
    searched, cycles = _search(config) if job.command == "optimize" else (0, 0)
    episodes = searched + fresh * (2 if job.command == "optimize" else 1)
    questions, proposals = (
        (cycles, 4 * cycles) if config.protocol == "paper" else (QUESTIONS * cycles, 2 * QUESTIONS * cycles)
    )
    calls = episodes * steps * len(prompts) + proposals
    prompt_tokens = episodes * steps * step_tokens
    prompt_tokens += (questions * question_chars(config) + (proposals - questions) * PROMPT_CHARS) / CHARS_PER_TOKEN
    completion_tokens = (calls - proposals) * REPLY_TOKENS + proposals * PROPOSAL_TOKENS

    at_once = config.bag_size if config.protocol == "paper" else race_width(config)
    at_once = min(config.num_threads or at_once, at_once if searched else fresh)
    price = config.prices.get(config.model or "") or (
        config.model and not config.api_base and listed_price(config.model)
    )
    return {
        "episodes": episodes,
        "calls": calls,
        "prompt_tokens": round(prompt_tokens),
        "completion_tokens": completion_tokens,
        "cost": cost_of(price, prompt_tokens, completion_tokens) if price else None,
        "minutes": calls / at_once / 60,
    }


def estimate_of(jobs: Sequence[dict[str, Any]], at_once: int = 1) -> Result:
    priced = all(job["cost"] is not None for job in jobs)
    data: dict[str, Any] = {
        name: sum(job[name] for job in jobs) if priced or name != "cost" else None for name in jobs[0]
    }
    data["minutes"] = data["minutes"] / min(at_once, len(jobs))
    rows: list[list[object]] = [[name.replace("_", " "), f"{data[name]:,}"] for name in list(data)[:4]]
    rows.append(["US dollars", f"{data['cost']:,.2f}" if priced else "no price is known"])
    rows.append(["minutes, at 1 s a call", f"{data['minutes']:,.0f}"])
    note = (
        "This assumes that every episode runs to its step limit and that no call is reused, so most runs cost far "
        "less. Prompts that grow and models that reason use more tokens. Nothing was played."
    )
    return Result(data, [table(["estimate", ""], rows), plain(note)])


def _search(config: Config) -> tuple[int, int]:
    """Episodes and cycles."""
    cycles, episodes = config.limits
    if config.protocol == "paper":  # three candidates a cycle, each through both stages
        least, most = config.bag_size, 4 * config.bag_size + 3 * config.pool_size
        return int(min(episodes, cycles * most + config.pool_size)), math.ceil(min(cycles, episodes / least))
    searched = min(episodes, cycles * RACE_EPISODES_PER_CYCLE + 4 * race_width(config))
    return int(searched), math.ceil(min(cycles, episodes / EPISODES_PER_CYCLE))
