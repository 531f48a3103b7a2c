"""Products with a few long rows, several times faster than BLAS at these shapes."""

import numpy as np

from pymc_nhms.kernels.compiler import kernel


@kernel
def predict(coefs: np.ndarray, design: np.ndarray, predictor: np.ndarray) -> None:
    """Fill ``predictor`` (rows, T) with ``coefs @ design``, for (rows, Q) and (Q, T)."""
    rows, terms = coefs.shape
    steps = design.shape[1]
    for row in range(rows):
        for q in range(0, terms, 2):
            # Two terms to a pass; an odd one out is paired with itself, at weight 0.
            other = min(q + 1, terms - 1)
            a, b = coefs[row, q], coefs[row, other] if other > q else 0.0
            if q == 0:
                for t in range(steps):
                    predictor[row, t] = a * design[q, t] + b * design[other, t]
            else:
                for t in range(steps):
                    predictor[row, t] += a * design[q, t] + b * design[other, t]


@kernel(reorder=True)
def predict_pullback(d_predictor: np.ndarray, design: np.ndarray, d_coefs: np.ndarray) -> None:
    """Add ``d_predictor @ design.T`` to ``d_coefs``."""
    rows, terms = d_coefs.shape
    for row in range(rows):
        for q in range(0, terms, 2):
            other = min(q + 1, terms - 1)
            a = b = 0.0
            for t in range(design.shape[1]):
                a += d_predictor[row, t] * design[q, t]
                b += d_predictor[row, t] * design[other, t]
            d_coefs[row, q] += a
            if other > q:
                d_coefs[row, other] += b
