"""Products with a few long rows, several times faster than BLAS at these shapes.

Each pass over time takes four terms. A last, shorter group repeats its final term, to no effect.
"""

import numpy as np

from pymc_nhms.kernels.compiler import kernel


@kernel
def _four_rows(design: np.ndarray, first: int) -> tuple:
    last = len(design) - 1
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return design[first], design[second], design[third], design[fourth]


@kernel
def predict(coefs: np.ndarray, design: np.ndarray, predictor: np.ndarray) -> None:
    """Fill ``predictor`` (rows, width, T) with ``coefs @ design``, for a design (Q, T)."""
    rows, width, terms = coefs.shape
    for first in range(0, terms, 4):
        w, x, y, z = _four_rows(design, first)
        for row in range(rows):
            for column in range(width):
                group, values = coefs[row, column, first:], predictor[row, column]
                a = group[0]
                b = group[1] if len(group) > 1 else 0.0
                c = group[2] if len(group) > 2 else 0.0
                d = group[3] if len(group) > 3 else 0.0
                if first == 0:
                    for t in range(len(values)):
                        values[t] = a * w[t] + b * x[t] + c * y[t] + d * z[t]
                else:
                    for t in range(len(values)):
                        values[t] += a * w[t] + b * x[t] + c * y[t] + d * z[t]


@kernel(reorder=True)
def predict_pullback(d_predictor: np.ndarray, design: np.ndarray, d_coefs: np.ndarray) -> None:
    """Add ``d_predictor @ design.T`` to ``d_coefs``."""
    rows, width, terms = d_coefs.shape
    for first in range(0, terms, 4):
        w, x, y, z = _four_rows(design, first)
        for row in range(rows):
            for column in range(width):
                values = d_predictor[row, column]
                a = b = c = d = 0.0
                for t in range(len(values)):
                    a += values[t] * w[t]
                    b += values[t] * x[t]
                    c += values[t] * y[t]
                    d += values[t] * z[t]
                for offset, total in enumerate((a, b, c, d)):
                    if first + offset < terms:
                        d_coefs[row, column, first + offset] += total
