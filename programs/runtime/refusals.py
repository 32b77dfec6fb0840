"""What a server means by a refusal. Few give a code, so this reads their words, whichever client passed them on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dspy
from dspy.lm15 import Response
from dspy.utils.exceptions import ContextWindowExceededError, LMServerError, is_retryable_lm_error

from .failures import printable


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


CROWDED = _any("context size has been exceeded")  # with a 500, from llama.cpp: its slots have filled their one cache
OVERFLOW = _any(
    r"maximum context length|context_length_exceeded|exceeds? (the )?(model's )?(available )?context",  # most servers
    r"max_tokens must be at least 1|longer than the (maximum model|model's context) length",  # vLLM, SGLang
    r"exceed_context_size_error",  # llama.cpp
    r"trying to keep the first \d+ tokens|greater than the context length|reached context length",  # LM Studio
    r"n_keep.{0,20}>= ?n_ctx|context size has been exceeded",  # LM Studio
    r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
    r"input token count.{0,30}exceeds|maximum prompt length|reduce the length of the messages",  # Gemini, xAI, Groq
    r"`inputs`( tokens \+| must have less than)|input tokens exceed|range of input length",  # TGI, OpenAI, Qwen
    r"request too large|request_too_large",
)
FILTERED = _any(
    r"content[_ ]?(filter|policy|management policy)|ResponsibleAIPolicyViolation",  # Azure, OpenAI, Anthropic
    r"flagged (as|for|by)|was flagged|our safety system|limited access to this content",  # OpenAI, OpenRouter
    r"PROHIBITED_CONTENT|content exists risk|data_?inspection_?failed|violates usage guidelines",  # Gemini and others
)
REPLY_LIMIT = _any(r"max_?(completion_?|new_?|output_?)?tokens|maximum tokens you requested")
WINDOW = _any(r"(?:context (?:length|window|size)(?: is| of)?(?: only)? \(?|must be <= |\+ \d+ > |max_model_len=)(\d+)")
PROMPT = _any(r"(\d+) (?:in the messages|in your prompt|input tokens|of text input|tokens from the input|`inputs`|\+)")
FAILED = ("error", "network_error", "insufficient_system_resource")  # as finish reasons


@contextmanager
def in_full() -> Iterator[None]:
    """Puts back the server's words, which LiteLLM drops if they came as a plain text, as LM Studio's do."""
    try:
        yield
    except dspy.LMError as error:
        cause: Any = error
        while cause and not hasattr(cause, "response"):
            cause = cause.__cause__
        if cause and re.search(r"Error code: \d+$", error.message):
            error.message += f" {getattr(cause.response, 'text', '')[:700]}"
        elif error.message.endswith("Error in response object"):  # they came inside a success, and are lost
            if error.provider != "lm_studio":
                raise LMServerError(error.message) from None
            error.message += ". LM Studio says so if the prompt exceeds the context, or if its address lacks /v1."
        raise


def is_filtered(error: dspy.LMError) -> bool:
    return not is_retryable_lm_error(error) and bool(FILTERED.search(_words(error)))


def is_overflow(error: dspy.LMError) -> bool:
    if error.status == 429:  # a rate limit passes, unless one request is more than a minute's share
        return "request too large" in error.message.lower()
    if is_retryable_lm_error(error) and CROWDED.search(error.message):
        return False
    return isinstance(error, ContextWindowExceededError) or bool(OVERFLOW.search(_words(error)))


def is_passing(error: BaseException) -> bool:
    """Whether the same request may succeed later."""
    return isinstance(error, dspy.LMError) and is_retryable_lm_error(error) and not is_overflow(error)


def refuses(error: dspy.LMError, setting: str) -> bool:
    return not is_retryable_lm_error(error) and bool(re.search(rf"\b{setting}\b", error.message, re.IGNORECASE))


def reply_ceiling(error: dspy.LMError, asked: int) -> int | None:
    """If the model never writes as many tokens as were asked for, the number to try next."""
    words = error.message
    if is_retryable_lm_error(error) or not REPLY_LIMIT.search(words) or re.search("budget|unsupported|unknown", words):
        return None
    numbers = [int(each.replace(",", "")) for each in re.findall(r"(?<![\w:/.-])\d+(?:,\d{3})*\b", words)]
    if named := [number for number in numbers if 1000 <= number < asked]:  # smaller ones are statuses
        return max(named) - bool(re.search(rf"{max(named)} \(exclusive", words))
    return asked // 2 if asked > 1024 else None


def room_left(error: dspy.LMError, asked: int) -> int | None:
    """If an overflow counts the reply's limit, a lower one to try. None if the prompt itself has to be shorter."""
    words = error.message
    if not re.search(rf"(?i)\b{asked}\b|requested|completion|{REPLY_LIMIT.pattern}", words) or "at least 1," in words:
        return None
    left, least = asked // 2, min(1024, asked // 4)
    if window := WINDOW.search(words):
        prompt, total = PROMPT.search(words), re.search(r"requested (?:about )?(\d+) tokens", words)
        read = int(prompt[1]) if prompt else max(0, int(total[1]) - asked) if total else 0
        left, least = min(left, int(window[1]) - read), min(least, int(window[1]) // 4)
    return left if left >= max(least, 1) else None


def whole(response: Response) -> Response:
    """Gateways report some failures inside a successful response, and LiteLLM renames their finish reason to stop."""
    data: Any = response.provider_data or {}
    choices: Any = data.get("choices", [{}]) or [{"error": "it holds no choice"}]
    fields = choices[0] | (choices[0].get("provider_specific_fields") or {})
    reasons = [str(fields.get(name)).lower() for name in ("finish_reason", "native_finish_reason")]
    if fields.get("error") or set(reasons) & set(FAILED):
        raise LMServerError(f"{response.model} failed during its reply: {fields.get('error') or 'no cause was given'}.")
    if response.finish_reason == "stop" and not response.text and response.usage.output_tokens == 0:
        if "stats" in data:
            raise ContextWindowExceededError(message="LM Studio wrote nothing, as it does when a prompt is too long.")
        if response.usage.input_tokens == 0 and "usage" in data:
            raise LMServerError(f"{response.model} neither read the prompt nor replied.")
    return response


def brief(error: dspy.LMError, lm: Any) -> str:
    """In one line that is safe to log: it may quote a key, or the model."""
    return printable(str(error.message).partition("\n\n")[0], lm.kwargs)


def _words(error: dspy.LMError) -> str:
    return f"{error.message} {error.provider_code}"
