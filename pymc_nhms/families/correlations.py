"""Correlation matrices from free numbers, one for each pair of responses along the last axis.

The numbers fill a lower triangle with ones on its diagonal. With its rows scaled to length 1, that
is the Cholesky factor of a correlation matrix, and every such factor arises once.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_nhms.parameters.blocks import Block
from pymc_nhms.parameters.links import IDENTITY, Link

# A smaller eigenvalue than this is rounding error.
_SINGULAR = 1e-12
_FISHER = Link("atanh", np.arctanh, np.tanh, pt.tanh)


def _lower(size: int, pairs: Any) -> Any:
    below = np.tri(size, k=-1)
    return pairs[..., np.maximum(below.cumsum().reshape(size, size).astype(int) - 1, 0)] * below


def cholesky_factor(size: int, free: Any) -> Any:
    """Return the factor (..., size, size), for an array or a tensor."""
    rows = _lower(size, free) + np.eye(size)
    return rows / (rows**2).sum(axis=-1, keepdims=True) ** 0.5


def correlation_matrix(size: int, correlations: np.ndarray) -> np.ndarray:
    """Return the matrix (..., size, size) that holds the pairs' ``correlations``."""
    lower = _lower(size, correlations)
    return lower + lower.mT + np.eye(size)


def factor_of(size: int, correlations: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor, or NaN where the correlations make no regular matrix."""
    matrix = correlation_matrix(size, np.nan_to_num(correlations, nan=1.0))
    is_regular = np.linalg.eigvalsh(matrix)[..., :1, None] > _SINGULAR
    return np.where(
        is_regular, np.linalg.cholesky(np.where(is_regular, matrix, np.eye(size))), np.nan
    )


def _to_correlations(size: int, free: Any) -> Any:
    factor = cholesky_factor(size, free)
    return (factor @ factor.mT)[..., *np.tril_indices(size, -1)]


def _to_free(size: int, correlations: np.ndarray) -> np.ndarray:
    factor, (rows, columns) = factor_of(size, correlations), np.tril_indices(size, -1)
    return factor[..., rows, columns] / factor[..., rows, rows]


def correlation_link(size: int) -> Link:
    """Return the link between the correlations of ``size`` responses and free numbers."""
    inverse = partial(_to_correlations, size)
    return Link("cholesky", partial(_to_free, size), inverse, inverse)


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrelationBlock(Block):
    """Correlations, whose intervals are formed one at a time on Fisher's scale."""

    @property
    def interval_link(self) -> Link:
        return _FISHER if self.is_constant else IDENTITY
