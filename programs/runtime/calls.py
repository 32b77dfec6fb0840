"""The path of every model call: counted, journalled, and sent once if it is an exact repeat."""

import copy
import functools
import json
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

import dspy
from dspy._vendor.lm15.serde import request_to_dict, response_from_dict, response_to_dict
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import ContextWindowExceededError

from .allowance import Allowance, prompt_bytes
from .context import current
from .digest import digest
from .failures import stop_for
from .memory import Memory
from .scope import Scope


class Managed(dspy.BaseLM):
    """Mixed into an LM's class to route its calls through the current `Scope`."""

    def __call__(self, prompt: Any = None, **options: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        options["cache"] = False  # DSPy's cache ignores the endpoint and replays sampled replies
        scope: Scope | None = current().scope
        if scope is None or not isinstance(prompt, Request):
            return self._ask(prompt, options)
        response = self._reply(prompt, options, scope)
        if tap := current().tap:
            tap(prompt, response)
        return response

    def _reply(self, prompt: Request, options: dict[str, Any], scope: Scope) -> Response:
        if scope.stop.is_set():
            raise CancelledError
        asked = request_to_dict(prompt)
        key = digest(identity(self), asked, options, scope.seed, current().form)
        scope.turns[key] += 1
        own = digest(key, scope.name, scope.turns[key])
        shared = key if scope.share and prompt.config.temperature == 0 else own
        with scope.memory.alone(shared):
            private = scope.memory.get(own)
            if stored := private or (shared != own and scope.memory.get(shared)):
                scope.unshared += bool(private)
                response = response_from_dict(json.loads(stored))
                tokens = (response.usage.input_tokens or 0) + (response.usage.output_tokens or 0)
                scope.count(reused=1, reused_tokens=tokens)
                return response
            sample = options.get("rollout_id") or self.kwargs.get("rollout_id")  # DSPy's way to ask for another one
            call = (asked["messages"], scope.turns[key], *filter(None, [sample]))
            response = self._within_caps(self._seeded(prompt, scope, call), options)
            empty = not (response.text or response.tool_calls)
            place = own if empty else shared
            scope.unshared += place == own
            if place != own or scope.memory.durable:
                scope.memory.put(place, json.dumps(response_to_dict(response) | {"model": self.model}))
        scope.count(
            calls=1,
            prompt_tokens=response.usage.input_tokens or 0,
            completion_tokens=response.usage.output_tokens or 0,
            empty=empty,
            cut=response.finish_reason == "length",
        )
        return response

    def _seeded(self, request: Request, scope: Scope, call: object) -> Request:
        """Greedy calls carry the inference seed. Each sampled call gets its own, whichever server answers it."""
        if scope.seed is None or request.config.seed is not None:
            return request
        if isinstance(self.engine, str) and "seed" not in self.supported_params:
            return request
        seed = scope.seed if request.config.temperature == 0 else int(digest(scope.seed, scope.name, call)[:7], 16)
        return replace(request, config=replace(request.config, seed=seed))

    def _within_caps(self, request: Request, options: dict[str, Any]) -> Response:
        allowance: Allowance | None = current().allowance
        if allowance is None:
            return self._ask(request, options)
        with allowance.holding(self.model, request):
            response: Response = self._ask(request, options)
            read, written = response.usage.input_tokens, response.usage.output_tokens
            # A server that counts nothing must not be free.
            allowance.charge(self.model, read or prompt_bytes(request) // 4, written or len(response.text or "") // 4)
        return response

    def _ask(self, prompt: Any, options: dict[str, Any]) -> Any:
        try:
            return self._send(prompt, options)
        except ContextWindowExceededError:
            raise  # the caller may be able to ask a shorter question
        except dspy.LMError as error:
            raise stop_for(error, self.kwargs.get("api_key")) from None

    def _send(self, prompt: Any, options: dict[str, Any]) -> Any:
        return super().__call__(prompt, **options)


def identity(lm: Any) -> list[Any]:
    """Who answers: two LMs share replies only if this and the request are the same."""
    settings = {name: value for name, value in lm.kwargs.items() if name not in ("api_key", "timeout")}
    engine = lm.engine if isinstance(lm.engine, str) else getattr(lm.engine, "identity", type(lm.engine).__name__)
    return [lm.model, lm.model_type, engine, settings]


def own_scope(*name: Any) -> Scope:
    """For work that no optimizer started, as under `dspy.Evaluate`."""
    journal = current().journal
    return Scope(digest(*name), journal or Memory(), journal is not None or is_deterministic(dspy.settings.lm))


def is_deterministic(lm: Any) -> bool:
    """Whether asking again at temperature 0 tells nothing new. Servers vary under load, so they never qualify."""
    return getattr(getattr(lm, "engine", None), "deterministic", False)


def managed(lm: Any) -> Any:
    """The same model, with its calls on the managed path. The LM given is left as it is."""
    if not isinstance(lm, dspy.BaseLM) or isinstance(lm, Managed):
        return lm
    twin = copy.copy(lm)
    twin.__class__ = _managed_class(type(lm))
    return twin


@functools.cache
def _managed_class(cls: type) -> Any:
    return type(cls.__name__, (Managed, cls), {})
