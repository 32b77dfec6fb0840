"""A mean over runs that were all scored on the same seeds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Estimate(NamedTuple):
    """A mean, with its 95% interval."""

    mean: float
    low: float | None  # the ends of its 95% interval; None with a single seed
    high: float | None


def over_runs(scores: Sequence[Sequence[float]], *, signed: bool = False) -> Estimate:
    """`scores[run][seed]`. The interval allows for both the luck of the runs and the choice of seeds.

    Runs and seeds are crossed random effects, with Satterthwaite's degrees of freedom. One run gives
    Student's interval. `signed` scores are differences, which could have had the other sign.
    """
    import numpy as np
    from scipy import special

    table: Any = np.array(scores, dtype=float)
    (runs, seeds), mean = table.shape, math.fsum(table.flat) / table.size
    if seeds < 2:
        return Estimate(mean, None, None)
    parts = [(table.mean(0).var(ddof=1) / seeds, seeds - 1)]
    if runs > 1:
        residuals = table - table.mean(0) - table.mean(1, keepdims=True) + mean
        noise = (residuals**2).sum() / ((runs - 1) * (seeds - 1)) / table.size  # both other terms include it
        parts.append((max(table.mean(1).var(ddof=1) / runs - noise, 0), runs - 1))
    if (variance := sum(part for part, _ in parts)) < 1e-24:
        return _unanimous(mean, seeds, signed)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    margin = float(special.stdtrit(freedom, 0.975)) * math.sqrt(variance)
    if np.isin(table, (-1, 0, 1)).all():  # passes and failures, or their differences, whose mean has bounds
        return Estimate(mean, max(mean - margin, -1.0 if signed or table.min() < 0 else 0.0), min(mean + margin, 1.0))
    return Estimate(mean, mean - margin, mean + margin)


def _unanimous(value: float, count: int, signed: bool) -> Estimate:
    """Clopper and Pearson's share of further seeds could still differ, by as much as the scale suggests."""
    share, size = 1 - 0.025 ** (1 / count), abs(value) or 1
    lowest, highest = -size if signed or value < 0 else 0, max(size, 1)
    return Estimate(value, value - share * (value - lowest), value + share * (highest - value))
