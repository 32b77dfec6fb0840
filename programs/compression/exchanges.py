"""The very messages of a compressed agent's calls, for token figures and for distillation.

A call mostly repeats its role's last one, so only what differs is stored.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import dspy
from dspy.lm15 import Request, Response

from ..records import Exchange, Step
from ..runtime.context import current, using
from ..runtime.tokens import METRICS, count

Messages = list[tuple[str, str]]  # roles and texts, from the system prompt to the reply


def conversations(steps: Iterable[Step]) -> Iterator[tuple[int, Exchange, Messages]]:
    """Each call with its step's index and all its messages. The list changes as the iteration goes on."""
    latest: dict[str, Messages] = {}
    for index, step in enumerate(steps):
        for call in step.view.calls if step.view else ():
            messages = latest.setdefault(call.role, [])
            messages[call.kept :] = call.added
            yield index, call, messages


@contextmanager
def exchanges(past: Sequence[Step]) -> Iterator[list[Exchange]]:
    """Collects the calls that are made inside."""
    scope, view = current().scope, past[-1].view if past else None
    last, known = scope.conversations if scope else (None, {})
    follows = view and view.calls and view.calls[-1] is last  # as in an episode, and unlike a single step's replay
    latest = dict(known) if follows else {call.role: messages for _, call, messages in conversations(past)}
    calls: list[Exchange] = []

    def tap(request: Request, response: Response) -> None:
        compressor, signature = current().compressor, dspy.settings.caller_modules[-1].signature
        role = compressor or f"agent: {', '.join(signature.output_fields)}"
        asked = [(message.role, message.text or "") for message in request.messages]
        messages, earlier = (
            [("system", str(request.system or "")), *asked, ("assistant", response.text or "")],
            latest.get(role, []),
        )
        kept = next(
            (at for at, pair in enumerate(zip(earlier, messages[:-1], strict=False)) if pair[0] != pair[1]),
            min(len(earlier), len(messages) - 1),
        )
        read, written = sum(count(text, METRICS) for _, text in asked), count(response.text or "", METRICS)
        calls.append(Exchange(role=role, kept=kept, added=tuple(messages[kept:]), read=read, written=written))
        latest[role] = messages

    with using(tap=tap):
        yield calls
    if scope and calls:
        scope.conversations = calls[-1], latest
