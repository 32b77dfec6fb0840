"""Tells what a server's answer means: the model's reply, a passing fault, an overflow or a set-up error."""

import json
import re
import time
from collections.abc import Mapping
from typing import Any

from dspy import lm15

OVERFLOW = re.compile(
    r"maximum context length|context_length_exceeded|max_tokens must be at least 1|exceed_context_size_error"
    r"|context size has been exceeded|trying to keep the first \d+ tokens|greater than the context length"
    r"|exceeds the (available )?context|max_tokens.{0,60}(too large|cannot be greater)",
    re.IGNORECASE,
)


def read_reply(status: int, headers: Mapping[str, str], body: str, *, model: str, url: str) -> lm15.Response:
    """The reply, or an error whose class says whether to wait, to shorten the prompt or to give up."""
    try:
        data = json.loads(body)
    except ValueError:
        data = None
    error: Any = data.get("error") if isinstance(data, dict) else None
    if status == 200 and not error:
        try:
            if data["choices"][0]["message"] is not None:  # pyright: ignore[reportOptionalSubscript]
                return lm15.response_from_openai_chat(data, model=model)  # pyright: ignore[reportArgumentType]
        except LookupError, TypeError, ValueError:
            pass
        raise lm15.ServerError(f"{url} answered without a reply: {body[:300]}")

    details = error if isinstance(error, dict) else {}
    message = f"{url} answered {status}: {str(details.get('message') or error or body)[:500]}"
    if OVERFLOW.search(body):
        raise lm15.ContextLengthError(message)
    if status == 200 and details:  # a gateway that reports its provider's failure inside a success
        status = int(details["code"]) if str(details.get("code")).isdecimal() else 500
    if status == 429 and "insufficient_quota" not in body:
        raise lm15.RateLimitError(message, retry_after=_retry_after(headers, details))
    if status == 408 or status >= 500:
        raise lm15.ServerError(message, retry_after=_retry_after(headers, details))
    fixes = {401: "Check the key (RAPOA_API_KEY).", 404: "Check the model id, and that the address ends in /v1."}
    raise lm15.InvalidRequestError(f"{message} {fixes.get({200: 404, 403: 401}.get(status, status), '')}".strip())


def _retry_after(headers: Mapping[str, str], details: dict[str, Any]) -> float | None:
    try:
        if seconds := headers.get("Retry-After"):
            return max(0.0, float(seconds))
        return max(0.0, float(details["metadata"]["headers"]["X-RateLimit-Reset"]) / 1000 - time.time())
    except LookupError, TypeError, ValueError:
        return None
