"""Hard caps on tokens, money and time. A call is sent only if the most that it could cost still fits."""

import math
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from dspy.lm15 import Request

from ...envs.errors import BadInput
from .failures import BudgetSpent

Prices = Mapping[str, tuple[float, float]]  # model id -> US dollars for a million prompt and completion tokens
UNLIMITED_REPLY = 32768  # tokens that are set aside for a request that sets no max_tokens
TEMPLATE = 300  # tokens that a server's chat template may add


class Allowance:
    def __init__(
        self, tokens: int | None, dollars: float | None, minutes: float | None, prices: Prices | None = None
    ) -> None:
        self._caps = {"max_tokens": tokens, "max_cost": dollars, "max_minutes": minutes}
        self._deadline = time.monotonic() + 60 * (minutes or math.inf)
        self._prices = dict(prices or {})
        self._spent = {"max_tokens": 0.0, "max_cost": 0.0}
        self._held: list[dict[str, float]] = []  # the worst case of each call in flight
        self._changed = threading.Condition()
        self._reached = ""

    @property
    def caps(self) -> dict[str, float]:
        return {name: cap for name, cap in self._caps.items() if cap}

    @property
    def used(self) -> dict[str, float]:
        """The share of each cap that is spent."""
        minutes = (self._caps["max_minutes"] or 0) - (self._deadline - time.monotonic()) / 60
        return {name: self._spent.get(name, minutes) / cap for name, cap in self.caps.items()}

    def charge(self, model: str, prompt_tokens: int, completion_tokens: int) -> None:
        with self._changed:
            for name, amount in self.amounts(model, prompt_tokens, completion_tokens).items():
                self._spent[name] += amount

    def amounts(self, model: str, prompt_tokens: int, completion_tokens: int) -> dict[str, float]:
        dollars = 0.0
        if self._caps["max_cost"]:
            if model not in self._prices:
                if (listed := listed_price(model)) is None:
                    raise BadInput(
                        f"max_cost needs the price of {model}. Set prices to {{{model}: [IN, OUT]}}, in US dollars "
                        "for a million tokens."
                    )
                self._prices[model] = listed
            dollars = cost_of(self._prices[model], prompt_tokens, completion_tokens)
        return {"max_tokens": prompt_tokens + completion_tokens, "max_cost": dollars}

    @contextmanager
    def holding(self, model: str, request: Request) -> Iterator[None]:
        """Set a call's worst case aside. If that fits only once other calls have ended, wait for them."""
        worst = self.amounts(model, prompt_bytes(request) + TEMPLATE, request.config.max_tokens or UNLIMITED_REPLY)
        with self._changed:
            while (exceeded := self._exceeded(worst)) and self._held:
                self._changed.wait()
            self._reached = self._reached or exceeded
            self.check()
            self._held.append(worst)
        try:
            yield
        finally:
            with self._changed:
                self._held.remove(worst)
                self._changed.notify_all()

    def check(self) -> None:
        """Once a cap has refused one call it refuses all, so that a run has one clean end."""
        if time.monotonic() >= self._deadline:
            self._reached = self._reached or "max_minutes"
        if self._reached:
            raise BudgetSpent(f"The budget allows no further call ({self._reached} = {self._caps[self._reached]:,}).")

    def _exceeded(self, worst: Mapping[str, float]) -> str:
        for name, spent in self._spent.items():
            if spent + worst[name] + sum(held[name] for held in self._held) > (self._caps[name] or math.inf):
                return name
        return ""


def prompt_bytes(request: Request) -> int:
    """No token is shorter than a byte."""
    texts = (request.system, *(message.text for message in request.messages))
    return sum(len(str(text or "").encode(errors="replace")) for text in texts)


def cost_of(price: tuple[float, float], prompt_tokens: float, completion_tokens: float) -> float:
    return (price[0] * prompt_tokens + price[1] * completion_tokens) / 1e6


def listed_price(model: str) -> tuple[float, float] | None:
    """From the table that ships with LiteLLM."""
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    entry = litellm.model_cost.get(model) or litellm.model_cost.get(model.partition("/")[2]) or {}
    if "input_cost_per_token" not in entry:
        return None
    return 1e6 * entry["input_cost_per_token"], 1e6 * entry.get("output_cost_per_token", 0)
