"""Families for counts with no upper limit."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.families.density import Predictors, Terms
from pymc_nhms.families.family import Family, Guess
from pymc_nhms.families.weighted_estimates import inside_unit, weighted_moments
from pymc_nhms.parameters.links import LOG, LOGIT
from pymc_nhms.parameters.parameter import Parameter
from pymc_nhms.supports import COUNTS

# Past this a negative binomial is Poisson, and its density is lost in rounding.
_LARGEST_SHAPE = 1e8


class Poisson(Family):
    """Counts with mean ``mu``.

    Takes the arguments of :class:`Family`, as in ``Poisson("cases ~ offset(log(people))")``.
    """

    parameters: tuple[Parameter, ...] = (Parameter("mu", LOG),)
    support = COUNTS

    def distribution(self, **parameters: Any) -> TensorVariable:
        return pm.Poisson.dist(**parameters)

    def terms(self, y: TensorVariable, mu: TensorVariable) -> Terms:
        return [(pt.log(mu), y), (-mu, 1), (-1, pt.gammaln(y + 1))]

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        return {"mu": weights @ y}

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.sqrt(y)


class NegativeBinomial(Family):
    """Overdispersed counts with mean ``mu`` and variance ``mu + mu ** 2 / alpha``.

    Takes the arguments of :class:`Family`.
    """

    parameters = (Parameter("mu", LOG), Parameter("alpha", LOG))
    support = COUNTS
    silencing = ("mu",)

    def distribution(self, mu: Any, alpha: Any) -> TensorVariable:
        return pm.NegativeBinomial.dist(mu=mu, alpha=pt.minimum(alpha, _LARGEST_SHAPE))

    def terms(self, y: TensorVariable, mu: TensorVariable, alpha: TensorVariable) -> Terms:
        alpha = pt.minimum(alpha, _LARGEST_SHAPE)
        # A mean that is fixed at 0 would make the gradient NaN.
        is_zero = pt.eq(mu, 0)
        return [
            (pt.switch(is_zero, -np.inf, -pt.log1p(alpha / pt.switch(is_zero, 1, mu))), y),
            (-alpha * pt.log1p(mu / alpha) - pt.gammaln(alpha), 1),
            (pt.gammaln(y + alpha), 1),
            (-1, pt.gammaln(y + 1)),
        ]

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        mean, sd = weighted_moments(y, weights)
        return {"mu": mean, "alpha": mean**2 / np.maximum(sd**2 - mean, 0.3 * mean)}

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.log1p(y)


class ZeroInflatedPoisson(Family):
    """Counts that are Poisson with mean ``mu`` with probability ``psi``, and otherwise zero.

    Takes the arguments of :class:`Family`.
    """

    parameters = (Parameter("mu", LOG), Parameter("psi", LOGIT))
    support = COUNTS
    silencing = ("mu", "psi")

    def distribution(self, **parameters: Any) -> TensorVariable:
        return pm.ZeroInflatedPoisson.dist(**parameters)

    def terms(self, y: TensorVariable, mu: TensorVariable, psi: TensorVariable) -> Terms:
        counted = pt.log(psi) - mu
        return [
            (pt.logaddexp(pt.log1p(-psi), counted), pt.eq(y, 0)),
            (counted, y > 0),
            (pt.log(mu), y),
            (-1, pt.gammaln(y + 1)),
        ]

    def draw(self, predictors: Predictors) -> TensorVariable:
        mu, psi = self.natural(predictors).values()
        return pm.Bernoulli.dist(psi) * pm.Poisson.dist(mu)

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        mean = weights @ y
        mu = np.maximum(weights @ y**2 / mean - 1, mean / 0.9)
        return {"mu": mu, "psi": inside_unit(mean / mu, len(y))}

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.sqrt(y)
