"""Bayesian linear regression on yes-or-no features, of which all matter a little and a few matter much."""

import itertools
import math

import numpy as np

# Prior variances, as shares of the targets' variance. The data choose among them by their marginal likelihood.
EACH = (0.002, 0.04, 0.6)  # of any feature's weight
NOISE = (0.03, 0.2, 0.8)
STRONG = 2.0  # of a feature, or a pair of them, that has earned it
MOST_STRONG, PAIRED = 12, 20  # pairs are made of the features that split the rows most evenly


class Regression:
    """A row's target is the mean of `counts` observations. `weights` applies the same fit to other targets."""

    def __init__(self, table: np.ndarray, targets: np.ndarray, counts: np.ndarray, variance: float) -> None:
        even = np.argsort(np.abs(table.mean(0) - 0.5), kind="stable")[:PAIRED]
        self._pairs = np.array(list(itertools.combinations(even, 2)), int).reshape(-1, 2)
        self._plain, self._variance = 1 + table.shape[1], variance
        rows, targets = self.widened(table), targets / math.sqrt(variance)
        fits = (self._fit(rows, targets, each, noise / counts) for each, noise in itertools.product(EACH, NOISE))
        _, self._priors, self._inverse = max(fits, key=lambda fit: fit[0])
        self._scaled, self._unseen = rows * self._priors, ~table.any(0)

    def widened(self, table: np.ndarray) -> np.ndarray:
        pairs = table[:, self._pairs[:, 0]] & table[:, self._pairs[:, 1]]
        return np.hstack([np.ones((len(table), 1)), table, pairs])

    def weights(self, targets: np.ndarray) -> np.ndarray:
        """For widened rows."""
        return self._inverse @ targets @ self._scaled

    def doubt(self, rows: np.ndarray, wary: bool = False) -> np.ndarray:
        """The prediction's standard deviation for widened rows. If `wary`, a feature never seen may be strong."""
        shared = rows @ self._scaled.T
        left = rows @ self._priors - ((shared @ self._inverse) * shared).sum(1)
        left += wary * STRONG * (rows[:, 1 : self._plain] @ self._unseen > 0)
        return np.sqrt(np.maximum(left, 1e-9) * self._variance)

    def _fit(
        self, rows: np.ndarray, targets: np.ndarray, each: float, noise: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Makes features strong one by one, while that raises the likelihood by more than luck would."""
        priors = np.zeros(rows.shape[1])
        priors[0], priors[1 : self._plain] = 1, each
        plain = rows[:, : self._plain]
        covariance = plain * priors[: self._plain] @ plain.T + np.diag(noise)
        inverse = np.linalg.inv(covariance)
        likelihood = -(targets @ inverse @ targets + np.linalg.slogdet(covariance)[1]) / 2
        prices = np.log(np.where(np.arange(len(priors)) < self._plain, self._plain, 4 * len(priors)))
        solved = inverse @ rows
        for _ in range(MOST_STRONG):
            size, pull = 1 + STRONG * np.einsum("ij,ij->j", rows, solved), targets @ solved
            gains = (STRONG * pull**2 / size - np.log(size)) / 2 - prices
            if gains[best := gains.argmax()] <= 0:
                break
            step = solved[:, best] * math.sqrt(STRONG / size[best])
            inverse -= np.outer(step, step)
            solved -= np.outer(step, step @ rows)
            priors[best] += STRONG
            likelihood += gains[best]
        return likelihood, priors, inverse
