"""`rapoa check`: finds in a minute what would otherwise spoil a long run."""

import secrets
import time
from typing import Any

from dspy.clients.requests import build_request
from dspy.utils.exceptions import ContextWindowExceededError

from ...envs import check_env, make
from ...external.tracking.store import database_file, open_experiment, tracking_uri
from ...programs import Agent, SetupError, Step
from ...programs.runtime.calls import is_deterministic
from ..config.settings import load_config
from ..display.terminal import Result, errors, plain, table
from ..jobs.estimate import CHARS_PER_TOKEN, question_chars
from ..jobs.job import Job
from ..jobs.run import HELPERS


def run(flags: dict[str, Any]) -> Result:
    job = Job("check", load_config(flags))
    findings = {"environment": job.config.env} | check_env(job.config.env) | {"tracking": _store()}
    job.connect()
    errors.print(plain("Asking each role's model..."))
    findings |= _agent(job) if isinstance(job.agent, Agent) else {}
    tested: dict[int, str] = {}
    for role in HELPERS:
        lm = job.lms[role]
        tested[id(lm)] = findings[role] = tested.get(id(lm)) or _long_prompt(lm, question_chars(job.config))
    rows: list[list[object]] = [[name, text] for name, text in findings.items()]
    return Result(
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


def _agent(job: Job) -> dict[str, str]:
    """One real step, which asks each of the agent's models with its own prompt."""
    with make(job.config.env) as game:
        observation, _ = game.reset(seed=job.config.training_seeds[0])
        began = time.monotonic()
        step = job.agent.act(game, observation["mission"], Step(scene=observation["text"], action=""), ())
    models = {name: job.lms[name].model for name, _ in job.agent.named_predictors()}
    if step.parse_failed:
        raise SetupError(
            f"{' and '.join(sorted(set(models.values())))} gave no usable reply to the agent's prompts. A reasoning "
            "model may need `--set 'sampling={max_tokens: 4096}'`; a very small one may not follow the format."
        )
    return models | {"first step": f"{step.action}, in {time.monotonic() - began:.1f} s"}


def _long_prompt(lm: Any, chars: int) -> str:
    """Every word is at least one token, so a server that counts fewer has cut the prompt."""
    words = 50 if is_deterministic(lm) else chars // CHARS_PER_TOKEN  # the embedded model refuses, and never cuts
    prompt = f"{secrets.token_hex(4)} {'north east south west ' * (words // 4)}\nReply with one word."
    try:
        counted = lm(build_request(lm, prompt, {"max_tokens": 16})).usage.input_tokens
    except ContextWindowExceededError:
        return f"{lm.model} refuses {words:,} tokens, so its evidence will be shortened to fit"
    if not counted:
        return f"{lm.model} answers, but counts no tokens, so cutting cannot be ruled out"
    if counted < 0.9 * words:
        raise SetupError(
            f"{lm.model} was sent about {words:,} tokens and read {counted:,}: its server cuts prompts silently. "
            "Enlarge its context (for Ollama, OLLAMA_CONTEXT_LENGTH), or lower evidence_chars."
        )
    return f"{lm.model} read all of {counted:,} tokens"
