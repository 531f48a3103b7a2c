"""Varied guesses of the regime that each step is in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from pymc_nhms.search.clusters import clustered, far_apart

# From so many regimes on, cutting one score at random quantiles rarely comes close.
MANY_REGIMES = 4
_FEW_ROWS, _TRACE = 4, 1e-14


class Guesses:
    """Guesses, as positive weights (K, T). Nothing here depends on the data's units.

    ``levels`` and ``residuals`` (n, T) are the responses, :func:`standardised`, before and after a
    fit with one regime. ``terms`` are covariates (T,), and ``starts`` the chains' first steps.
    """

    def __init__(
        self,
        allowed: np.ndarray,
        levels: np.ndarray,
        residuals: np.ndarray,
        terms: Sequence[np.ndarray],
        starts: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.regimes, self.steps, self.starts, self.rng = len(allowed), levels.shape[1], starts, rng
        self.levels, self.residuals, self.terms = levels, residuals, terms
        self._scores = [self._level, self._size, self._residual, self._time]
        self._scores += [self._term, self._slope] if self.terms else []
        self._is_left_to_right = not np.tril(allowed, -1).any()
        self._has_change_points = self._is_left_to_right and len(starts) == 1
        if self._has_change_points:
            self._scores = [self._progress]

    def fresh(self, number: int) -> np.ndarray:
        """Return a guess from the data alone. Numbers take the ways of guessing in turn."""
        if self._has_change_points:
            return self.from_labels(self._cut(self._progress(), self.regimes))
        if self.regimes >= MANY_REGIMES:
            number, turn = divmod(number, 2)
            if not turn:
                return self.from_labels(self._by_clusters(), shuffled=True)
        lap, way = divmod(number, len(self._scores) + 1)
        labels = self._cut(self._scores[way - 1](), self.regimes) if way else self._by_nearest()
        return self.from_labels(labels, shuffled=lap > 0)

    def halves(self, rows: np.ndarray) -> np.ndarray:
        """Part some ``rows`` in two, in one of the ways of guessing."""
        return self._cut(self._one_of(self._scores)()[rows], 2)

    def from_labels(self, labels: np.ndarray, shuffled: bool = False) -> np.ndarray:
        """Return a guess from a regime for each step.

        Labels are ``shuffled`` because constraints can give each regime's number a meaning. Those
        of a left-to-right chain are put in order of time instead.
        """
        if self._is_left_to_right:
            rows = np.bincount(labels, minlength=self.regimes)
            when = np.bincount(labels, self._progress(), self.regimes) / np.maximum(rows, 1)
            labels = when.argsort().argsort()[labels]
        elif shuffled:
            labels = self.rng.permutation(self.regimes)[labels]
        return self.doubted(labels == np.arange(self.regimes)[:, None])

    def doubted(self, weights: np.ndarray) -> np.ndarray:
        """Give each regime some weight on every row, which keeps its first estimates wide.

        Many regimes lie so far apart that any such weight would swamp a regime's own rows.
        """
        doubt = self._one_of([1e-3, 0.02, 0.1]) / self.regimes
        if self.regimes < MANY_REGIMES:
            return weights + doubt
        return weights + np.where(weights.sum(axis=1, keepdims=True) < _FEW_ROWS, doubt, _TRACE)

    def matrix(self, weights: np.ndarray) -> np.ndarray:
        """Return a transition matrix that suits a guess, or a stickier one."""
        moves = weights[:, :-1] @ weights[:, 1:].T + min(1, 3 / self.regimes)
        stickiness = self._one_of([0.0, 0.5, 0.8])
        if self.regimes >= MANY_REGIMES:
            # A move that only one doubtful row makes would hold that row in place.
            is_forgotten = self.rng.random(self.regimes) < self._one_of([0.3, 1.0])
            leaving = (moves.sum(axis=1) - moves.diagonal()) / (self.regimes - 1)
            is_even = is_forgotten[:, None] & ~np.eye(self.regimes, dtype=bool)
            moves = np.where(is_even, leaving[:, None], moves)
        matrix = (1 - stickiness) * moves / moves.sum(axis=1, keepdims=True)
        return matrix + stickiness * np.eye(self.regimes)

    def _one_of(self, options: Sequence | np.ndarray) -> Any:
        return options[int(self.rng.integers(len(options)))]

    def _mix(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean over responses, or one of them."""
        is_mean = len(rows) > 1 and self.rng.random() < 0.6
        return rows.mean(axis=0) if is_mean else self._one_of(rows)

    def smoothed(self, score: np.ndarray) -> np.ndarray:
        """Return a running mean of ``score``, over a random number of steps."""
        window = min(self._one_of([1, 1, 3, 5, 11, 31]), len(score) // 8 + 1)
        return uniform_filter1d(score, window) if window > 1 else score

    def _cut(self, score: np.ndarray, groups: int) -> np.ndarray:
        """Split the steps at random quantiles of ``score``."""
        shares = self.rng.dirichlet([self._one_of([0.7, 3.0, 20.0])] * groups)
        edges = (0.94 * shares + 0.06 / groups).cumsum()[:-1] * len(score)
        labels = np.empty(len(score), int)
        labels[np.argsort(score, kind="stable")] = np.searchsorted(edges, np.arange(len(score)))
        return labels

    def _level(self) -> np.ndarray:
        return self.smoothed(self._mix(self.levels))

    def _residual(self) -> np.ndarray:
        return self.smoothed(self._mix(self.residuals))

    def _size(self) -> np.ndarray:
        return self.smoothed(self._mix(np.abs(self.residuals)))

    def _term(self) -> np.ndarray:
        return self._one_of(self.terms)

    def _slope(self) -> np.ndarray:
        term = self._term()
        return self.smoothed(self._mix(self.residuals) * (term - term.mean()))

    def _progress(self) -> np.ndarray:
        lengths = np.diff(self.starts, append=self.steps)
        taken = np.arange(self.steps) - np.repeat(self.starts, lengths)
        return taken / np.repeat(lengths, lengths)

    def _time(self) -> np.ndarray:
        if self.rng.random() < 0.5:
            return self._progress()
        return uniform_filter1d(self.rng.random(self.steps), self.steps // 20 + 2)

    def _by_nearest(self) -> np.ndarray:
        points = self.residuals if self.rng.random() < 0.5 else self.levels
        return far_apart(points, self.regimes, self.rng)

    def _by_clusters(self) -> np.ndarray:
        """Cluster the steps, mostly after taking running medians, since regimes tend to last."""
        points = self.residuals if self.rng.random() < 0.25 else self.levels
        if (window := self._one_of([1, 3, 5, 5, 9])) > 1:
            points = np.array([median_filter(values, window) for values in points])
        return clustered(points, self.regimes, self.rng)


def standardised(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return values with mean 0 and standard deviation 1, and 0 where they are not ``seen``."""
    scores = np.where(seen, values - values[seen].mean(), 0.0) / (values[seen].std() or 1.0)
    # Rounded, so that rounding error in other units does not break ties differently.
    return scores.round(7)
