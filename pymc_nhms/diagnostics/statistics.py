"""The statistics by which weather generators are judged, on many series at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_nhms.diagnostics.angles import signed

_PROBABILITIES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
_MOST_LAGS = 20
_MOST_LENGTHS = 30


@dataclass(frozen=True, eq=False)
class Observed:
    """One response's values ``y`` (T,), from which each statistic takes its grid.

    ``run`` (T,) counts the steps since the last break in time, and ``threshold`` splits spells.
    Angles come as turns from their mean direction.
    """

    y: np.ndarray
    run: np.ndarray
    threshold: float
    is_angle: bool = False


type Statistic = Callable[[np.ndarray, Observed], tuple[Sequence, np.ndarray]]
"""From series (n, T), NaN where the observed one is, to labels (m,) and values (n, m)."""


def quantiles(y: np.ndarray, observed: Observed) -> tuple[Sequence, np.ndarray]:
    """Return the quantiles, by probability."""
    return _PROBABILITIES, np.quantile(y[:, ~np.isnan(observed.y)], _PROBABILITIES, axis=1).T


def autocorrelation(y: np.ndarray, observed: Observed) -> tuple[Sequence, np.ndarray]:
    """Return the autocorrelation by lag, from the pairs that span no break.

    That of angles is their unit vectors'.
    """
    seen = ~np.isnan(observed.y)
    y = np.exp(1j * y) if observed.is_angle else y
    scores = y - y[:, seen].mean(axis=1, keepdims=True)
    scores = np.where(seen, scores, 0.0) / y[:, seen].std(axis=1, keepdims=True)
    lags = range(1, min(_MOST_LAGS, (observed.run.max() + 1) // 2) + 1)
    values, earlier = np.empty((len(y), len(lags))), scores.conj()
    for lag in lags:
        is_pair = (observed.run[lag:] >= lag) & seen[lag:] & seen[:-lag]
        products = np.einsum("nt,nt,t->n", scores[:, lag:], earlier[:, :-lag], 1.0 * is_pair)
        values[:, lag - 1] = products.real / is_pair.sum()
    return lags, values


def _spell_lengths(inside: np.ndarray, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the series and the length of each spell. A break or a missing value ends a spell."""
    goes_on = inside & np.roll(inside, 1, axis=1) & (run > 0)
    first = np.flatnonzero(inside & ~goes_on)
    last = np.flatnonzero(inside & ~np.roll(goes_on, -1, axis=1))
    return first // inside.shape[1], last - first + 1


def spells(side: np.ufunc, y: np.ndarray, observed: Observed) -> tuple[Sequence, np.ndarray]:
    """Return the share of the spells on one ``side`` of the threshold that last each length."""
    _, real = _spell_lengths(side(observed.y[None], observed.threshold), observed.run)
    longest = int(real.max(initial=1))
    series, lengths = _spell_lengths(side(y, observed.threshold), observed.run)
    cells = series * longest + np.minimum(lengths, longest) - 1
    counts = np.bincount(cells, minlength=len(y) * longest).reshape(len(y), longest)
    lasting = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    grid = np.unique(np.linspace(2, max(longest, 2), _MOST_LENGTHS).astype(int))
    grid = grid[grid <= longest]
    return grid.tolist(), lasting[:, grid - 1] / np.maximum(lasting[:, :1], 1)


def upcrossings(y: np.ndarray, observed: Observed) -> tuple[Sequence, np.ndarray]:
    """Return the share of the steps that rise from at most each level to above it."""
    seen = ~np.isnan(observed.y)
    levels = np.unique(np.quantile(observed.y[seen], _PROBABILITIES, method="lower"))
    later = np.flatnonzero((observed.run > 0) & seen & np.roll(seen, 1))
    before, after = y[:, later - 1], y[:, later]
    rises = ((before <= level) & (after > level) for level in levels)
    if observed.is_angle:
        # An angle takes the shorter way round, which may lead across the cut.
        turns = signed(after - before)
        rises = ((gap >= 0) & (gap < turns) for gap in (signed(x - before) for x in levels))
    counts = [own.sum(axis=1) for own in rises]
    return levels.tolist(), np.transpose(counts) / len(later)


def correlations(y: np.ndarray) -> np.ndarray:
    """Return the correlations (n, d, d) of responses (n, d, T), each pair on its common steps."""
    seen = 1.0 * ~np.isnan(y[0])
    y = np.nan_to_num(y - np.nanmean(y, axis=2, keepdims=True))
    counts = seen @ seen.T
    means = y @ seen.T / counts
    variances = y**2 @ seen.T / counts - means**2
    return (y @ y.mT / counts - means * means.mT) / np.sqrt(variances * variances.mT)


OF_ONE_RESPONSE: dict[str, Statistic] = {
    "quantiles": quantiles,
    "autocorrelation": autocorrelation,
    "spells_below": partial(spells, np.less_equal),
    "spells_above": partial(spells, np.greater),
    "upcrossings": upcrossings,
}
