"""Distribution functions from densities, for families whose distribution has no ``logcdf``."""

from collections.abc import Callable

import numpy as np

from pymc_nhms.limits import check_array
from pymc_nhms.prediction.predictive.quadrature import Panels, refined

type Curves = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the numbers of some distributions (n,) and points (n, m) to values (n, m, weightings)."""

_TOLERANCE = 1e-10
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)


def integrated(density: Curves, knots: np.ndarray, is_open: bool) -> Curves:
    """Return the distribution functions of densities, each with a knot (n, m) on every peak.

    The density reaches past the outer knots if ``is_open``. Any mass that is not found, as on an
    atom at zero, lies below all the rest.
    """
    count = len(knots)
    starts, widths = knots[:, :-1], np.diff(knots)
    opens = np.zeros(widths.shape, bool)
    if is_open:
        reach = np.ptp(knots, axis=1, keepdims=True)
        starts, widths = np.c_[starts, knots[:, [0, -1]]], np.c_[widths, -reach, reach]
        opens = np.c_[opens, np.ones((count, 2), bool)]
    owners = 2 * np.arange(count).repeat(widths.shape[1])
    first = Panels(owners, starts.ravel(), widths.ravel(), opens.ravel())
    panels, _ = refined(lambda own, x: density(own // 2, x)[..., 0], first, _TOLERANCE)

    def between(cells: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        half = (upper - lower)[:, None] / 2
        return half * (_WEIGHTS @ density(cells, lower[:, None] + half * (_NODES + 1)))

    ends = np.sort([panels.starts, panels.starts + panels.widths], axis=0)
    # Complex numbers sort by distribution and then by place, so one search serves them all.
    keys = panels.owners // 2 + 1j * ends[1]
    order = np.lexsort((ends[0], ends[1], panels.owners))
    keys, cells, (lower, upper) = keys[order], panels.owners[order] // 2, ends[:, order]
    totals, lasts = between(cells, lower, upper).cumsum(axis=0), np.bincount(cells).cumsum() - 1
    beyond = totals[lasts[cells]] - totals

    def cdf(cells: np.ndarray, x: np.ndarray) -> np.ndarray:
        own = cells.repeat(x.shape[1])
        panel = np.minimum(np.searchsorted(keys, own + 1j * x.ravel()), lasts[own])
        inside = between(own, x.ravel().clip(lower[panel], upper[panel]), upper[panel])
        is_reached = (x.ravel() >= lower[np.append(-1, lasts)[own] + 1])[:, None]
        return (is_reached * (1 - beyond[panel] - inside)).reshape(*x.shape, -1)

    return cdf


def summed(mass: Curves, knots: np.ndarray, lowest: float) -> Curves:
    """Return the distribution functions on whole numbers from ``lowest``, near ``knots`` (n, m)."""
    cells, spread = np.arange(len(knots)), np.ptp(knots, axis=1).max() + 8
    for reach in spread * 4.0 ** np.arange(6):
        firsts = np.maximum(knots[:, 0] - reach, lowest)
        check_array("The probabilities of the counts", len(knots), 2 * reach + spread)
        totals = mass(cells, firsts[:, None] + np.arange(2 * reach + spread)).cumsum(axis=1)
        if (totals[:, -1] > 1 - _TOLERANCE).all():
            break
    totals = np.pad(totals / totals[:, -1:], [(0, 0), (1, 0), (0, 0)])

    def cdf(cells: np.ndarray, x: np.ndarray) -> np.ndarray:
        places = (x - firsts[cells, None] + 1).clip(0, totals.shape[1] - 1).astype(int)
        return totals[cells[:, None], places]

    return cdf
