"""Products with a few long rows, several times faster than BLAS at these shapes.

Each pass over time takes four terms. A last, shorter group repeats its final term, to no effect.
"""

import numpy as np

from pymc_nhms.kernels.compiler import Size, kernel, stack_memory, subroutine

ONE_ROW = (0,)


def rows_together(rows: int, terms: int) -> Size:
    """Return the size token of how many rows share each pass over the design.

    Each size is compiled apart, which only a design of many terms repays.
    """
    return (0,) * next(n for n in (4, 3, 2, 1) if rows % n == 0) if terms > 12 else ONE_ROW


@kernel(allocates=False)
def predict(together: Size, coefs: np.ndarray, design: np.ndarray, predictor: np.ndarray) -> None:
    """Fill ``predictor`` (rows, T) with ``coefs @ design``, for a design (Q, T)."""
    (rows, terms), factors = coefs.shape, stack_memory(4 * len(together))
    for first in range(0, terms, 4):
        w, x = design[first], design[min(first + 1, terms - 1)]
        y, z = design[min(first + 2, terms - 1)], design[min(first + 3, terms - 1)]
        for top in range(0, rows, len(together)):
            for row in range(len(together)):
                for q in range(4):
                    factors[4 * row + q] = coefs[top + row, first + q] if first + q < terms else 0.0
            for t in range(len(w)):
                a, b, c, d = w[t], x[t], y[t], z[t]
                for row in range(len(together)):
                    value = factors[4 * row] * a + (predictor[top + row, t] if first else 0.0)
                    value = value + factors[4 * row + 1] * b + factors[4 * row + 2] * c
                    predictor[top + row, t] = value + factors[4 * row + 3] * d


@subroutine(reorder=True)
def add_products(
    together: Size, left: np.ndarray, shift: int, right: np.ndarray, steps: int, totals: np.ndarray
) -> None:
    """Add ``left[:, shift:][:, :steps] @ right[:, :steps].T`` to ``totals``."""
    terms, sums, shift = len(right), stack_memory(4 * len(together)), max(shift, 0)
    for first in range(0, terms, 4):
        w, x = right[first], right[min(first + 1, terms - 1)]
        y, z = right[min(first + 2, terms - 1)], right[min(first + 3, terms - 1)]
        for top in range(0, len(left), len(together)):
            for place in range(4 * len(together)):
                sums[place] = 0.0
            for t in range(steps):
                for row in range(len(together)):
                    value = left[top + row, np.uintp(shift + t)]
                    sums[4 * row] += value * w[t]
                    sums[4 * row + 1] += value * x[t]
                    sums[4 * row + 2] += value * y[t]
                    sums[4 * row + 3] += value * z[t]
            for row in range(len(together)):
                for q in range(4):
                    if first + q < terms:
                        totals[top + row, first + q] += sums[4 * row + q]


@kernel(allocates=False)
def predict_pullback(
    together: Size, d_predictor: np.ndarray, design: np.ndarray, d_coefs: np.ndarray
) -> None:
    """Add ``d_predictor @ design.T`` to ``d_coefs``."""
    add_products(together, d_predictor, np.intp(0), design, design.shape[1], d_coefs)
