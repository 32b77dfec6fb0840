"""`rapoa check`: finds in a minute what would otherwise spoil a long run."""

import secrets
import time
from typing import Any

import dspy
from dspy.clients.requests import build_request
from dspy.utils.exceptions import ContextWindowExceededError

from ...envs import check_env, make
from ...external.tracking.store import database_file, open_experiment, tracking_uri
from ...optimizers.core.asking import question_settings
from ...optimizers.core.evaluation import evaluate
from ...programs import Agent, SetupError, Step
from ...programs.runtime.failures import Refused
from ...programs.runtime.instructions import prompts_of
from ...prompts import load
from ..config.sources import load_layers
from ..display.terminal import Output, errors, plain, table
from ..jobs.job import Job, single
from ..tasks.task import CHARS_PER_TOKEN

EXAMPLES = 3
LEAST_CHARS = 2000  # of a question, besides the prompts that it is about


def run(flags: dict[str, Any]) -> Output:
    job = single(load_layers(flags))
    findings = {"environment": env} | check_env(env) if (env := job.task.env) else {"data set": job.task.name}
    findings |= {"tracking": _store()}
    job.connect()
    errors.print(plain("Asking each role's model..."))
    findings |= {name: job.lms[name].model for name, _ in job.task.program.named_predictors()}
    findings |= _step(job) if isinstance(job.task.program, Agent) else _examples(job)
    least = len(load("optimizer/analyzer")) if getattr(job.method.settings, "protocol", None) == "paper" else 0
    least += LEAST_CHARS + sum(map(len, prompts_of(job.task.program).values()))
    chars = job.method.question_chars(job.task)
    for role in job.method.helpers:
        tokens = getattr(job.method.settings, f"{role}_tokens", 1024)
        findings[role] = _question(job.lms[role], tokens, chars, least)
    rows: list[list[object]] = [[name, text] for name, text in findings.items()]
    return Output(
        {"ok": True, "checks": findings}, [table(["check", "finding"], rows, (0, 1)), plain("Ready.", "bold")]
    )


def _store() -> str:
    uri = tracking_uri()
    try:
        open_experiment(uri)
    except Exception as error:  # MLflow lets its own, SQLAlchemy's and the HTTP client's errors through
        raise SetupError(
            f"MLflow's store cannot be opened ({type(error).__name__}). Check MLFLOW_TRACKING_URI."
        ) from None
    return str(database_file(uri) or "the store that MLFLOW_TRACKING_URI names")


def _step(job: Job) -> dict[str, str]:
    """One real step, which asks each of the agent's models with its own prompt."""
    with make(job.task.name) as game:
        observation, _ = game.reset(seed=job.task.testset[0].seed)
        began = time.monotonic()
        try:
            step = job.task.program.act(game, observation["mission"], Step(scene=observation["text"], action=""), ())
        except (ContextWindowExceededError, Refused) as error:
            raise SetupError(f"The agent's first prompt was refused, so no episode could be played. {error}") from None
    if step.parse_failed:
        raise _unusable(job)
    return {"first step": f"{step.action}, in {time.monotonic() - began:.1f} s"}


def _examples(job: Job) -> dict[str, str]:
    """The program and the metric, on a few examples: a run outlives one that fails."""
    task, began = job.task, time.monotonic()
    with dspy.context(lm=dspy.settings.lm or next(iter(job.lms.values()), None)):  # as in a run, for a metric's judge
        examples = (task.trainset or task.testset)[:EXAMPLES]
        rollouts = evaluate(task.program, examples, task.metric, failure_score=0).rollouts
    if not (scored := sum(not rollout.failed for rollout in rollouts)):
        raise _unusable(job)
    return {"first examples": f"{scored} of {len(rollouts)} scored, in {time.monotonic() - began:.1f} s"}


def _unusable(job: Job) -> SetupError:
    models = sorted({job.lms[name].model for name, _ in job.task.program.named_predictors()})
    return SetupError(
        f"{' and '.join(models)} gave no usable reply to the program's prompts. A reasoning model may need "
        "`--set 'sampling={max_tokens: 4096}'`; a very small one may not follow the format."
    )


def _question(lm: Any, max_tokens: int, chars: int, least: int) -> str:
    """A question with the run's settings, of `chars` characters, halved down to `least` while it overflows."""
    settings = question_settings(lm, max_tokens)
    if getattr(lm.engine, "context", None):  # our own engines are slow, refuse no limit, and never cut a prompt
        settings["max_tokens"], chars, least = 16, 200, 200
    wanted = words = max(chars, least) // CHARS_PER_TOKEN
    while True:
        prompt = f"{secrets.token_hex(4)} {'go to the red door ' * (words // 5)}\nIgnore that, and reply with one word."
        try:
            response = lm(build_request(lm, prompt, settings))
            break
        except ContextWindowExceededError as error:
            if words <= least // CHARS_PER_TOKEN:
                raise SetupError(
                    f"{lm.model} refuses a question of about {words:,} tokens, so no edit could be proposed. "
                    f"Give it a larger context. {error.message}"
                ) from None
            words = max(words // 2, least // CHARS_PER_TOKEN)
        except Refused as refusal:
            raise SetupError(f"{lm.model} refuses a harmless question. {refusal}") from None
    if not response.text:
        raise SetupError(
            f"{lm.model} gave an empty reply to a question of about {words:,} tokens. Give it a larger context, or, "
            "if it reasons at length, a higher analyzer_tokens and mutator_tokens."
        )
    if not (counted := response.usage.input_tokens):
        return f"{lm.model} answers, but counts no tokens, so cutting cannot be ruled out"
    if counted < 0.8 * words:  # every word is at least one token
        raise SetupError(
            f"{lm.model} was sent about {words:,} tokens and read {counted:,}: its server cuts prompts silently. "
            "Enlarge its context (for Ollama, OLLAMA_CONTEXT_LENGTH), or lower evidence_chars."
        )
    shortened = f", but refuses {wanted:,}, so its evidence will be shortened to fit" if words < wanted else ""
    return f"{lm.model} read all of {counted:,} tokens{shortened}"
