"""`connect`: one way to reach a server, a hosted provider or the embedded model."""

import difflib
import functools
import logging
import os
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from time import monotonic
from typing import Any

import dspy
from dspy import lm15
from dspy.utils.exceptions import is_retryable_lm_error

from ...programs import Outage, SetupError
from ...programs.runtime.calls import Managed
from ...programs.runtime.context import current
from ...programs.runtime.failures import stop_for
from .adapters import Adapted, is_adapter
from .convert import prepare
from .embedded import DEFAULT_MODEL, Embedded
from .pool import Pool
from .server import Server

log = logging.getLogger("rapoa")

LONGEST_WAIT = 30.0  # seconds between two attempts, whatever a server asks for
_load = functools.cache(Embedded)


class Model(Managed, dspy.LM):
    """A `dspy.LM` that waits out passing faults. This is the only place where calls are retried."""

    patience: float = 0.0
    _quiet_until = 0.0

    def _send(self, prompt: Any, options: dict[str, Any]) -> Any:
        deadline, pause = None, 0.5
        while True:
            try:
                return super()._send(prompt, options)
            except dspy.LMError as error:
                if not is_retryable_lm_error(error):
                    raise
                now = monotonic()
                deadline, reason = deadline or now + self.patience, stop_for(error, self.kwargs.get("api_key"))
                if now >= deadline:
                    raise Outage(f"{reason} Gave up after {self.patience:g} s.") from None
                wait = min(max(error.retry_after or 0, pause), LONGEST_WAIT, deadline - now)
            if now >= Model._quiet_until:  # one announcement for all the workers and roles
                Model._quiet_until = now + max(wait, 5)
                log.warning("%s Trying again in %.1f s, for up to %.0f s more.", reason, wait, deadline - now)
            _pause(wait)
            pause = min(2 * pause, 8)

    def dump_state(self) -> Any:
        """Nothing: a saved program names no server and holds no key."""
        return None

    def __deepcopy__(self, memo: Any) -> dspy.BaseLM:
        return self.copy()


def _pause(seconds: float) -> None:
    """Ends early if the run is stopped."""
    scope = current().scope
    if (scope.stop if scope else threading.Event()).wait(seconds):
        raise CancelledError
    if allowance := current().allowance:
        allowance.check()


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
        key = api_key or os.environ.get("RAPOA_API_KEY")
        engine = Pool(api_base, functools.partial(Server, api_key=key, timeout=timeout))
        model = _agreed_id(engine.servers, model)
    elif model and is_adapter(model):
        engine = Adapted(Path(model).expanduser())
    elif model and _is_hosted(model, api_key):
        engine = "litellm"
        settings |= {"timeout": timeout} | ({"api_key": api_key} if api_key else {})
    else:
        model = (model or DEFAULT_MODEL).removeprefix("embedded/")
        engine = _load(prepare(model))
    lm = Model(model, model_type="chat", engine=engine, cache=False, num_retries=0, **settings)
    lm.patience = patience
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


def _is_hosted(model: str, api_key: str | None) -> bool:
    provider = model.partition("/")[0]
    if model == DEFAULT_MODEL or provider in (model, "embedded") or Path(model).expanduser().is_dir():
        return False
    import litellm

    if provider not in litellm.provider_list:
        return False
    litellm.suppress_debug_info = True
    if not api_key and (missing := litellm.validate_environment(model)["missing_keys"]):
        raise SetupError(
            f"{model} is a hosted model and needs {' and '.join(missing)}; set that in the environment. "
            "If your own server has it, give its address (--api-base)."
        )
    return True
