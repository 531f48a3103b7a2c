"""The order in which the regimes of a maximum are reported."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from pymc_nhms.kernels.chain import Chain
from pymc_nhms.mle.hidden import Hidden
from pymc_nhms.mle.known_regimes import Counts
from pymc_nhms.search.regime_order import order_by_level

# Minus the mean log density of a standard normal variable.
_NORMAL_ENTROPY = (np.log(2 * np.pi) + 1) / 2


def standard_order(hidden: Hidden, point: np.ndarray, chain: Chain) -> np.ndarray:
    """Return the regimes as the starting point has them, and if it has them alike by level."""
    if hidden.states > hidden.regimes:
        return np.arange(hidden.regimes)
    fit = hidden.regime_fit(point, chain)
    chances, widths = fit.chances, fit.log_widths[:, 0]
    y = np.zeros(hidden.steps) if hidden.data is None else hidden.data[0]
    has_sd = hidden.has_scale and hidden.responses == 1 and not hidden.is_amount
    order = order_by_level(
        np.nan_to_num(y), chances * ~np.isnan(y), np.exp(np.nan_to_num(widths) * hidden.has_scale),
        np.exp(widths - _NORMAL_ENTROPY) if has_sd else np.inf,
    )  # fmt: skip
    if hidden.begins_alike:
        return order
    affinity = np.maximum(hidden.origin.log_emission, -1e100) @ chances[order].T
    affinity /= np.maximum(chances[order].sum(axis=1), 1e-12)
    return order[linear_sum_assignment(affinity, maximize=True)[1]]


def counts_in_order(chain: Chain, order: np.ndarray) -> Counts:
    """Return a chain's expected counts, with regime ``order[k]`` as k."""
    moves, first = (log_softmax(x, axis=1) for x in (chain.log_transition, chain.log_initial))
    states, moves, first = Chain(chain.log_emission, moves, first, chain.starts).gradients()
    if len(states) > len(order):
        return states, moves, first
    return states[order], moves[order][:, order], first[:, order]
