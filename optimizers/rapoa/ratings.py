"""What the episodes so far say about each edit and each seed.

An item-response model: the score of an episode, scaled to the range seen, is the logistic function of a base level,
plus the ease of its seed, plus the effects of the edits that it was played with. Every episode therefore informs about
every open edit, whether it had that edit or not, and no single lucky score stands for the incumbent.
"""

import functools
import itertools
import math
from collections import deque
from collections.abc import Iterable, Set
from typing import Any, NamedTuple

import numpy as np

from ..core.rollout import Rollout
from .blas import one_thread

MEMORY = 1000  # episodes that are fitted, so that a fit costs the same however long the run

# Priors, in log-odds. Seeds differ more than edits do.
PRIORS = {"base": (0.0, 9.0), "seed": (0.0, 4.0), "edit": (-0.1, 0.8)}
# To judge one edit, a sharper prior: most edits do nothing, and of the rest more hurt than help.
BELIEF, HARMFUL = 0.2, 0.375  # the usual probability that an edit helps; the share of the others that hurt
EFFECTS = np.linspace(-6, 6, 121)
GOOD = EFFECTS > 1e-9
_SIZES = np.exp(-0.5 * (EFFECTS / 1.25) ** 2) + 0.02 * np.exp(-0.5 * (EFFECTS / 4) ** 2)

type Term = tuple[str, int]
BASE: Term = ("base", 0)


class Rating(NamedTuple):
    helps: float  # the probability that it does
    gain: float  # in mean score, if it helps
    expected: float  # the change in mean score, all things considered


