"""Standard errors from the observed information, for any function of the coefficients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_nhms.inference.climb import LogPrior
from pymc_nhms.inference.curvature import NUDGE, information_at
from pymc_nhms.inference.verdict import runaway_logits
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.problem import Problem

# A share of the curvature that there would be if the regimes were known.
_FLAT = 1e-6


@dataclass(frozen=True, eq=False)
class Covariance:
    """The estimate's uncertainty as independent ``directions`` (n, size) with their variances.

    Along the ``flat`` ones the likelihood has no curvature to speak of: a boundary, a threshold
    limit or regimes that coincide.
    """

    coefs: np.ndarray
    directions: np.ndarray
    variances: np.ndarray
    flat: np.ndarray

    def standard_errors(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply the delta method to a function from (n, size) to (n, ...).

        The result is NaN where flat directions make up most of the variance.
        """
        with np.errstate(all="ignore"):
            up, down = (function(self.coefs + s * self.directions) for s in (NUDGE, -NUDGE))
            slopes = np.where(up == down, 0.0, (up - down) / (2 * NUDGE))
            # A covariance is in squared units already, and its own square could overflow.
            unit = np.abs(slopes).max(axis=0, initial=np.finfo(float).tiny)
            squares = (slopes / unit) ** 2
        curved = np.tensordot(self.variances * ~self.flat, squares, 1)
        flat = np.tensordot(self.variances * self.flat, squares, 1)
        return unit * np.sqrt(np.where(flat > curved, np.nan, curved))


def observed_covariance(
    problem: Problem, coefs: np.ndarray, log_prior: LogPrior | None = None
) -> Covariance:
    """Invert minus the Hessian, which comes from central differences of the exact gradient."""
    likelihood, layout = Likelihood(problem), problem.spec.layout
    coefs = layout.constrained(coefs) if np.isinf(coefs[layout.owner >= 0]).any() else coefs
    axes, information = information_at(likelihood, coefs, log_prior)
    information = np.nan_to_num(information + information.T, posinf=0, neginf=0) / 2
    curvatures, rotation = np.linalg.eigh(information)
    directions = rotation.T @ axes
    if log_prior is None:
        # The optimiser stops short of a threshold limit, where a trace of curvature is left.
        runaway = [way for _, way in runaway_logits(likelihood, coefs, likelihood.value(coefs))]
        directions = np.vstack([directions, *runaway])
        curvatures = np.append(curvatures, np.zeros(len(runaway)))
    return Covariance(coefs, directions, 1 / np.maximum(curvatures, _FLAT), curvatures < _FLAT)
