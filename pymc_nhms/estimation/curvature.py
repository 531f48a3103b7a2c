"""The curvature of the likelihood or the posterior, by differences of the exact gradient."""

import numpy as np

from pymc_nhms.estimation.maximisation import LogPrior
from pymc_nhms.estimation.scaling import step_sizes
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.search.covariance import information


@np.errstate(all="ignore")
def information_at(
    likelihood: Likelihood, coefs: np.ndarray, log_prior: LogPrior | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return axes (free, size), each about a standard error long, and minus the Hessian in them."""

    def gradient(point: np.ndarray) -> np.ndarray:
        likelihood.value(point)
        return likelihood.gradient() + (0 if log_prior is None else log_prior(point)[1])

    sizes = step_sizes(likelihood, coefs, likelihood.smoothed(coefs))
    axes = (likelihood.layout.basis @ np.diag(sizes)).T
    return axes, information(gradient, coefs, axes)
