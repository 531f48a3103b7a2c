"""The covariance of a fit's coefficients, from the observed information."""

import numpy as np

from pymc_nhms.inference.climb import LogPrior
from pymc_nhms.inference.curvature import information_at
from pymc_nhms.inference.verdict import runaway_logits
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.problem import Problem
from pymc_nhms.optimise.covariance import Covariance


def observed_covariance(
    problem: Problem, coefs: np.ndarray, log_prior: LogPrior | None = None
) -> Covariance:
    """Invert minus the Hessian, which comes from central differences of the exact gradient."""
    likelihood, layout = Likelihood(problem), problem.spec.layout
    coefs = layout.constrained(coefs) if np.isinf(coefs[layout.owner >= 0]).any() else coefs
    axes, information = information_at(likelihood, coefs, log_prior)
    runaway = []
    if log_prior is None:
        # The optimiser stops short of a threshold limit, where a trace of curvature is left.
        runaway = [way for _, way in runaway_logits(likelihood, coefs, likelihood.value(coefs))]
    return Covariance.of(coefs, axes, information, runaway)
