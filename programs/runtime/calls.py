"""The path of every model call of a run: counted, capped, journalled, and sent once if it is an exact repeat."""

import asyncio
import functools
import json
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import dspy
from anyio import CapacityLimiter, to_thread
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import ContextWindowExceededError

from . import internals
from .allowance import prompt_bytes
from .context import carrying, current
from .digest import digest
from .failures import RunStopped, catchable, stop_for
from .memory import Memory
from .scope import Scope
from .terms import negotiated

type Send = Callable[[Any, dict[str, Any]], Any]  # one call of a model as DSPy makes it, given a prompt and options

_sending = ContextVar("sending", default=False)  # a model that asks another is still one call
_routing = threading.Lock()


class Managed(dspy.BaseLM):
    """Mixed into our own LMs, whose failures stop a program outside a run too."""

    def __call__(self, prompt: Any = None, **options: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _Caller(self, self._send).call(prompt, options)

    async def acall(self, prompt: Any = None, **options: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return await _Caller(self, self._send).acall(prompt, options)

    def _send(self, prompt: Any, options: dict[str, Any]) -> Any:
        return super().__call__(prompt, **options)


def route_calls() -> None:
    """From now on, every LM that is called inside a run takes this path, from whichever thread or coroutine."""
    with _routing:
        _wrap()


@functools.cache
def _wrap() -> None:
    def in_run() -> bool:
        return bool(current().scope or current().allowance) and not _sending.get()

    def call(own: Any, lm: Any, prompt: Any = None, **options: Any) -> Any:
        if not in_run():
            return own(lm, prompt, **options)
        return _Caller(lm, lambda prompt, options: own(lm, prompt, **options)).call(prompt, options)

    async def acall(own: Any, lm: Any, prompt: Any = None, **options: Any) -> Any:
        def send(prompt: Any, options: dict[str, Any]) -> Any:
            return lm(prompt, **options) if lm.engine else asyncio.run(own(lm, prompt, **options))

        return await (_Caller(lm, send).acall(prompt, options) if in_run() else own(lm, prompt, **options))

    internals.wrap_model_calls(call, acall)
    internals.wrap_threads(carrying)


class _Caller:
    def __init__(self, lm: Any, send: Send) -> None:
        self.lm, self.send, self.scope = lm, send, current().scope

    def call(self, prompt: Any, options: dict[str, Any]) -> Any:
        return self._prepared(prompt, options)()

    async def acall(self, prompt: Any, options: dict[str, Any]) -> Any:
        """On a thread of anyio's, from which DSPy can stream. Coroutines take their turns here, in their own order."""
        work = self._prepared(prompt, options)
        return await to_thread.run_sync(work, abandon_on_cancel=True, limiter=CapacityLimiter(1))

    def _prepared(self, prompt: Any, options: dict[str, Any]) -> Callable[[], Any]:
        options = options | {"cache": False}  # DSPy's cache ignores the endpoint and replays sampled replies
        if not isinstance(prompt, Request):
            return lambda: internals.ask_as_requests(self.lm, prompt, options, self.call)
        if (scope := self.scope) is None:
            return lambda: self._ask(prompt, options)[1]
        asked = internals.request_as_data(prompt)
        key = digest(identity(self.lm), asked, options, scope.seed, current().form)
        turn = scope.turn(key)

        def work() -> Response:
            # A `multiprocessing` pool waits for ever for a thread that a `BaseException` has ended.
            with catchable() if current().lender and scope.total else nullcontext():
                try:
                    response = self._reply(prompt, options, scope, key, (asked["messages"], turn))
                except RunStopped as stop:
                    scope.stops.append(stop)
                    raise
            if tap := current().tap:
                tap(prompt, response)
            return response

        return work

    def _reply(self, request: Request, options: dict[str, Any], scope: Scope, key: str, call: Any) -> Response:
        if scope.stop.is_set():
            raise CancelledError
        own = digest(key, scope.name, call[1])
        shared = key if scope.share and request.config.temperature == 0 else own
        with scope.memory.alone(shared):
            private = scope.memory.get(own)
            if stored := private or (shared != own and scope.memory.get(shared)):
                scope.unshared += bool(private)
                response = internals.response_from_data(json.loads(stored))
                tokens = (response.usage.input_tokens or 0) + (response.usage.output_tokens or 0)
                scope.count(reused=1, reused_tokens=tokens)
                return response
            sample = options.get("rollout_id") or self.lm.kwargs.get("rollout_id")  # DSPy's way to ask for another one
            sent, response = self._ask(self._seeded(request, scope, (*call, *filter(None, [sample]))), options)
            place = shared if sent.config.temperature == 0 and not _is_empty(response) else own
            scope.unshared += place == own
            if place != own or scope.memory.durable:
                scope.memory.put(place, json.dumps(internals.response_as_data(response) | {"model": self.lm.model}))
        return response

    def _seeded(self, request: Request, scope: Scope, call: object) -> Request:
        """Greedy calls carry the inference seed. Each sampled call gets its own, whichever server answers it."""
        if scope.seed is None or request.config.seed is not None:
            return request
        if isinstance(self.lm.engine, str) and "seed" not in self.lm.supported_params:
            return request
        seed = scope.seed if request.config.temperature == 0 else int(digest(scope.seed, scope.name, call)[:7], 16)
        return replace(request, config=replace(request.config, seed=seed))

    def _ask(self, request: Request, options: dict[str, Any]) -> tuple[Request, Response]:
        try:
            return negotiated(self.lm, request, lambda request: self._within_caps(request, options))
        except ContextWindowExceededError:
            raise  # the caller may be able to ask a shorter question
        except dspy.LMError as error:
            raise stop_for(error, self.lm.kwargs) from None

    def _within_caps(self, request: Request, options: dict[str, Any]) -> Response:
        if (allowance := current().allowance) is None:
            return self._counted(request, options)
        with allowance.holding(self.lm.model, request, current().optional) as limit:
            limited = replace(request, config=replace(request.config, max_tokens=limit)) if limit else request
            response = self._counted(limited, options)
            read, written = response.usage.input_tokens, response.usage.output_tokens
            # A server that counts nothing must not be free.
            allowance.charge(
                self.lm.model, read or prompt_bytes(request) // 4, written or len(response.text or "") // 4
            )
            if limit and response.finish_reason == "length":
                allowance.refuse(current().optional)  # the cap cut this reply, so it says nothing of the program
        return response

    def _counted(self, request: Request, options: dict[str, Any]) -> Response:
        token = _sending.set(True)
        try:
            response: Response = self.send(request, options)
        finally:
            _sending.reset(token)
        if self.scope:
            self.scope.count(
                calls=1,
                prompt_tokens=response.usage.input_tokens or 0,
                completion_tokens=response.usage.output_tokens or 0,
                empty=_is_empty(response),
                cut=response.finish_reason == "length",
            )
        return response


def _is_empty(response: Response) -> bool:
    return not (response.text or response.tool_calls)


def identity(lm: Any) -> list[Any]:
    """Who answers: two LMs share replies only if this and the request are the same."""
    settings = {name: value for name, value in lm.kwargs.items() if name not in ("api_key", "timeout")}
    engine = lm.engine if isinstance(lm.engine, str) else getattr(lm.engine, "identity", type(lm.engine).__name__)
    return [lm.model, lm.model_type, engine, settings]


def own_scope(*name: Any) -> Scope:
    """For work that no optimizer started, as under `dspy.Evaluate`."""
    route_calls()
    journal = current().journal
    return Scope(digest(*name), journal or Memory(), journal is not None or is_deterministic(dspy.settings.lm))


def is_deterministic(lm: Any) -> bool:
    """Whether asking again at temperature 0 tells nothing new. Servers vary under load, so they never qualify."""
    return getattr(getattr(lm, "engine", None), "deterministic", False)
