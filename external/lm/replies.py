"""Reads a server's answer: the model's reply, or an error whose class says whether waiting may help."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dspy import lm15

from .streaming import words

FIXES = {401: "Check the key (RAPOA_API_KEY).", 404: "Check the model id, and that the address ends in /v1."}


def read_reply(status: int, headers: Mapping[str, str], body: str, *, model: str, url: str) -> lm15.Response:
    data = _parsed(body)
    error: Any = data.get("error") or _choice(data).get("error")
    if status == 200 and not error:
        return _reply(data, model, f"{url} answered without a reply: {body[:300]}")

    details = error if isinstance(error, dict) else {}
    upstream = (details.get("metadata") or {}).get("raw") or ""  # what a gateway's provider said
    message = f"{url} answered {status}: {f'{details.get("message") or error or body} {upstream}'.strip()[:700]}"
    if status == 200 and details:  # a gateway that reports its provider's failure inside a success
        refused = details.get("type") == "invalid_request_error" or details.get("code") == "content_filter"
        status = int(details["code"]) if str(details.get("code")).isdecimal() else 400 if refused else 500
    elif status == 200 and "endpoint" not in str(error).lower() and "context" not in str(error).lower():
        status = 500  # LM Studio reports a wrong path or an overflow so; anything else may pass
    facts: dict[str, Any] = {"status": status, "provider_code": f"{details.get('code')} {details.get('type')}"}
    if status == 429 and "insufficient_quota" not in body:
        raise lm15.RateLimitError(message, retry_after=_retry_after(headers, details), **facts)
    if status == 408 or status >= 500:
        raise lm15.ServerError(message, retry_after=_retry_after(headers, details), **facts)
    fix = FIXES.get(404 if status == 200 and "endpoint" in body else 401 if status == 403 else status, "")
    raise lm15.InvalidRequestError(f"{message} {fix}".strip(), **facts)


def read_stream(lines: Iterable[str], *, model: str, url: str) -> Iterator[Any]:
    """A streamed reply of text and reasoning, as DSPy's events."""
    yield lm15.StreamStartEvent(model=model)
    finish, usage = None, {}
    for body in (line.removeprefix("data:") for line in lines if line.startswith("data:")):
        choice = _choice(data := _parsed(body))
        if data.get("error") or choice.get("error"):
            read_reply(200, {}, body, model=model, url=url)
        delta = choice.get("delta") or {}
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            yield lm15.StreamDeltaEvent(lm15.ThinkingDelta(text=thought, part_index=0))
        if text := delta.get("content"):
            yield from words(text, 1)
        finish, usage = choice.get("finish_reason") or finish, data.get("usage") or usage
    if finish in (None, "error"):
        raise lm15.ServerError(f"{url} broke off its reply.")
    counted = lm15.Usage(usage.get("prompt_tokens"), usage.get("completion_tokens"))
    yield lm15.StreamEndEvent(finish_reason=finish if finish in lm15.FINISH_REASONS else "stop", usage=counted)


def _reply(data: dict[str, Any], model: str, complaint: str) -> lm15.Response:
    choice = _choice(data)
    if choice.get("finish_reason") == "content_filter" and not choice.get("message"):  # Azure leaves it out
        choice["message"] = {"role": "assistant", "content": None}
    if not isinstance(choice.get("message"), dict):
        raise lm15.ServerError(complaint)
    try:
        return lm15.response_from_openai_chat(data, model=model)
    except LookupError, TypeError, ValueError:
        raise lm15.ServerError(complaint) from None


def _parsed(body: str) -> dict[str, Any]:
    try:
        data = json.loads(body)
    except ValueError:
        return {}
    data = data[0] if isinstance(data, list) and data else data  # Google wraps its errors in a list
    return data if isinstance(data, dict) else {}


def _choice(data: dict[str, Any]) -> dict[str, Any]:
    match data:
        case {"choices": [dict() as choice, *_]}:
            return choice
    return {}


def _retry_after(headers: Mapping[str, str], details: dict[str, Any]) -> float | None:
    try:
        if seconds := headers.get("Retry-After"):
            return max(0.0, float(seconds))
        return max(0.0, float(details["metadata"]["headers"]["X-RateLimit-Reset"]) / 1000 - time.time())
    except LookupError, TypeError, ValueError:
        return None
