"""Chooses among whole alternatives, of which only one can be used, on paired examples."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import dspy

from ...metrics import paired
from ...programs.runtime.digest import digest
from .rollout import Rollout
from .rollouts import Episode

type Values[T] = Callable[
    [Sequence[T], range], list[list[float]]
]  # plays alternatives on some examples, by their places
FIRST_SHARE = 8  # a race begins on this fraction of the examples
SURE = 0.05  # the p-value at which a lead ends a race early
FEWEST, FEWEST_WINS = 4, 2  # examples that a winner must have played, and must have won


class Paired[T]:
    """Alternatives' rollouts on one list of examples. None plays an example twice."""

    def __init__(self, examples: Sequence[dspy.Example], start: Callable[[T, dspy.Example], Episode]) -> None:
        self.examples, self.places, self._start = examples, range(len(examples)), start
        self._jobs: defaultdict[str, list[Episode]] = defaultdict(list)

    def unplayed(self, alternative: T) -> int:
        return len(self.examples) - len(self._jobs[digest(alternative)])

    def play(self, alternatives: Sequence[T], places: range) -> list[list[Rollout]]:
        rows = [self._jobs[digest(each)] for each in alternatives]
        for alternative, jobs in zip(alternatives, rows, strict=True):
            jobs += [self._start(alternative, example) for example in self.examples[len(jobs) : places.stop]]
        return [[jobs[at].future.result() for at in places] for jobs in rows]


class Choice(NamedTuple):
    winner: int | None  # its place among the alternatives; None if the incumbent stays
    values: list[list[float]]  # of each alternative, on the first examples, as far as it played


def select[T](
    incumbent: Sequence[float],
    alternatives: Sequence[T],
    play: Values[T],
    *,
    raced: bool = True,
    early: bool = True,
    budget: float = math.inf,
) -> Choice:
    """The best alternative, if its mean value beats the incumbent's on the same examples, and not by one alone.

    A race drops the worse half after each round, and doubles the examples. The last one left goes on until it has
    played them all or is clearly worse, or with `early`, clearly better. `budget` is the most episodes.
    """
    values: list[list[float]] = [[] for _ in alternatives]
    alive, total, done = list(range(len(alternatives))), len(incumbent), 0
    while alive and done < total:
        step = max(2, math.ceil(total / FIRST_SHARE))
        wanted = min(total, done + (max(step, done) if len(alive) > 1 else step)) if raced else total
        reach = int(min(wanted, done + budget / len(alive)))
        if reach <= done:
            break
        for index, more in zip(alive, play([alternatives[index] for index in alive], range(done, reach)), strict=True):
            values[index] += more
        budget, done = budget - len(alive) * (reach - done), reach
        alive = sorted(alive, key=lambda index: -fmean(values[index]))[: max(1, len(alive) // 2)]
        if raced and len(alive) == 1:
            # Only differences of half a success or more count here, so that a saving in tokens cannot end a race.
            theirs, mine = ([round(value) for value in each[:done]] for each in (incumbent, values[alive[0]]))
            if (paired(mine, theirs).p_value or 1) < SURE or (early and (paired(theirs, mine).p_value or 1) < SURE):
                break
    gains = [mine - theirs for mine, theirs in zip(values[alive[0]], incumbent, strict=False)] if alive else []
    better = done >= FEWEST and fmean(gains) > 1e-12 and sum(gain > 1e-12 for gain in gains) >= FEWEST_WINS
    return Choice(alive[0] if better else None, values)
