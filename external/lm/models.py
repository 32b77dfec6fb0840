"""`connect`: one way to reach a server, a hosted provider or the embedded model."""

import difflib
import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import dspy
import tenacity
from dspy import lm15
from dspy.clients.engines.base import validate_request
from dspy.clients.requests import build_request
from dspy.utils.exceptions import LMUnsupportedFeatureError

from ...envs.errors import BadInput
from ...programs import Outage, SetupError
from ...programs.runtime.calls import Managed
from ...programs.runtime.context import current
from ...programs.runtime.failures import catchable
from ...programs.runtime.refusals import CROWDED, brief, in_full, is_passing, whole
from ...programs.runtime.secrets import redacted, secrets_in
from ...programs.runtime.terms import LIMITS
from .adapters import Adapted, is_adapter
from .embedded import DEFAULT_MODEL, embedded
from .hosted import hosted_settings, is_hosted
from .pool import Pool
from .server import Server

log = logging.getLogger("rapoa")

LONGEST_WAIT = 30.0  # seconds between two attempts, whatever a server asks for
# DSPy translates or refuses these, knowing only OpenAI's server. Ours get them as they were written.
VERBATIM = ("chat_template_kwargs", "enable_thinking", "reasoning", "reasoning_format", "thinking")
_backoff = tenacity.wait_exponential(multiplier=0.5, max=8)
_one_at_a_time = threading.Lock()


class Model(Managed, dspy.LM):
    """A `dspy.LM` that waits out passing faults. This is the only place where calls are retried."""

    patience: float = 0.0
    _quiet_until = 0.0

    def _send(self, prompt: Any, options: dict[str, Any]) -> Any:
        faults: list[tuple[float, dspy.LMError]] = []

        def left(state: tenacity.RetryCallState) -> float:
            """Of our patience, which begins with the first fault: a reply may have been awaited for longer."""
            return self.patience - max(state.idle_for, time.monotonic() - faults[0][0])

        def wait(state: tenacity.RetryCallState) -> float:
            return min(max(faults[-1][1].retry_after or 0, _backoff(state)), LONGEST_WAIT, left(state))

        def announce(state: tenacity.RetryCallState) -> None:
            # Servers drop idle connections, which is no news. Other faults are told once for all the workers.
            news = len(faults) > 1 or "Connection aborted" not in faults[0][1].message
            if news and (now := time.monotonic()) >= Model._quiet_until:
                Model._quiet_until = now + max(pause := state.upcoming_sleep, 5)
                log.warning("%s Trying again in %.1f s, for up to %.0f s.", said(), pause, self.patience)

        def said() -> str:
            return brief(faults[-1][1], self)

        def attempt() -> Any:
            # Requests that overfilled a shared cache together would do so again together.
            with _one_at_a_time if faults and CROWDED.search(faults[-1][1].message) else nullcontext():
                try:
                    with in_full():
                        reply = super(Model, self)._send(prompt, dict(options))
                    return whole(reply) if isinstance(reply, lm15.Response) else reply
                except dspy.LMError as error:
                    faults.append((time.monotonic(), error))
                    raise

        retrying = tenacity.Retrying(
            _pause, lambda state: left(state) <= 0, wait, tenacity.retry_if_exception(is_passing), before_sleep=announce
        )
        try:
            return retrying(attempt)
        except tenacity.RetryError:
            raise Outage(f"{said()} Gave up after {self.patience:g} s.") from None

    def dump_state(self) -> Any:
        """Nothing: a program's saved state names no server and holds no key."""
        return None

    def __getstate__(self) -> dict[str, Any]:
        """For a program that is saved whole: no key, and none of the prompts that were asked."""
        settings = {name: value for name, value in self.kwargs.items() if not any(secrets_in({name: value}))}
        return super().__getstate__() | {"kwargs": settings, "history": []}

    def __deepcopy__(self, memo: Any) -> dspy.BaseLM:
        return self.copy()


