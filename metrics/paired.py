"""Comparisons of two programs on the same seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .intervals import over_runs

MIN_NONZERO = 4  # with fewer differences, the signed-rank test has nothing to say


@dataclass(frozen=True)
class Paired:
    """Per-seed differences, second minus first. What the sample is too small for is None."""

    n: int
    mean: float
    low: float | None  # the ends of the mean's 95% Student interval
    high: float | None
    wins: int
    losses: int
    p_value: float | None  # one-sided Wilcoxon signed-rank test that the second is better

    @property
    def shows_gain(self) -> bool:
        return self.low is not None and self.low > 0


def paired(first: Sequence[float], second: Sequence[float]) -> Paired:
    """Compare two programs' scores on the same examples, in the same order."""
    # Rounding keeps differences that are equal on paper equal in the ranks.
    differences = [round(b - a, 12) for a, b in zip(first, second, strict=True)]
    nonzero = [d for d in differences if d]
    wins = sum(d > 0 for d in nonzero)
    return Paired(
        len(differences), *over_runs([differences], signed=True), wins, len(nonzero) - wins, _signed_rank(nonzero)
    )


def _signed_rank(differences: list[float]) -> float | None:
    """Exact, ties included. SciPy's test takes 0.2 s for a dozen tied differences, and approximates above."""
    if len(differences) < MIN_NONZERO:
        return None
    import numpy as np

    sizes = np.abs(differences)
    ordered = np.sort(sizes)
    ranks: Any = np.searchsorted(ordered, sizes, "left") + np.searchsorted(ordered, sizes, "right") + 1  # doubled
    positive = int(ranks[np.array(differences) > 0].sum())
    if len(ranks) > 200:
        return math.erfc((positive - ranks.sum() / 2) / math.sqrt((ranks.astype(float) ** 2).sum() / 2)) / 2
    chances = np.zeros(ranks.sum() + 1)
    chances[0] = 1
    for rank in ranks:
        chances = (chances + np.roll(chances, rank)) / 2
    return float(chances[positive:].sum())
