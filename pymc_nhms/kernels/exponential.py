"""The transition matrices of a chain in continuous time, and their gradient.

The generator is halved until it is small, and shifted so that no entry is negative. Its Taylor
series and the squarings that follow then only add and multiply probabilities. So even the tiniest
keeps its digits, whatever the eigenvalues are.
"""

import math

import numpy as np

from pymc_nhms.kernels.compiler import kernel, subroutine

# Steps taken together, so that the innermost loops run along time.
_TILE = 64
# A generator is halved until its fastest rate is under 1/4. Then so many terms of the series are
# enough, besides one for each regime that a path may have to pass.
_TERMS = 10
_MOST_SQUARINGS = 100


@subroutine(reorder=True)
def _add_product(left: np.ndarray, right: np.ndarray, total: np.ndarray, turned: int) -> None:
    """Add matrix products (K, K, tile), with the left (1) or the right (2) ``turned`` over."""
    size = len(total)
    for i in range(size):
        for k in range(size):
            a = left[k, i] if turned == 1 else left[i, k]
            for j in range(size):
                b, c = right[j, k] if turned == 2 else right[k, j], total[i, j]
                for t in range(_TILE):
                    c[t] += a[t] * b[t]


@subroutine
def _scale(matrices: np.ndarray, factor: float, diagonal: float) -> None:
    for i in range(len(matrices)):
        for j in range(len(matrices)):
            own, added = matrices[i, j], diagonal if i == j else 0.0
            for t in range(_TILE):
                own[t] = own[t] * factor + added if factor else added


@subroutine
def _normalise(matrices: np.ndarray, totals: np.ndarray) -> None:
    """Make each row sum to 1, so that rounding errors do not double with every squaring."""
    for i in range(len(matrices)):
        for t in range(_TILE):
            totals[t] = 0.0
        for j in range(len(matrices)):
            for t in range(_TILE):
                totals[t] += matrices[i, j, t]
        for j in range(len(matrices)):
            for t in range(_TILE):
                matrices[i, j, t] /= totals[t]


@subroutine
def _tile(rates: np.ndarray, first: int, small: np.ndarray, stages: np.ndarray) -> tuple:
    """Fill ``small`` with a tile's generators, and ``stages`` with the working, the result last.

    Returns the numbers of terms and of squarings, and the shift.
    """
    size, count, fastest = len(rates), min(_TILE, rates.shape[2] - first), 0.0
    _scale(small, 0.0, 0.0)
    for i in range(size):
        for j in range(size):
            for t in range(count if i != j else 0):
                small[i, j, t] = rates[i, j, first + t]
                small[i, i, t] -= rates[i, j, first + t]
        for t in range(count):
            fastest = max(fastest, -small[i, i, t])
    squarings, terms = 0, _TERMS + size
    while fastest > 0.25 and squarings < _MOST_SQUARINGS:
        squarings, fastest = squarings + 1, fastest / 2
    _scale(small, 0.5**squarings, fastest if fastest <= 0.25 else np.nan)
    _scale(stages[0], 0.0, 1.0)
    for n in range(terms + squarings):
        _scale(stages[n + 1], 0.0, 0.0)
        _add_product(small if n < terms else stages[n], stages[n], stages[n + 1], np.intp(0))
        if n < terms:
            _scale(stages[n + 1], 1 / (terms - n), 1.0)
        if n >= terms - 1:
            _normalise(stages[n + 1], stages[-1, 0, 0])
    return terms, squarings, fastest


@kernel
def exponentials(rates: np.ndarray, matrices: np.ndarray) -> None:
    """Fill ``matrices`` (K, K, T) from ``rates`` times each step's length. Diagonals are unread."""
    size, steps = len(rates), rates.shape[2]
    small = np.empty((size, size, _TILE))
    stages = np.empty((_TERMS + size + _MOST_SQUARINGS + 2, size, size, _TILE))
    for first in range(0, steps, _TILE):
        terms, squarings, _ = _tile(rates, first, small, stages)
        for i in range(size):
            for j in range(size):
                for t in range(min(_TILE, steps - first)):
                    matrices[i, j, first + t] = stages[terms + squarings, i, j, t]


@kernel
def exponentials_pullback(rates: np.ndarray, d_matrices: np.ndarray, d_rates: np.ndarray) -> None:
    """Fill ``d_rates`` with the gradient that follows from that of :func:`exponentials`."""
    size, steps = len(rates), rates.shape[2]
    work = np.empty((4, size, size, _TILE))
    small, d_small, d_stage, d_before = work[0], work[1], work[2], work[3]
    stages = np.empty((_TERMS + size + _MOST_SQUARINGS + 2, size, size, _TILE))
    for first in range(0, steps, _TILE):
        (terms, squarings, shift), count = (
            _tile(rates, first, small, stages),
            min(_TILE, steps - first),
        )
        _scale(d_small, 0.0, 0.0)
        for i in range(size):
            for j in range(size):
                for t in range(_TILE):
                    d_stage[i, j, t] = d_matrices[i, j, first + t] if t < count else 0.0
        for n in range(terms + squarings - 1, -1, -1):
            _scale(d_before, 0.0, 0.0)
            if n < terms:
                _scale(d_stage, (math.exp(-shift) if n == terms - 1 else 1.0) / (terms - n), 0.0)
            _add_product(d_stage, stages[n], d_small if n < terms else d_before, np.intp(2))
            _add_product(small if n < terms else stages[n], d_stage, d_before, np.intp(1))
            d_stage, d_before = d_before, d_stage
        for i in range(size):
            for j in range(size):
                for t in range(count):
                    d_rates[i, j, first + t] = (
                        d_small[i, j, t] - d_small[i, i, t]
                    ) * 0.5**squarings
