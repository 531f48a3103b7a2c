"""Tests of forecasts: whether two are as good as each other, and whether a quantile holds."""

from functools import lru_cache

import numpy as np
from scipy.special import stdtr, xlogy

_SIMULATIONS = 9999
_VALUES_AT_ONCE = 2**22


def diebold_mariano(differences: np.ndarray, horizon: int) -> tuple[float, float]:
    """Return the statistic and the two-sided p-value for a mean of 0, of scores in order of time.

    The variance takes the autocovariances that overlapping forecasts must have, and has Harvey,
    Leybourne and Newbold's correction. If that is not positive, Bartlett's weights make it so.
    """
    n, centred = len(differences), differences - differences.mean()
    if n <= 2 * horizon or not centred.any():
        return np.nan, np.nan
    lags = np.arange(1, horizon)
    covariances = np.array([centred[lag:] @ centred[:-lag] for lag in lags])
    variance = centred @ centred + 2 * covariances.sum()
    if variance <= 0:
        variance = centred @ centred + 2 * covariances @ (1 - lags / horizon)
    correction = (n + 1 - 2 * horizon + horizon * (horizon - 1) / n) / n
    statistic = differences.sum() * np.sqrt(correction / variance)
    return statistic, 2 * stdtr(n - 1, -abs(statistic))


def coverage_tests(hits: np.ndarray, follows: np.ndarray, level: float) -> tuple[float, float]:
    """Return the p-values of Kupiec's test and of Christoffersen's, of conditional coverage.

    ``follows`` marks the ``hits`` that come right after the one before. With the few hits of a 1%
    quantile the chi-square distribution is far off, so the statistics' own are simulated.
    """
    seen = _ratios(hits[None], follows, level)
    simulated = _simulated_ratios(follows.tobytes(), level)
    kupiec, christoffersen = (1 + (simulated >= seen - 1e-9).sum(axis=1)) / (1 + _SIMULATIONS)
    return kupiec, christoffersen


@lru_cache(maxsize=8)
def _simulated_ratios(marks: bytes, level: float) -> np.ndarray:
    follows, rng = np.frombuffer(marks, bool), np.random.default_rng(0)
    size = max(_VALUES_AT_ONCE // len(follows), 1)
    counts = np.diff([*range(0, _SIMULATIONS, size), _SIMULATIONS])
    batches = (rng.random((count, len(follows)), np.float32) < level for count in counts)
    return np.hstack([_ratios(hits, follows, level) for hits in batches])


def _ratios(hits: np.ndarray, follows: np.ndarray, level: float) -> np.ndarray:
    """Return the log likelihood ratios (2, series) of the two tests."""
    n, total = hits.shape[1], np.count_nonzero(hits, axis=1)
    rate = _most_likely(total, n) - xlogy(total, level) - xlogy(n - total, 1 - level)
    before, after = hits[:, :-1] & follows[1:], hits[:, 1:] & follows[1:]
    leading, following, both = (
        np.count_nonzero(x, axis=1) for x in (before, after, before & after)
    )
    pairs = int(follows[1:].sum())
    apart = _most_likely(both, leading) + _most_likely(following - both, pairs - leading)
    return np.array([rate, rate + apart - _most_likely(following, pairs)])


def _most_likely(hits: np.ndarray, n: np.ndarray | int) -> np.ndarray:
    return xlogy(hits, hits) + xlogy(n - hits, n - hits) - xlogy(n, n)
