"""Weighted estimates, from which families make their starting values."""

import numpy as np

from pymc_nhms.model.blocks import Block


def weighted_moments(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation along the last axis, under weights that sum to 1."""
    mean = (weights * y).sum(axis=-1)
    return mean, np.sqrt((weights * (y - mean[..., None]) ** 2).sum(axis=-1))


def normalised(weights: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1 along the last axis."""
    return weights / weights.sum(axis=-1, keepdims=True)


def inside_unit(share: np.ndarray, count: int) -> np.ndarray:
    """Keep a share of ``count`` values off 0 and 1, where its logit could not move."""
    return (share * count + 0.5) / (count + 1)


def regress(block: Block, matrix: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return weighted least-squares coefficients (K, terms) for each row of ``weights``."""
    assert block.design is not None
    free = ~block.design.offsets
    whitening = np.linalg.inv(block.design.root[free][:, free])
    white = whitening.T @ matrix[free]
    coefs = np.ones((len(weights), len(free)))
    coefs[:, free] = least_squares(white, y - matrix[~free].sum(axis=0), weights) @ whitening.T
    return coefs


def least_squares(columns: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return coefficients (K, terms) of ``y`` (n,) or (K, n) on ``columns`` of about unit size."""
    # The ridge only guards against a response that is missing wherever some term varies.
    ridge = 1e-12 * np.eye(len(columns))
    grams = np.array([(columns * row) @ columns.T for row in weights]) + ridge
    return np.linalg.solve(grams, ((weights * y) @ columns.T)[..., None])[..., 0]
