"""Streaming, for a reply that is whole before any of it can be shown."""

import re
from collections.abc import Iterator
from typing import Any

from dspy import lm15


def replayed(response: lm15.Response) -> Iterator[Any]:
    for event in lm15.response_to_events(response):
        if isinstance(event, lm15.StreamDeltaEvent) and isinstance(event.delta, lm15.TextDelta):
            yield from words(event.delta.text, event.delta.part_index)
        else:
            yield event


def words(text: str, part: int) -> Iterator[Any]:
    """DSPy's listeners pass over a field that begins and ends in one piece."""
    for word in re.findall(r"\s*\S[^\s<>]*>?|\s+", text):
        yield lm15.StreamDeltaEvent(lm15.TextDelta(text=word, part_index=part))
