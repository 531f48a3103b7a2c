"""Densities that collapse onto a point, which floats can follow only so far.

Gamma, Beta and von Mises log densities are differences of terms as large as their concentration,
which is about 1 / width ** 2. Past 1e10 the rounding error is worth climbing, without limit.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

_SHARPEST = 1e10


def barrier(concentration: TensorVariable) -> TensorVariable:
    """Return a term of the log density that is zero until it has to outweigh the rounding."""
    return pt.minimum(1 - concentration / _SHARPEST, 0)


def resolved(width: np.ndarray) -> np.ndarray:
    """Return a width that has no units, as zero if it has come near the barrier."""
    return np.where(width > 5 * _SHARPEST**-0.5, width, 0.0)
