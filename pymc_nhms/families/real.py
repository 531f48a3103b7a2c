"""Families for responses on the whole real line."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.families.density import Predictors
from pymc_nhms.families.family import Family, Guess
from pymc_nhms.families.weighted_estimates import weighted_moments
from pymc_nhms.parameters.links import LOG
from pymc_nhms.parameters.parameter import Parameter

# Past this a Student t is normal, and its density is lost in the rounding of two log-gammas.
MOST_DEGREES = 1e7


class Normal(Family):
    """Normal responses with mean ``mu`` and standard deviation ``sigma``.

    Takes the arguments of :class:`Family`, as in ``Normal("y ~ lag(y, 1)", shared=["sigma"])``.
    """

    parameters: tuple[Parameter, ...] = (
        Parameter("mu", role="location"),
        Parameter("sigma", LOG, "scale"),
    )

    def distribution(self, **parameters: Any) -> TensorVariable:
        return pm.Normal.dist(**parameters)

    def cdf(self, predictors: Predictors, y: TensorVariable) -> tuple[Any, Any]:
        # Three times as fast as PyMC's logcdf, and a back-test calls it on millions of values.
        mu, sigma = self.natural(predictors).values()
        at = pt.erfc((mu - y) * (np.sqrt(0.5) / sigma)) * 0.5
        return at, at

    def variance(self, predictors: Predictors) -> TensorVariable:
        return pt.exp(2 * predictors[1])

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        mean, sd = weighted_moments(y, weights)
        return {"mu": mean, "sigma": sd}


class StudentT(Family):
    """Heavy-tailed responses with location ``mu``, scale ``sigma`` and ``nu`` degrees of freedom.

    Takes the arguments of :class:`Family`. The standard deviation is
    ``sigma * sqrt(nu / (nu - 2))``.
    """

    parameters = (*Normal.parameters, Parameter("nu", LOG))

    def distribution(self, nu: Any, **parameters: Any) -> TensorVariable:
        return pm.StudentT.dist(nu=pt.minimum(nu, MOST_DEGREES), **parameters)

    def variance(self, predictors: Predictors) -> TensorVariable:
        _, sigma, nu = self.natural(predictors).values()
        return sigma**2 / pt.maximum(1 - 2 / nu, 0)

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        mean, _ = weighted_moments(y, weights)
        # The mean absolute deviation heeds outliers less, and is near the scale at nu = 5.
        return {"mu": mean, "sigma": (weights * np.abs(y - mean[:, None])).sum(axis=1), "nu": 5.0}
