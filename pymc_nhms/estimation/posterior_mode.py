"""The mode of the posterior, and the normal approximation there."""

from collections.abc import Sequence

import numpy as np

from pymc_nhms.estimation.maximisation import FormulaObjective
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.priors import Prior
from pymc_nhms.search.optimum import REGULAR, Optimum

# No direction is taken for wider than this many of the standard errors with known regimes.
_WIDEST = 30.0


def with_rivals(optima: Sequence[Optimum], margin: float) -> list[Optimum]:
    """Return the first mode, and the regular ones less than ``margin`` below it in log density."""
    best, *others = optima
    regular = (o for o in others if o.status == REGULAR and o.converged)
    return [best, *(o for o in regular if o.value > best.value - margin)]


def laplace_axes(likelihood: Likelihood, prior: Prior, coefs: np.ndarray) -> np.ndarray:
    """Return independent directions (free, size) at a mode, each one standard deviation long."""
    return whitened(*FormulaObjective(likelihood, prior).information(coefs))[0]


def whitened(axes: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return new axes in which ``information`` is the identity, and the matrix that makes them."""
    curvatures, rotation = np.linalg.eigh(np.nan_to_num(information + information.T) / 2)
    # The symmetric root stays nearest to the parameters, whose tails differ.
    mixing = rotation / np.sqrt(np.maximum(np.abs(curvatures), _WIDEST**-2)) @ rotation.T
    return mixing @ axes, mixing
