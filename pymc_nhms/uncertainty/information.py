"""The covariance of a fit's coefficients, from the observed information."""

import numpy as np

from pymc_nhms.estimation.curvature import information_at
from pymc_nhms.estimation.maximisation import LogPrior
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.search.covariance import Covariance
from pymc_nhms.search.separation import STEEPER
from pymc_nhms.specification.problem import Problem


def observed_covariance(
    problem: Problem, coefs: np.ndarray, log_prior: LogPrior | None = None
) -> Covariance:
    """Invert minus the Hessian, which comes from central differences of the exact gradient."""
    likelihood, layout = Likelihood(problem), problem.spec.layout
    coefs = layout.constrained(coefs) if np.isinf(coefs[layout.owner >= 0]).any() else coefs
    axes, information = information_at(likelihood, coefs, log_prior)
    runaway = _runaway_logits(likelihood, coefs) if log_prior is None else []
    return Covariance.of(coefs, axes, information, runaway)


def _runaway_logits(likelihood: Likelihood, coefs: np.ndarray) -> list[np.ndarray]:
    """Return the directions in which one regime's logits could grow without loss.

    The optimiser stops short of such a limit, where a trace of curvature is left.
    """
    layout, block = likelihood.layout, likelihood.problem.spec.transition.blocks[0]
    if block.is_constant or not block.is_free:
        return []
    least, directions = likelihood.value(coefs) - 1e-6, []
    for row, logits in enumerate(layout.split(coefs)[block.name]):
        direction = np.zeros_like(coefs)
        layout.split(direction)[block.name][row] = np.where(block.index[row] >= 0, logits, 0.0)
        if likelihood.value(coefs + (STEEPER - 1) * direction) >= least:
            directions.append(direction)
    return directions
