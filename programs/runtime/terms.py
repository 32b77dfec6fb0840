"""A model's terms: the settings that it accepts. Our own defaults yield to them; the user's never do so unsaid.

LiteLLM's table says what it can, and the model's refusals teach the rest. What is sent in the end does not depend on
whether the lesson was known before, so it does not depend on timing either.
"""

import functools
import importlib.util
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.exceptions import ContextWindowExceededError, LMInvalidRequestError

from .failures import Refused
from .refusals import brief, in_full, is_filtered, is_overflow, refuses, reply_ceiling, room_left, whole

log = logging.getLogger("rapoa")

LIMITS = ("max_tokens", "max_completion_tokens")  # two names for the reply's limit
UNSET = {"temperature": None, "seed": None, "stop": ()}  # the settings that a model may refuse, when left out
THINKING = 8192  # tokens that are added to our limits for a model that reasons first
DEEP_THINKING = {"xhigh": 16384, "max": 32768}  # by effort


@dataclass(frozen=True)
class Terms:
    refused: frozenset[str] = frozenset()  # settings
    ceiling: int | None = None  # of a reply, in tokens


_learned: dict[str, Terms] = {}


def negotiated(lm: Any, request: Request, send: Callable[[Request], Response]) -> tuple[Request, Response]:
    """The request as the model took it, and its reply."""
    engine = lm.engine if isinstance(lm.engine, str) else getattr(lm.engine, "identity", None)
    who = repr((lm.model, engine, lm.kwargs, request.config.reasoning))
    terms = known = _learned.get(who, Terms())
    fixed = request.config.temperature not in (None, 1) and _fixes_temperature(lm, request)
    if fixed and request.config.temperature != lm.kwargs.get("temperature"):
        terms = known = replace(known, refused=known.refused | {"temperature"})
    room = None  # that this prompt leaves for a reply
    while True:
        sent = _fitted(lm, request, terms, room)
        try:
            with in_full():
                response = whole(send(sent))
            break
        except dspy.LMError as error:
            limit = sent.config.max_tokens
            if is_filtered(error):
                raise Refused(f"A content filter refused the prompt: {brief(error, lm)}") from None
            if is_overflow(error):
                room = limit and room_left(error, limit)
                if not (room and room >= min(1024, (request.config.max_tokens or 0) // 16)):
                    raise ContextWindowExceededError(model=lm.model, message=brief(error, lm)) from None
            elif setting := _refused_setting(lm, sent, error):
                terms = replace(terms, refused=terms.refused | {setting})
            elif limit and (ceiling := reply_ceiling(error, limit)):
                terms = replace(terms, ceiling=ceiling)
            else:
                raise
    if terms != known:  # only now is it certain that the refusals were read right
        _learned[who] = terms
    # Some clients and gateways pass over a temperature that the model would refuse.
    if fixed or any(each.field == "config.temperature" for each in response.adaptations):
        sent = replace(sent, config=replace(sent.config, temperature=None))
    if sent is not request:
        _announce_changes(lm, request, sent, room)
    if response.finish_reason == "content_filter":
        raise Refused(f"A content filter withheld the reply of {lm.model}.")
    return sent, response


def given_limit(lm: Any) -> int | None:
    """The reply limit that the user set for this model."""
    return next(filter(None, map(lm.kwargs.get, LIMITS)), None)


def listed(model: str) -> dict[str, Any]:
    """What LiteLLM's table says of a hosted model."""
    return _table().get(model) or _table().get(model.partition("/")[2]) or {}


def _fitted(lm: Any, request: Request, terms: Terms, room: int | None) -> Request:
    config = request.config
    changes: dict[str, Any] = {name: UNSET[name] for name in terms.refused}
    if "temperature" in changes and config.temperature == 0 and lm.kwargs.get("seed") is None:
        changes["seed"] = None  # greedy calls all carry the same one, which would tie sampled replies together
    if limit := config.max_tokens:
        if limit != given_limit(lm) and not getattr(lm.engine, "deterministic", False):
            limit += _thinking(lm, request, terms)
            limit = min(limit, (isinstance(lm.engine, str) and listed(lm.model).get("max_output_tokens")) or limit)
        changes["max_tokens"] = min(limit, terms.ceiling or limit, room or limit)
    changes = {name: value for name, value in changes.items() if value != getattr(config, name)}
    return replace(request, config=replace(config, **changes)) if changes else request


def _thinking(lm: Any, request: Request, terms: Terms) -> int:
    """The tokens that the model may spend before it answers. Servers count them against the reply's limit."""
    extras: Any = dict(request.config.extensions or {})
    extras |= extras.get("extra_body") or {}
    extras |= extras.get("chat_template_kwargs") or {}
    thinking, effort = extras.get("thinking"), request.config.reasoning and request.config.reasoning.effort
    effort = effort or extras.get("reasoning_effort")
    if isinstance(thinking, dict):
        return 0 if thinking.get("type") == "disabled" else int(thinking.get("budget_tokens") or THINKING)
    if effort in ("off", "none") or extras.get("enable_thinking") is False:
        return 0
    # Only models that reason insist on their own temperature.
    thinks = effort or extras.get("enable_thinking") or extras.get("reasoning") or "temperature" in terms.refused
    return DEEP_THINKING.get(str(effort), THINKING) if thinks or _bare(lm.model) in _thinkers() else 0


def _fixes_temperature(lm: Any, request: Request) -> bool:
    """Whether the table says that this model takes no temperature, under whichever provider or gateway."""
    entry = {} if getattr(lm.engine, "deterministic", False) else _table().get(_bare(lm.model), {})
    effort = request.config.reasoning.effort if request.config.reasoning else entry.get("default_reasoning_effort")
    reasons = entry.get("litellm_provider") == "openai" and entry.get("supports_reasoning")
    return entry.get("supports_sampling_params") is False or bool(reasons and effort not in ("off", "none"))


def _refused_setting(lm: Any, sent: Request, error: dspy.LMError) -> str | None:
    """One that we chose. If the user did, the choice of what to do is theirs too."""
    for name, unset in UNSET.items():
        if (value := getattr(sent.config, name)) != unset and refuses(error, name):
            given = lm.kwargs.get(name)
            if value == given or (name == "stop" and given):  # a request holds the user's stop as a tuple
                advice = f"{lm.model} refuses {name} = {value}. Remove that setting. {brief(error, lm)}"
                raise LMInvalidRequestError(advice) from None
            return name
    return None


def _announce_changes(lm: Any, request: Request, sent: Request, room: int | None) -> None:
    asked, limit = request.config.max_tokens or 0, sent.config.max_tokens or 0
    if sent.config.temperature != request.config.temperature != 1:
        _announce(f"{lm.model} accepts only its own temperature, so its replies vary, and repeats are asked anew.")
    if limit > asked:
        _announce(f"{lm.model} reasons before it answers, so it may write more. Set max_tokens to limit that.")
    elif limit < asked == given_limit(lm):
        fitting = "what the prompt leaves of its context" if room else f"{limit:,}"
        _announce(f"{lm.model} refuses max_tokens = {asked:,}, so its replies are limited to {fitting}.")


_announce = functools.cache(log.warning)


@functools.cache
def _table() -> dict[str, Any]:
    """Read from its file, since importing LiteLLM takes seconds."""
    package = importlib.util.find_spec("litellm")
    assert package and package.origin
    return json.loads(Path(package.origin).with_name("model_prices_and_context_window_backup.json").read_bytes())


@functools.cache
def _thinkers() -> frozenset[str]:
    """The models that reason without being asked, under any provider or server. Most of Anthropic's wait to be."""
    return frozenset(
        _bare(name)
        for name, entry in _table().items()
        if entry.get("supports_reasoning")
        and ("claude" not in name or entry.get("thinking_always_on") or entry.get("thinking_on_by_default"))
    )


def _bare(model: str) -> str:
    return model.rpartition("/")[2].lower().replace(":", "-")  # Ollama's gpt-oss:20b is gpt-oss-20b
