"""Weighted estimates, from which families make their starting values."""

from functools import lru_cache

import numpy as np

from pymc_nhms.data.formulas import Design
from pymc_nhms.parameters.blocks import Block


def weighted_moments(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation along the last axis, under weights that sum to 1."""
    mean = np.vecdot(weights, y)
    return mean, np.sqrt(np.vecdot(weights, (y - mean[..., None]) ** 2))


def normalised(weights: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1 along the last axis."""
    return weights / weights.sum(axis=-1, keepdims=True)


def inside_unit(share: np.ndarray, count: int) -> np.ndarray:
    """Keep a share of ``count`` values off 0 and 1, where its logit could not move."""
    return (share * count + 0.5) / (count + 1)


def regress(block: Block, matrix: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return weighted least-squares coefficients (K, terms) for each row of ``weights``."""
    assert block.design is not None
    whitening, base = _whitening(block.design), block.design.offsets.astype(float)
    if np.any(block.unused):
        # What the values do not settle stays at their mean, rather than at 0.
        base += np.mean(weights @ (y - base @ matrix)) * block.design.constant
    return least_squares(whitening @ matrix, y - base @ matrix, weights) @ whitening + base


@lru_cache(maxsize=8)
def _whitening(design: Design) -> np.ndarray:
    """Return the mixtures (n, terms) of the terms, offsets apart, that are orthonormal."""
    free = ~(design.offsets | design.redundant)
    mixtures = np.zeros((free.sum(), len(free)))
    mixtures[:, free] = np.linalg.inv(np.linalg.qr(design.root[:, free], mode="r")).T
    return mixtures


def least_squares(columns: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return coefficients (K, terms) of ``y`` (n,) or (K, n) on ``columns`` of about unit size."""
    # The ridge only guards against a response that is missing wherever some term varies.
    ridge = 1e-12 * np.eye(len(columns))
    grams = np.array([(columns * row) @ columns.T for row in weights]) + ridge
    return np.linalg.solve(grams, ((weights * y) @ columns.T)[..., None])[..., 0]
