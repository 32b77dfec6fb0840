"""Puts a run's caps on tokens, money and time in force, and keeps enough of them back to confirm a result."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...programs.runtime.allowance import Allowance
from ...programs.runtime.context import current, using
from .rollouts import Rollouts
from .settings import CAPS, Common

LEAST, MOST = 0.15, 0.4  # shares of a cap that are kept back
GROWTH = 1.5  # what an episode of the result may cost, as a multiple of the search's mean


@contextmanager
def capped(settings: Common, lms: Iterable[Any]) -> Iterator[None]:
    """What the run's folder has already spent counts too. Inside another such block, that block's caps hold."""
    caps = [getattr(settings, name) for name in CAPS]
    if current().allowance or not any(caps):
        yield
        return
    allowance, journal = Allowance(*caps, prices=settings.prices), current().journal
    for lm in filter(None, lms):
        allowance.amounts(lm.model, 0, 0)  # refuses a model without a price
    for spent in journal.spent() if journal else ():
        allowance.charge(*spent)
    with using(allowance=allowance):
        yield


class Reserve:
    """Tells a search when to stop, so that the caps still pay for its confirmation. Make it inside `_searching`.

    The moment is journalled, since a replay spends nothing and would otherwise go past it.
    """

    def __init__(self, rollouts: Rollouts, *run: Any) -> None:
        self._rollouts, self._allowance, self._looks = rollouts, current().allowance, 0
        self._name = ("reserve", self._allowance and self._allowance.caps, *run)
        self._stop = int(rollouts.recalled(*self._name) or 0) if self._allowance else 0
        self._since = 0.0, self._allowance.used if self._allowance else {}

    def reached(self, needed: float, pending: int = 0) -> bool:
        """`needed` episodes are to be kept back, and `pending` ones are still under way.

        Ask from one thread, at the same points whenever the search is replayed.
        """
        self._looks += 1
        if self._allowance and not self._stop and self._is_short(self._allowance, needed, pending):
            self._stop = self._looks
            self._rollouts.remember(str(self._stop), *self._name)
        if self._stop == self._looks:
            logging.getLogger("rapoa").warning(
                "A cap is near, so the search ends early. What is left is for confirming."
            )
        return 0 < self._stop <= self._looks

    def _is_short(self, allowance: Allowance, needed: float, pending: int) -> bool:
        usage, finished = self._rollouts.usage, self._rollouts.played - pending / 2  # on average, half of each is paid
        if usage.reused and not usage.calls:
            self._since = finished, allowance.used
            return False
        for cap, used in allowance.used.items():
            each = (used - self._since[1][cap]) / (finished - self._since[0]) if finished > self._since[0] else 0
            if used + each * pending / 2 + min(MOST, max(LEAST, GROWTH * each * needed)) >= 1:
                return True
        return False
