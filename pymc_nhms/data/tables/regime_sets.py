"""Cells that hold a set of possible regimes, in a column of floats.

A set is the negative of one half plus the sum of 2 ** regime, which no one types by accident.
"""

from collections.abc import Collection
from numbers import Real

import numpy as np
import pandas as pd

_MOST_REGIMES = 50


def encoded(cell: object, name: object) -> object:
    """Return a cell with any list or set in it as one number."""
    if not pd.api.types.is_list_like(cell):
        return cell
    assert isinstance(cell, Collection)
    if not len(cell) or not all(isinstance(k, Real) and k in range(_MOST_REGIMES) for k in cell):
        raise ValueError(f"Column {name!r} holds {cell!r}, which is no set of regimes' numbers.")
    regimes = {int(k) for k in cell}
    return float(*regimes) if len(regimes) == 1 else -0.5 - sum(2**k for k in regimes)


def possible_regimes(column: np.ndarray, regimes: int) -> np.ndarray:
    """Mark the regimes (K, rows) that each cell allows: none if it names too high a number."""
    numbers = np.arange(regimes)[:, None]
    marks = np.isnan(column) | (column == numbers)
    if len(rows := np.flatnonzero((column < -3) & (column % 1 == 0.5))):
        bits = (-column[rows]).astype(np.int64) >> np.minimum(numbers, _MOST_REGIMES)
        marks[:, rows] = (bits & 1 > 0) & (bits[-1] <= 1)
    return marks
