"""Hard caps on tokens, money and time. A call is sent only if the most that it could cost still fits."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from dspy.lm15 import Request

from ...envs.errors import BadInput
from .failures import BudgetSpent
from .terms import listed

Prices = Mapping[str, tuple[float, float]]  # model id -> US dollars for a million prompt and completion tokens
LIMITS = (32768, 4096, 1024)  # tokens set aside for a request that sets no max_tokens: the most that fits
MEDIA = 4096  # tokens that are set aside for an image, a sound or a document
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
    def holding(self, model: str, request: Request, optional: bool = False) -> Iterator[int | None]:
        """Set a call's worst case aside. If that fits only once other calls have ended, wait for them.

        A request with no limit on its reply may never fit. It is then given one, which this yields.
        """
        read, given = prompt_bytes(request) + TEMPLATE, request.config.max_tokens
        with self._changed:
            while not (fitting := self._fitting(model, read, given)) and self._held:
                self._changed.wait()
            if not fitting:
                self.refuse(optional, self._exceeded(self.amounts(model, read, given or LIMITS[-1])))
            self.check()
            self._held.append(worst := self.amounts(model, read, fitting))
        try:
            yield None if fitting in (given, LIMITS[0]) else fitting
        finally:
            with self._changed:
                self._held.remove(worst)
                self._changed.notify_all()

    def refuse(self, optional: bool, cap: str = "") -> NoReturn:
        """Once a call that the run needs is refused, all are, so that a run has one clean end."""
        cap = self._reached or cap or max(self._spent, key=lambda name: self.used.get(name, -1))
        if not optional:
            self._reached = cap
        raise BudgetSpent(f"The budget allows no further call ({cap} = {self._caps[cap]:,}).")

    def _fitting(self, model: str, read: int, given: int | None) -> int:
        """The most reply tokens that can be set aside, or 0. It does not depend on the calls in flight."""
        for limit in [given] if given else LIMITS:
            if not self._exceeded(worst := self.amounts(model, read, limit)):
                return 0 if self._exceeded(worst, *self._held) else limit
        return 0

    def check(self) -> None:
        if self._reached or time.monotonic() >= self._deadline:
            self.refuse(False, "max_minutes")

    def _exceeded(self, *calls: Mapping[str, float]) -> str:
        for name, spent in self._spent.items():
            if spent + sum(call[name] for call in calls) > (self._caps[name] or math.inf):
                return name
        return ""


def prompt_bytes(request: Request) -> int:
    """No token is shorter than a byte."""
    system = request.system if isinstance(request.system, tuple) else [request.system or ""]
    return sum(map(_size, [*system, *request.tools, *(part for message in request.messages for part in message.parts)]))


def _size(part: Any) -> int:
    if hasattr(part, "media_type"):
        return MEDIA
    if isinstance(content := getattr(part, "content", None), tuple):  # a tool's result
        return sum(map(_size, content))
    return len(str(getattr(part, "text", part)).encode(errors="replace"))


def cost_of(price: tuple[float, float], prompt_tokens: float, completion_tokens: float) -> float:
    return (price[0] * prompt_tokens + price[1] * completion_tokens) / 1e6


def listed_price(model: str) -> tuple[float, float] | None:
    """From the table that ships with LiteLLM."""
    entry = listed(model)
    if "input_cost_per_token" not in entry:
        return None
    return 1e6 * entry["input_cost_per_token"], 1e6 * entry.get("output_cost_per_token", 0)
