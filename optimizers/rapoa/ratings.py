"""What the episodes so far say about each edit and each seed.

An item-response model: the score of an episode, scaled to the range seen, is the logistic function of a base level,
plus the ease of its seed, plus the effects of the edits that it was played with. Every episode therefore informs about
every open edit, whether it had that edit or not, and no single lucky score stands for the incumbent.
"""

import math
from collections import deque
from collections.abc import Iterable, Set
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import expit
from threadpoolctl import ThreadpoolController

MEMORY = 1000  # episodes that are fitted, so that a fit costs the same however long the run

# Priors, in log-odds. Seeds differ more than edits do.
PRIORS = {"base": (0.0, 9.0), "seed": (0.0, 4.0), "edit": (-0.1, 0.8)}
# To judge one edit, a sharper prior: half of all edits do nothing, and of the rest more hurt than help.
EFFECTS = np.linspace(-4, 4, 81)
GOOD = EFFECTS > 0
_SIZES = np.exp(-0.5 * (EFFECTS / 1.25) ** 2)
EFFECT_PRIOR = np.where(EFFECTS == 0, 0.5, np.where(GOOD, 0.2, 0.3) * _SIZES / _SIZES[GOOD].sum())

_BLAS = ThreadpoolController()

Term = tuple[str, int]
BASE: Term = ("base", 0)


class Rating(NamedTuple):
    helps: float  # the probability that it does
    gain: float  # in mean score, if it helps
    expected: float  # the change in mean score, all things considered


class Ratings:
    def __init__(self) -> None:
        self._episodes: deque[tuple[list[Term], float]] = deque(maxlen=MEMORY)
        self._fitted: dict[Term, tuple[float, float]] = {}  # mean and variance
        self._weights: dict[int, np.ndarray] = {}
        self._priors: dict[Term, list[float]] = {}
        self._eases = np.zeros(1)
        self._low, self._range, self._noise = 0.0, 0.0, 1.0

    def record(self, seed: int, edits: Iterable[int], score: float) -> None:
        self._episodes.append(([BASE, ("seed", seed), *(("edit", edit) for edit in sorted(edits))], score))

    def fit(self) -> None:
        # The matrices are small. BLAS's threads would only spin, and take cores from the model.
        with _BLAS.limit(limits=1):
            self._fit()

    def _fit(self) -> None:
        """Newton's method from the last fit, Laplace's approximation, then a round of expectation propagation."""
        terms: dict[Term, int] = {}
        columns = [terms.setdefault(term, len(terms)) for present, _ in self._episodes for term in present]
        design = np.zeros((len(self._episodes), len(terms)))
        design[np.repeat(range(len(design)), [len(present) for present, _ in self._episodes]), columns] = 1
        scores = np.array([score for _, score in self._episodes])
        self._low, self._range = scores.min(), np.ptp(scores)
        scaled = 0.01 + 0.98 * (scores - self._low) / (self._range or 1)
        mean = np.array([self._posterior(term)[0] for term in terms])
        pull, precision = np.array([self._priors.get(term) or _natural(*PRIORS[term[0]]) for term in terms]).T

        factor: Any = None
        for attempt in range(100):
            predicted = expit(design @ mean)
            spread = np.maximum(predicted * (1 - predicted), 1e-3)
            rooted = design * np.sqrt(spread / self._noise)[:, None]
            factor = linalg.cho_factor(rooted.T @ rooted + np.diag(precision), check_finite=False)
            step = linalg.cho_solve(factor, design.T @ (scaled - predicted) / self._noise + pull - precision * mean)
            mean += step / max(1, np.abs(step).max() / 2) * (1 if attempt < 10 else 0.5)
            if np.abs(step).max() < 0.5:
                break
        variance = linalg.cho_solve(factor, np.eye(len(terms)), check_finite=False).diagonal()
        self._fitted = dict(zip(terms, zip(mean.tolist(), variance.tolist(), strict=True), strict=True))
        self._eases = mean[[kind == "seed" for kind, _ in terms]]

        # What the data alone say of each edit is weighed by the true prior, which is not normal.
        at = [column for (kind, _), column in terms.items() if kind == "edit"]
        data_pull, data_precision = (mean / variance - pull)[at], (1 / variance - precision)[at]
        logs = np.outer(data_pull, EFFECTS) - 0.5 * np.outer(data_precision, EFFECTS**2)
        weights = EFFECT_PRIOR * np.exp(logs - logs.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        edits = [term for term in terms if term[0] == "edit"]
        self._weights = {edit: row for (_, edit), row in zip(edits, weights, strict=True)}
        # For the next fit, each edit gets the normal prior that would have had the same outcome.
        first = weights @ EFFECTS
        tight = np.clip(1 / (weights @ EFFECTS**2 - first**2 + 1e-3) - data_precision, 0.5, 20)
        matched = np.stack([first * (tight + data_precision) - data_pull, tight], 1)
        damped = (matched + np.stack([pull[at], precision[at]], 1)) / 2
        self._priors = dict(zip(edits, damped.tolist(), strict=True))

        # Scores that vary less than coin flips do are worth more. Five imagined flips keep an early estimate cautious.
        if self._range:
            predicted = expit(design @ mean)
            misfit = ((scaled - predicted) ** 2 / np.maximum(predicted * (1 - predicted), 1e-3)).sum()
            self._noise = min(1.0, (misfit + 5) / (len(scores) - (1 - precision * variance).sum() + 5))

    def helps(self, edit: int) -> float:
        return float(self._effect(edit)[GOOD].sum())

    def rate(self, edit: int, others: Set[int]) -> Rating:
        """An edit's worth on top of some others."""
        weights, levels = self._effect(edit), self.skill(others - {edit}) + self._eases
        gains = weights * self._range * (expit(levels[:, None] + EFFECTS).mean(0) - expit(levels).mean())
        helps = self.helps(edit)
        return Rating(helps, float(gains[GOOD].sum() / (helps or 1)), float(gains.sum()))

    def score(self, edits: Set[int]) -> float:
        """The estimated mean score of the program with these edits."""
        return float(self._low + self._range * expit(self.skill(edits) + self._eases).mean())

    def skill(self, edits: Iterable[int]) -> float:
        return self._posterior(BASE)[0] + sum(self._posterior(("edit", edit))[0] for edit in sorted(edits))

    def information(self, seed: int, skill: float) -> float:
        """How much an episode on this seed would tell: most if it could go either way, and the seed is well known."""
        ease, variance = self._posterior(("seed", seed))
        chance = (1 + math.tanh((skill + ease) / math.sqrt(1 + math.pi / 8 * variance) / 2)) / 2
        return chance * (1 - chance) / (1 + variance / 4)

    def _effect(self, edit: int) -> np.ndarray:
        """The probability of each of `EFFECTS`."""
        return self._weights.get(edit, EFFECT_PRIOR)

    def _posterior(self, term: Term) -> tuple[float, float]:
        return self._fitted.get(term) or PRIORS[term[0]]


def _natural(mean: float, variance: float) -> list[float]:
    return [mean / variance, 1 / variance]
