"""Puts a run's caps on tokens, money and time in force."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...programs.runtime.allowance import Allowance
from ...programs.runtime.context import current, using
from .settings import CAPS, Common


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
