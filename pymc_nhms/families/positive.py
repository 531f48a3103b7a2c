"""Families for amounts above zero, and for proportions."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.families.density import Terms
from pymc_nhms.families.family import Family, Guess
from pymc_nhms.families.real import Normal
from pymc_nhms.families.spikes import barrier, resolved
from pymc_nhms.families.weighted_estimates import weighted_moments
from pymc_nhms.parameters.links import LOG, LOGIT
from pymc_nhms.parameters.parameter import Parameter
from pymc_nhms.supports import POSITIVE, UNIT_INTERVAL


class LogNormal(Family):
    """Amounts whose logarithm has mean ``mu`` and standard deviation ``sigma``.

    Takes the arguments of :class:`Family`, as in ``LogNormal("flow ~ log(lag(flow, 1))")``.
    """

    parameters = Normal.parameters
    support = POSITIVE

    def distribution(self, **parameters: Any) -> TensorVariable:
        return pm.LogNormal.dist(**parameters)

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        mean, sd = weighted_moments(np.log(y), weights)
        return {"mu": mean, "sigma": sd}

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.log(y)

    def from_working(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values)


def shape_and_rate(mu: Any, sigma: Any) -> tuple[Any, Any]:
    """Return a Gamma distribution's alpha and beta."""
    return (mu / sigma) ** 2, mu / sigma**2


def gamma_terms(y: TensorVariable, mu: TensorVariable, sigma: TensorVariable) -> Terms:
    """Return the Gamma log density, its normalising constant first."""
    alpha, beta = shape_and_rate(mu, sigma)
    constant = alpha * pt.log(beta) - pt.gammaln(alpha) + barrier(alpha)
    return [(constant, 1), (alpha - 1, pt.log(y)), (-beta, y)]


def gamma_start(y: np.ndarray, weights: np.ndarray) -> Guess:
    """Return Thom's approximation to the maximum, which heeds outliers less than moments do."""
    mean = weights @ y
    gap = np.maximum(np.log(mean) - weights @ np.log(y), 1e-12)
    alpha = (1 + np.sqrt(1 + 4 * gap / 3)) / (4 * gap)
    return {"mu": mean, "sigma": mean / np.sqrt(alpha)}


class Gamma(Family):
    """Amounts with mean ``mu`` and standard deviation ``sigma``.

    Takes the arguments of :class:`Family`. For amounts that can be 0, see :class:`HurdleGamma`.
    """

    parameters = (Parameter("mu", LOG), Parameter("sigma", LOG, "scale"))
    support = POSITIVE

    def distribution(self, **parameters: Any) -> TensorVariable:
        return pm.Gamma.dist(**parameters)

    def terms(self, y: TensorVariable, mu: TensorVariable, sigma: TensorVariable) -> Terms:
        return gamma_terms(y, mu, sigma)

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        return gamma_start(y, weights)

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.log(y)

    def spread(self, **parameters: np.ndarray) -> np.ndarray:
        return resolved(parameters["sigma"] / parameters["mu"])


class Weibull(Family):
    """Amounts with scale ``beta``, to which the mean is proportional, and shape ``alpha``.

    Takes the arguments of :class:`Family`.
    """

    parameters = (Parameter("beta", LOG), Parameter("alpha", LOG))
    support = POSITIVE

    def distribution(self, **parameters: Any) -> TensorVariable:
        return pm.Weibull.dist(**parameters)

    def terms(self, y: TensorVariable, beta: TensorVariable, alpha: TensorVariable) -> Terms:
        power = alpha * (pt.log(y) - pt.log(beta))
        # The density is 0 long before the cap, and an overflow would make the gradient NaN.
        return [(pt.log(alpha) + power - pt.exp(pt.minimum(power, 500)), 1), (-1, pt.log(y))]

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        _, sd = weighted_moments(np.log(y), weights)
        alpha, top = np.pi / np.sqrt(6) / sd, y.max()
        # The exact scale for that shape: a moment estimate can leave some value with density 0.
        mean_power = (weights * (y / top) ** alpha[:, None]).sum(axis=1)
        return {"beta": top * mean_power ** (1 / alpha), "alpha": alpha}

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.log(y)

    def spread(self, **parameters: np.ndarray) -> np.ndarray:
        return resolved(1 / parameters["alpha"])


class Beta(Family):
    """Proportions with mean ``mu`` and variance ``mu * (1 - mu) / (1 + nu)``.

    Takes the arguments of :class:`Family`.
    """

    parameters = (Parameter("mu", LOGIT), Parameter("nu", LOG))
    support = UNIT_INTERVAL

    def distribution(self, **parameters: Any) -> TensorVariable:
        return pm.Beta.dist(**parameters)

    def terms(self, y: TensorVariable, mu: TensorVariable, nu: TensorVariable) -> Terms:
        alpha, beta = mu * nu, (1 - mu) * nu
        constant = pt.gammaln(nu) - pt.gammaln(alpha) - pt.gammaln(beta) + barrier(nu)
        return [(constant, 1), (alpha - 1, pt.log(y)), (beta - 1, pt.log1p(-y))]

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        mean, sd = weighted_moments(y, weights)
        return {"mu": mean, "nu": np.maximum(mean * (1 - mean) / sd**2 - 1, 0.1)}

    def working(self, y: np.ndarray) -> np.ndarray:
        return LOGIT.forward(y)

    def spread(self, **parameters: np.ndarray) -> np.ndarray:
        mu, nu = parameters["mu"], parameters["nu"]
        # The width on the logit scale, so that small proportions do not pass for narrow ones.
        return np.where(resolved(nu**-0.5) > 0, (mu * (1 - mu) * (1 + nu)) ** -0.5, 0.0)
