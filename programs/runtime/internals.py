"""What is needed of DSPy and of threads and has no public interface. `tests/programs/test_calls.py` guards it.

DSPy's callbacks see a model call but cannot answer it from a journal, and Python hands no context to a thread. So
four methods are wrapped, on the first run of a process. Outside a run, each does exactly what it did before.
"""

import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import dspy
from dspy.clients import call_result, execution
from dspy.dsp.utils.settings import thread_local_overrides
from dspy.lm15 import Request, Response

request_as_data: Callable[[Request], dict[str, Any]] = vars(execution)["request_to_dict"]
response_as_data: Callable[[Response], dict[str, Any]] = vars(call_result)["response_to_dict"]
response_from_data: Callable[[dict[str, Any]], Response] = vars(call_result)["response_from_dict"]


@contextmanager
def overriding(**settings: Any) -> Iterator[None]:
    """`dspy.context` would also freeze every other setting, and so hide a `dspy.configure` made inside the block."""
    token = thread_local_overrides.set({**thread_local_overrides.get(), **settings})
    try:
        yield
    finally:
        thread_local_overrides.reset(token)


def ask_as_requests(lm: Any, text: Any, options: dict[str, Any], ask: Callable[[Request, Any], Response]) -> Any:
    """What `lm(text, **options)` returns, with each of its requests sent through `ask`."""
    own = {name: value for name, value in options.items() if name in ("cache", "rollout_id")}
    call = execution.prepare(lm, text, {name: value for name, value in options.items() if name not in own})
    own |= {name: value for name, value in call.options.items() if name in vars(execution)["CLIENT_KEYS"]}
    replies = [ask(each.request, own) for each in call.candidates()]
    if call.prompt is None:  # the request came as a keyword
        return replies[0]
    form = {"model_type": lm.model_type, "logprobs": call.request.config.logprobs is not None}
    return [output for reply in replies for output in call_result.CallResult.native(reply, **form).outputs]


def wrap_model_calls(call: Callable[..., Any], acall: Callable[..., Any]) -> None:
    """Each is given DSPy's own method first, and then that method's arguments."""
    lm: Any = dspy.BaseLM
    own_call, own_acall = lm.__call__, lm.acall

    @functools.wraps(own_acall)
    async def wrapped(*arguments: Any, **options: Any) -> Any:
        return await acall(own_acall, *arguments, **options)

    lm.__call__ = functools.wraps(own_call)(lambda *arguments, **options: call(own_call, *arguments, **options))
    lm.acall = wrapped


def wrap_threads(carrying: Callable[[Any], Any]) -> None:
    """`carrying` is given each piece of work that goes to another thread, and returns what is run there."""
    pool: Any = ThreadPoolExecutor
    thread: Any = threading.Thread
    own_submit, own_start = pool.submit, thread.start

    @functools.wraps(own_submit)
    def submit(self: Any, work: Any, /, *arguments: Any, **options: Any) -> Any:
        if (carried := carrying(work)) is work:
            return own_submit(self, work, *arguments, **options)
        # A worker that starts now outlives this piece of work, so it must inherit nothing itself.
        return contextvars.Context().run(own_submit, self, carried, *arguments, **options)

    @functools.wraps(own_start)
    def start(self: Any) -> None:
        if (carried := carrying(run := self.run)) is not run:
            self.run = carried
        own_start(self)

    pool.submit, thread.start = submit, start
