"""`--dry-run`: what jobs would cost, without asking a model anything."""

from collections.abc import Sequence
from typing import Any

from ...programs.runtime.allowance import cost_of, listed_price
from ..display.terminal import Output, plain, table
from ..methods.method import PROMPT_CHARS
from ..tasks.task import CHARS_PER_TOKEN
from .job import Job

PROPOSAL_TOKENS = 400


def estimate(jobs: Sequence[Job], at_once: int = 1) -> Output:
    each = list(map(_figures, jobs))
    priced = all(job["cost"] is not None for job in each)
    data: dict[str, Any] = {
        name: sum(job[name] for job in each) if priced or name != "cost" else None for name in each[0]
    }
    data["minutes"] = data["minutes"] / min(at_once, len(jobs))
    rows: list[list[object]] = [[name.replace("_", " "), f"{data[name]:,}"] for name in list(data)[:4]]
    rows.append(["US dollars", f"{data['cost']:,.2f}" if priced else "no price is known"])
    rows.append(["minutes, at 1 s a call", f"{data['minutes']:,.0f}"])
    note = (
        "This assumes that every episode runs to its step limit and that no call is reused, so most runs cost far "
        "less. Prompts that grow much and models that reason use more tokens. Nothing was played."
    )
    return Output(data, [table(["estimate", ""], rows), plain(note)])


def _figures(job: Job) -> dict[str, Any]:
    settings, task, method = job.settings, job.task, job.method
    plan, episode, fresh = method.plan(task), task.episode(), len(task.testset) * len(task.passes)
    episodes, asked = plan.episodes + fresh * (1 + method.searches), plan.questions + plan.rewrites
    played = episodes + (plan.steps / episode.steps if plan.steps else 0)
    calls = round(played * episode.calls) + asked
    read = (plan.questions * method.question_chars(task) + plan.rewrites * PROMPT_CHARS) / CHARS_PER_TOKEN
    read, written = (
        read + played * (episode.prompt_tokens + episode.calls * plan.growth / CHARS_PER_TOKEN),
        played * episode.completion_tokens + asked * PROPOSAL_TOKENS,
    )
    at_once = min(settings.num_threads or plan.at_once, plan.at_once if plan.episodes else fresh)
    price = settings.prices.get(settings.model or "") or (
        settings.model and not settings.api_base and listed_price(settings.model)
    )
    return {
        "episodes": episodes,
        "calls": calls,
        "prompt_tokens": round(read),
        "completion_tokens": round(written),
        "cost": cost_of(price, read, written) if price else None,
        "minutes": calls / at_once / 60,
    }
