"""A linear recursion along time, such as that of a GARCH variance."""

import numpy as np

from pymc_nhms.kernels.compiler import kernel


@kernel(allocates=False)
def recur(added: np.ndarray, kept: np.ndarray, backwards: bool, totals: np.ndarray) -> None:
    """Fill ``totals[i, t + 1] = added[i, t] + kept[i, t] * totals[i, t]``, from 0. All are (n, T).

    Run ``backwards`` through time, it is its own transpose.
    """
    for i in range(len(totals)):
        total, steps = 0.0, totals.shape[1]
        for taken in range(steps):
            t = np.uintp(steps - 1 - taken if backwards else taken)
            totals[i, t] = total
            # Nothing is kept at the start of a sequence, even if the one before has overflowed.
            total = added[i, t] + kept[i, t] * total if kept[i, t] else added[i, t]