def _pause(seconds: float) -> None:
    """Ends early if the run is stopped."""
    scope = current().scope
    if (scope.stop if scope else threading.Event()).wait(seconds):
        raise CancelledError
    if allowance := current().allowance:
        allowance.check()


@catchable()
def connect(
    model: str | None = None,
    api_base: str | Sequence[str] | Path | None = None,
    *,
    api_key: str | None = None,
    patience: float = 180,
    timeout: float = 900,
    **settings: Any,
) -> dspy.LM:
    """An LM for `dspy.configure`. `settings`, such as `reasoning_effort`, go with every request.

    - With `api_base`: the model that this OpenAI-compatible server serves as `model`, or its only one.
      Several addresses, or a file that lists them, share the load.
    - `provider/model`, for a provider that LiteLLM knows: that hosted model.
    - A LoRA adapter's folder: that adapter on its base model, through PEFT.
    - Any other hub id or folder (`embedded/` may precede it), or nothing: the embedded model.

    A passing fault is retried for `patience` seconds; one reply may take `timeout` seconds.
    """
    if api_base:
        if isinstance(api_base, str):
            api_base = Path(api_base) if Path(api_base).is_file() else [api_base]
        headers = (settings.pop("headers", None) or {}) | (settings.pop("extra_headers", None) or {})
        engine = Pool(api_base, timeout, api_key=api_key, headers=headers)
        model = _agreed_id(engine.servers, model)
    elif model and is_adapter(model):
        engine = Adapted(Path(model).expanduser())
    elif model and is_hosted(model):
        engine = "litellm"
        settings = hosted_settings(model, settings | {"timeout": timeout} | ({"api_key": api_key} if api_key else {}))
    else:
        model = (model or DEFAULT_MODEL).removeprefix("embedded/")
        engine = embedded(model)
        engine.start()
    # DSPy sends a `reasoning` that holds only an effort under the name that more servers know.
    names = [name for name in VERBATIM if name in settings and not _only_effort(settings[name])]
    if engine != "litellm" and (verbatim := {name: settings.pop(name) for name in names}):
        settings["extra_body"] = verbatim | settings.get("extra_body", {})
    try:
        lm = _model(model, engine, settings)
    except (TypeError, ValueError, LMUnsupportedFeatureError) as error:
        raise BadInput(f"The settings for {model} cannot be sent: {redacted(str(error), settings)}") from None
    lm.patience = patience
    return lm


def _only_effort(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"effort"}


def _model(model: str, engine: Any, settings: dict[str, Any]) -> Model:
    """DSPy would refuse some limits and temperatures by the model's name. The model itself is the better judge."""
    later = {name: settings.pop(name) for name in ("temperature", *LIMITS) if name in settings}
    lm = Model(model, model_type="chat", engine=engine, cache=False, num_retries=0, **settings)
    if "max_tokens" in later and "max_tokens" not in lm.kwargs:
        later["max_completion_tokens"] = later.pop("max_tokens")
    lm.kwargs |= later
    validate_request(build_request(lm, "Can these settings be sent?"))
    return lm


def _agreed_id(servers: Sequence[Server], model: str | None) -> str:
    """The model's id, which every server that answers must have. Those that do not answer may join later."""
    silent = []
    for server in servers:
        try:
            model = _served_id(server, model)
        except lm15.TransportError as error:
            silent.append(error.message)
    if model is None or len(silent) == len(servers):
        raise SetupError(f"{silent[0]} Start the server, or correct its address (--api-base).")
    for message in silent:
        log.warning("%s It will be used once it answers.", message)
    return model


def _served_id(server: Server, model: str | None) -> str:
    served = server.models()
    if model is None and len(served) == 1:
        return served[0]
    if model and (not served or model in served or f"{model}:latest" in served):  # Ollama implies the tag
        return model
    nearest = difflib.get_close_matches(model or "", served, n=10, cutoff=0)
    problem = f"does not serve {model!r}" if model else "needs a model id (--model)"
    raise SetupError(f"{server.url} {problem}. It lists: {', '.join(nearest) or 'nothing'}.")
