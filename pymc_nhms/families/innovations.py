"""Distributions with mean 0 and variance 1, for a model of volatility. All work on tensors."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.families.real import MOST_DEGREES
from pymc_nhms.parameters.links import LOG, LOG_EXCESS
from pymc_nhms.parameters.parameter import Parameter

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


class Innovations:
    """The standard normal. Subclasses take their ``parameters`` by name."""

    parameters: tuple[Parameter, ...] = ()

    def logp(self, deviation: Any, variance: Any) -> TensorVariable:
        """Return the log density of a ``deviation`` that is scaled to a ``variance``."""
        return -0.5 * (np.log(2 * np.pi) + pt.log(variance) + deviation**2 / variance)

    def cdf(self, z: Any) -> TensorVariable:
        """Return P(Z <= z)."""
        return 0.5 * pt.erfc(-z * np.sqrt(0.5))

    def draw(self, shape: Any) -> TensorVariable:
        """Return random values."""
        return pm.Normal.dist(shape=shape)

    def downside(self) -> Any:
        """Return the share of the variance that comes from negative values."""
        return 0.5


class StudentInnovations(Innovations):
    """Student's t."""

    parameters: tuple[Parameter, ...] = (Parameter("nu", LOG_EXCESS),)

    def __init__(self, nu: Any) -> None:
        self.nu = pt.minimum(nu, MOST_DEGREES)

    def logp(self, deviation: Any, variance: Any) -> TensorVariable:
        nu = self.nu
        constant = pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) - pt.log(np.pi * (nu - 2)) / 2
        tail = pt.log1p(deviation**2 / (variance * (nu - 2)))
        return constant - 0.5 * pt.log(variance) - (nu + 1) / 2 * tail

    def cdf(self, z: Any) -> TensorVariable:
        tail = pt.betainc(self.nu / 2, 0.5, 1 / (1 + z**2 / (self.nu - 2))) / 2
        return pt.switch(z < 0, tail, 1 - tail)

    def draw(self, shape: Any) -> TensorVariable:
        return pm.StudentT.dist(self.nu, sigma=pt.sqrt(1 - 2 / self.nu), shape=shape)


class SkewStudentInnovations(Innovations):
    """Fernandez and Steel's: a t stretched by ``xi`` on the right and ``1 / xi`` on the left."""

    parameters = (*StudentInnovations.parameters, Parameter("xi", LOG))

    def __init__(self, nu: Any, xi: Any) -> None:
        self.symmetric, self.xi = StudentInnovations(nu), xi
        nu = self.symmetric.nu
        # The mean of the symmetric one's absolute value, and the moments before standardising.
        self.size = pt.sqrt((nu - 2) / np.pi) * pt.exp(
            pt.gammaln((nu - 1) / 2) - pt.gammaln(nu / 2)
        )
        self.mean, self.left = self.size * (xi - 1 / xi), 1 / (1 + xi**2)
        self.sd = pt.sqrt(xi**2 + xi**-2 - 1 - self.mean**2)

    def _unskewed(self, u: Any) -> TensorVariable:
        return u * pt.switch(u < 0, self.xi, 1 / self.xi)

    def logp(self, deviation: Any, variance: Any) -> TensorVariable:
        u = self._unskewed(self.sd * deviation + self.mean * pt.sqrt(variance))
        return pt.log(2 * self.sd * self.xi * self.left) + self.symmetric.logp(u, variance)

    def cdf(self, z: Any) -> TensorVariable:
        u = self._unskewed(self.sd * z + self.mean)
        tail = 2 * self.symmetric.cdf(-abs(u))
        return pt.switch(u < 0, self.left * tail, 1 - (1 - self.left) * tail)

    def draw(self, shape: Any) -> TensorVariable:
        stretch = pt.switch(pm.Uniform.dist(shape=shape) < self.left, -1 / self.xi, self.xi)
        return (abs(self.symmetric.draw(shape)) * stretch - self.mean) / self.sd

    def downside(self) -> TensorVariable:
        """Take a closed form up to the mode, and a quadrature between the mode and the mean."""
        xi, mean, nodes = self.xi, self.mean, (_NODES + 1) / 2
        to_mode = self.left * (xi**-2 + 2 * mean * self.size / xi + mean**2)
        heights = pt.exp(self.symmetric.logp(self._unskewed(mean) * nodes, 1.0))
        between = xi * self.left * mean**3 * (_WEIGHTS * (1 - nodes) ** 2 * heights).sum()
        return (to_mode + between) / self.sd**2


INNOVATIONS: dict[str, type[Innovations]] = {
    "normal": Innovations,
    "t": StudentInnovations,
    "skew_t": SkewStudentInnovations,
}
