"""The standard order of regimes."""

import numpy as np

# Levels this many standard errors apart can be told apart.
_APART = 3.0


def order_by_level(
    y: np.ndarray, weights: np.ndarray, spreads: np.ndarray, noise: np.ndarray | float = np.inf
) -> np.ndarray:
    """Return the regimes by rising mean of ``y``, and by rising ``spreads`` where means are alike.

    ``weights`` (K, T) are the regimes' probabilities. ``noise`` is the standard deviation that is
    left in each regime once its terms have explained their part.
    """
    rows = np.maximum(weights.sum(axis=1), 1e-12)
    level = weights @ y / rows
    scale = np.sqrt(np.vecdot(weights, (y - level[:, None]) ** 2) / rows)
    order = np.argsort(level, kind="stable")
    variance = (np.minimum(scale, noise) ** 2 / rows)[order]
    is_apart = np.diff(level[order]) > _APART * np.sqrt(variance[1:] + variance[:-1])
    # A shared scale leaves the order by level.
    return order[np.lexsort((spreads.round(9)[order], np.cumsum([0, *is_apart])))]
