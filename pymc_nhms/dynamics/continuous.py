"""What a chain in continuous time implies. Each function takes generators (..., K, K)."""

import numpy as np
from scipy.linalg import expm


def log_mean_stays(generators: np.ndarray) -> np.ndarray:
    """Return the log of the mean length (..., K) of one stay."""
    return -np.log(abs(generators.diagonal(axis1=-2, axis2=-1)))


def times_spent(generators: np.ndarray, elapsed: float) -> np.ndarray:
    """Return the expected time (..., from, in) within ``elapsed``, by Van Loan's block matrix."""
    size = generators.shape[-1]
    blocks = np.zeros((*generators.shape[:-2], 2 * size, 2 * size))
    blocks[..., :size, :size], blocks[..., :size, size:] = generators * elapsed, np.eye(size)
    return elapsed * expm(blocks)[..., :size, size:].clip(0)