class Ratings:
    def __init__(self) -> None:
        self._episodes: deque[tuple[int, Set[int], Rollout]] = deque(maxlen=MEMORY)
        self._fitted: dict[Term, tuple[float, float]] = {}  # mean and variance
        self._beliefs: dict[int, float] = {}
        self._weights: dict[int, np.ndarray] = {}
        self._priors: dict[Term, list[float]] = {}
        self._eases = np.zeros(1)
        self._low, self._range, self._noise = 0.0, 0.0, 1.0

    @property
    def flat(self) -> bool:
        """Whether all episodes have scored alike."""
        return not self._range

    def expect(self, edit: int, belief: float) -> None:
        """Give the probability that an edit helps, before any episode."""
        self._beliefs[edit] = belief = min(0.98, max(0.02, belief))
        if belief > BELIEF:
            self._priors["edit", edit] = _natural(1.3 * (belief - BELIEF) - 0.1, 1.2)

    def record(self, seed: int, edits: Set[int], rollout: Rollout) -> None:
        self._episodes.append((seed, edits, rollout))

    def fit(self) -> None:
        with one_thread():
            self._fit()

    def _fit(self) -> None:
        """Newton's method from the last fit, Laplace's approximation, then a round of expectation propagation.

        An episode has one seed, so the seeds' block of the Hessian is diagonal, and only the edits' is factored.
        """
        from scipy import linalg, sparse

        played, chosen, rollouts = zip(*self._episodes, strict=True)
        seeds, seed_of = np.unique(played, return_inverse=True)
        numbers, columns = np.unique(np.fromiter(itertools.chain(*chosen), int), return_inverse=True)
        terms: list[Term] = [BASE, *(("edit", n) for n in numbers.tolist()), *(("seed", n) for n in seeds.tolist())]
        count, split = len(played), 1 + len(numbers)
        rows = np.concatenate([range(count), np.repeat(range(count), list(map(len, chosen)))])
        design = sparse.csr_array((np.ones(len(rows)), (rows, np.pad(1 + columns, (count, 0)))), (count, split))
        by_seed = sparse.csr_array((np.ones(count), (seed_of, range(count))))
        scores = np.array([rollout.score for rollout in rollouts])
        self._low, self._range = scores.min(), np.ptp(scores)
        if self.flat:
            return
        scaled = 0.01 + 0.98 * (scores - self._low) / self._range
        mean = np.array([self._posterior(term)[0] for term in terms])
        pull, precision = np.array([self._priors.get(term) or _natural(*PRIORS[term[0]]) for term in terms]).T

        for attempt in itertools.count():
            predicted = expit(design @ mean[:split] + mean[split:][seed_of])
            spread, misses = (
                np.maximum(predicted * (1 - predicted), 1e-3) / self._noise,
                (scaled - predicted) / self._noise,
            )
            weighted: Any = sparse.diags_array(spread) @ design
            own = by_seed @ spread + precision[split:]
            crossed = (by_seed @ weighted).toarray() / own[:, None]
            reduced = (design.T @ weighted).toarray() - crossed.T @ (crossed * own[:, None])
            reduced[np.diag_indices(split)] += precision[:split]
            factor = linalg.cholesky(reduced, lower=True, check_finite=False)
            slope = np.concatenate([design.T @ misses, by_seed @ misses]) + pull - precision * mean
            step = linalg.cho_solve((factor, True), slope[:split] - crossed.T @ slope[split:], check_finite=False)
            step = np.concatenate([step, slope[split:] / own - crossed @ step])
            mean += step / max(1, np.abs(step).max() / 2) * (1 if attempt < 10 else 0.5)
            if np.abs(step).max() < 0.5 or attempt == 100:
                root = linalg.get_lapack_funcs(("trtri",), (factor,))[0](factor, lower=True)[0]  # of the covariance
                variance = np.concatenate([(root**2).sum(0), 1 / own + ((root @ crossed.T) ** 2).sum(0)])
                self._fitted = dict(zip(terms, zip(mean.tolist(), variance.tolist(), strict=True), strict=True))
                self._eases = mean[split:]
                self._weigh(terms[1:split], *(each[1:split] for each in (mean, variance, pull, precision)))
                # Scores that vary less than coin flips do are worth more. Five imagined flips keep an early estimate
                # cautious.
                predicted = expit(design @ mean[:split] + mean[split:][seed_of])
                misfit = ((scaled - predicted) ** 2 / np.maximum(predicted * (1 - predicted), 1e-3)).sum()
                self._noise = min(1.0, (misfit + 5) / (count - (1 - precision * variance).sum() + 5))
                return

    def _weigh(self, edits: list[Term], mean: Any, variance: Any, pull: Any, precision: Any) -> None:
        # What the data alone say of each edit is weighed by the true prior, which is not normal.
        data_pull, data_precision = mean / variance - pull, 1 / variance - precision
        logs = np.outer(data_pull, EFFECTS) - 0.5 * np.outer(data_precision, EFFECTS**2)
        priors = np.reshape([_prior(self._beliefs.get(edit, BELIEF)) for _, edit in edits], logs.shape)
        weights = priors * np.exp(logs - logs.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        self._weights = {edit: row for (_, edit), row in zip(edits, weights, strict=True)}
        # For the next fit, each edit gets the normal prior that would have had the same outcome.
        first = weights @ EFFECTS
        tight = np.clip(1 / (weights @ EFFECTS**2 - first**2 + 1e-3) - data_precision, 0.5, 20)
        matched = np.stack([first * (tight + data_precision) - data_pull, tight], 1)
        damped = (matched + np.stack([pull, precision], 1)) / 2
        self._priors |= zip(edits, damped.tolist(), strict=True)

    def helps(self, edit: int) -> float:
        return float(self._effect(edit)[GOOD].sum())

    def factor(self, edit: int) -> float:
        """How many times the episodes have raised the odds that it helps."""
        helps, belief = self.helps(edit), self._beliefs.get(edit, BELIEF)
        return helps / max(1 - helps, 1e-12) * (1 - belief) / belief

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
        return self._weights.get(edit, _prior(self._beliefs.get(edit, BELIEF)))

    def _posterior(self, term: Term) -> tuple[float, float]:
        return self._fitted.get(term) or PRIORS[term[0]]


@functools.lru_cache(256)
def _prior(belief: float) -> np.ndarray:
    shares = np.where(GOOD, belief, (1 - belief) * HARMFUL) * _SIZES / _SIZES[GOOD].sum()
    return np.where(np.abs(EFFECTS) < 1e-9, (1 - belief) * (1 - HARMFUL), shares)


def expit(odds: Any) -> Any:
    return (1 + np.tanh(odds / 2)) / 2


def _natural(mean: float, variance: float) -> list[float]:
    return [mean / variance, 1 / variance]
