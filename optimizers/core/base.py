"""How every optimizer begins, breaks off and ends a search."""

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from ...programs import BudgetSpent, Usage
from ...programs.runtime.digest import digest
from ...programs.runtime.failures import catchable
from ...programs.runtime.instructions import prompts_of
from .candidates import Candidate, program_diff
from .caps import capped
from .events import Finished, Judged, Noted, Started, emit
from .progress import showing_progress
from .result import Result
from .rollouts import Metric, Rollouts
from .settings import ADJUSTABLE, Common


class Optimizer[S: Common](Teleprompter):
    """After `compile`, `result` says what came of it, and `lineage` holds every candidate.

    `played` counts the episodes and `usage` the model calls. `tokens` is what the search needs when it is run alone and
    from the start, whoever paid for them.
    """

    def __init__(self, metric: Metric, settings: S) -> None:
        super().__init__()
        self.metric, self.settings = metric, settings
        self.lineage: list[Candidate] = []
        self.result = Result(False, "Nothing has been compiled yet.")
        self.stopped = ""  # the cap that broke the search off, if one did
        self.usage, self.played, self.tokens = Usage(), 0, 0

    @contextmanager
    def _searching(
        self,
        rollouts: Rollouts,
        about: dict[str, Any],
        key: str,
        helpers: Iterable[Any] = (),
        episodes: float | None = None,
    ) -> Iterator[None]:
        """Announce the search, and put the caps in force. One that is reached ends the block without an error.

        `helpers` are the optimizer's own models, and `episodes` its plan, if that is less than the budget.
        """
        self.usage, self._key, self.stopped, program = rollouts.usage, key, "", rollouts.program
        limits = episodes or rollouts.budget, self.settings.limits[0]
        with catchable(), showing_progress(), capped(self.settings, [*rollouts.models.values(), *helpers]):
            emit(Started("optimize", key, about, program, prompts_of(program), *limits, usage=self.usage))
            self._tokens_before = rollouts.tokens_at(key)
            try:
                with rollouts:
                    yield
            except BudgetSpent as reason:
                for candidate in self.lineage:
                    if candidate.verdict == "open":
                        candidate.verdict, candidate.reason = "undecided", str(reason)
                        emit(Judged(copy.copy(candidate), ()))
                self.stopped = str(reason)
                emit(Noted(f"{reason} The search ends here."))

    def _conclude(
        self, rollouts: Rollouts, compiled: Any, result: Result, figures: Mapping[str, float] | None = None
    ) -> Any:
        """End the search. `compiled` is the start unless `result.improved`."""
        if result.improved:
            result = replace(result, diff=result.diff or program_diff(rollouts.program, compiled))
        elif self.stopped:
            reason = f"Nothing was kept: a cap ended the search before anything was confirmed. {self.stopped}"
            result = replace(result, reason=f"{reason} Raise it, and run again.")
            logging.getLogger("rapoa").warning("%s The start is returned.", result.reason)
        self.result = result
        self.played, compiled._compiled = rollouts.played, True
        self.tokens = rollouts.tokens_at(self._key, self.played) - self._tokens_before
        accepted = sum(candidate.verdict == "accepted" for candidate in self.lineage)
        counts = {"episodes": self.played, "tokens": self.tokens, "candidates": len(self.lineage), "accepted": accepted}
        # A copy, since listeners may read it after the user has changed it.
        emit(
            Finished(prompts_of(compiled), {**(figures or {}), **counts}, self.usage, compiled.deepcopy(), self.result)
        )
        return compiled


def run_key(
    rollouts: Rollouts, about: dict[str, Any], first: dspy.Example, *more: Any, free: Iterable[str] = ADJUSTABLE
) -> str:
    """The same for a search and its resumption, which may differ in the `free` settings."""
    return digest(rollouts.key, about | dict.fromkeys(free), prompts_of(rollouts.program), first.toDict(), *more)
