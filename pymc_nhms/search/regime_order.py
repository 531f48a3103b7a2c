"""The standard order of regimes."""

import numpy as np

# Levels this many standard deviations apart decide the order, however the scales differ.
_APART = 0.5


def order_by_level(
    y: np.ndarray, weights: np.ndarray, spreads: np.ndarray, noise: np.ndarray | float = np.inf
) -> np.ndarray:
    """Return the regimes by rising mean of ``y``, and by rising ``spreads`` where means are alike.

    Two means are alike if, in standard deviations, they differ by less than a half and by less than
    the logarithms of the spreads do. So must the logarithms of positive means. The number of rows
    plays no part, so that regimes keep their numbers as a series grows.

    ``weights`` (K, T) are the regimes' probabilities. ``noise`` is the standard deviation that is
    left in each regime once its terms have explained their part.
    """
    rows = np.maximum(weights.sum(axis=1), 1e-12)
    level = weights @ y / rows
    scale = np.sqrt(np.vecdot(weights, (y - level[:, None]) ** 2) / rows)
    order = np.argsort(level, kind="stable")
    variance = np.minimum(scale, noise)[order] ** 2
    with np.errstate(all="ignore"):
        ratios = np.nan_to_num(np.abs(np.diff(np.log(spreads[order]))))
    reach = np.minimum(ratios, _APART) * np.sqrt((variance[1:] + variance[:-1]) / 2)
    is_apart = np.diff(level[order]) >= reach
    if y.min() >= 0:
        # Amounts such as rain can differ several times over and still overlap.
        is_apart |= level[order][1:] >= level[order][:-1] * np.exp(np.minimum(ratios, _APART))
    return order[np.lexsort((spreads[order], np.cumsum([0, *is_apart])))]
