"""The best way to cut sorted rows into regimes, by branch and bound.

A cut is the number of rows below a threshold. A box gives each cut a lowest and a highest value.
"""

from collections.abc import Callable

import numpy as np

type Profile = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From boxes' corners ``low`` and ``high`` (boxes, cuts) to the value at ``low``, and a ceiling."""

# Boxes assessed at once: enough to pay for NumPy's overhead, and few enough to stay in cache.
_BATCH = 4096


def best_cuts(profile: Profile, places: np.ndarray, count: int, least: int) -> np.ndarray | None:
    """Return the ``count`` cuts with the highest value, or None if none has a finite one.

    ``places`` rises from 0 to the number of rows, through the cuts that part no tied values. Each
    regime keeps at least ``least`` rows.
    """
    after = np.append(np.searchsorted(places, places + least), len(places))
    before = np.append(np.searchsorted(places, places - least, side="right") - 1, -1)
    pending = [(np.full((1, count), after[0]), np.full((1, count), before[-2]))]
    best, highest = None, -np.inf
    while pending:
        low, high = pending.pop()
        for k in range(1, count):
            low[:, k] = np.maximum(low[:, k], after[low[:, k - 1]])
            high[:, -1 - k] = np.minimum(high[:, -1 - k], before[high[:, -k]])
        is_filled = (low <= high).all(axis=1)
        low, high = low[is_filled], high[is_filled]
        if not len(low):
            continue
        values, ceilings = profile(places[low], places[high])
        if values.max() > highest:
            best, highest = places[low[values.argmax()]], values.max()
        # The most promising boxes go on top of the stack.
        order = np.argsort(values, kind="stable")
        order = order[((ceilings > highest) & (low < high).any(axis=1))[order]]
        low, high = _halves(low[order], high[order])
        pending += [(low[i : i + _BATCH], high[i : i + _BATCH]) for i in range(0, len(low), _BATCH)]
    return best


def _halves(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split each box across its widest side."""
    first, side = 2 * np.arange(len(low)), (high - low).argmax(axis=1)
    low, high = low.repeat(2, axis=0), high.repeat(2, axis=0)
    middle = (low[first, side] + high[first, side]) // 2
    high[first, side], low[first + 1, side] = middle, middle + 1
    return low, high


def with_ends(cuts: np.ndarray, rows: int) -> np.ndarray:
    """Return the edges (boxes, regimes + 1) of the regimes."""
    edges = np.empty((len(cuts), cuts.shape[1] + 2), int)
    edges[:, 0], edges[:, 1:-1], edges[:, -1] = 0, cuts, rows
    return edges
