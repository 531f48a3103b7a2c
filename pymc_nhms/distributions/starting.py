"""When a chain's default initial law is not the stationary one."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

MANY_STARTS = 30
SHORT_SEQUENCE = 100
# With fewer, a logit in the covariates would fit the starts' noise.
_STARTS_PER_PARAMETER = 20


class DefaultLaw(NamedTuple):
    """Whether the starts get a fitted logit in the lags, and in the transition's covariates too."""

    is_fitted: bool = False
    has_covariates: bool = False


def is_irreducible(allowed: np.ndarray) -> bool:
    """Tell whether the ``allowed`` moves (K, K) lead from every regime to every other."""
    return bool(allowed.all()) or connected_components(allowed, connection="strong")[0] == 1


def mostly_short(lengths: np.ndarray) -> bool:
    """Tell whether the sequences are so short that their own starts weigh on an autoregression."""
    return bool((lengths < SHORT_SEQUENCE).mean() >= 0.5)


def default_for(starts: int, regimes: int, terms: int) -> DefaultLaw:
    """Return the law for so many ``starts``, given the number of lags and covariates on offer.

    The stationary law ignores what the lags say of the regime, and supposes that the covariates
    had stood still. That biases a model which starts often.
    """
    is_fitted = starts >= MANY_STARTS
    has_room = starts >= _STARTS_PER_PARAMETER * (regimes - 1) * (1 + terms)
    return DefaultLaw(bool(is_fitted), bool(is_fitted and has_room))
