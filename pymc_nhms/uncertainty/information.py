"""The covariance of a fit's coefficients, from the observed information."""

import numpy as np

from pymc_nhms.estimation.maximisation import FormulaObjective
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.priors import Prior
from pymc_nhms.search.covariance import Covariance
from pymc_nhms.search.separation import STEEPER
from pymc_nhms.specification.problem import Problem


def observed_covariance(
    problem: Problem, coefs: np.ndarray, prior: Prior | None = None
) -> Covariance:
    """Invert minus the Hessian of the log-likelihood, or with a ``prior`` of the log posterior."""
    likelihood, layout = Likelihood(problem), problem.spec.layout
    coefs = layout.constrained(coefs) if np.isinf(coefs[layout.owner >= 0]).any() else coefs
    axes, information = FormulaObjective(likelihood, prior).information(coefs)
    runaway = _runaway_logits(likelihood, coefs) if prior is None else []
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
