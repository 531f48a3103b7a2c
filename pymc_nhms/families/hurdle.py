"""Amounts that are often exactly zero, such as daily rain."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import gammaincc

from pymc_nhms.data.tables import Table
from pymc_nhms.families.density import Predictors, Terms
from pymc_nhms.families.family import Family, Guess
from pymc_nhms.families.positive import Gamma, gamma_start, gamma_terms, shape_and_rate
from pymc_nhms.families.spikes import resolved
from pymc_nhms.families.weighted_estimates import inside_unit, normalised
from pymc_nhms.parameters.blocks import Block, Reported
from pymc_nhms.parameters.links import LOG, LOGIT
from pymc_nhms.parameters.parameter import Parameter
from pymc_nhms.supports import NON_NEGATIVE

# A Gamma with less than this above the threshold is a spike on the threshold itself.
_LEAST_TAIL = 1e-30


class HurdleGamma(Family):
    """Amounts that are positive with probability ``psi``, and then Gamma(``mu``, ``sigma``).

    Parameters
    ----------
    formula, **options
        As for :class:`Family`.
    wet
        Amounts under this count as 0, and the Gamma is truncated there, so that none is simulated.
        ``mu`` and ``sigma`` are then the mean and standard deviation before truncation, and the
        mean of the wet amounts is reported as ``wet_mean``.
    """

    parameters = (*Gamma.parameters, Parameter("psi", LOGIT))
    support = NON_NEGATIVE
    silencing = ("psi",)
    collapse_advice = (
        "A gauge's smallest step often causes this: count small amounts as dry, as with wet=1."
    )

    def __init__(self, formula: str, *, wet: float | None = None, **options: Any) -> None:
        super().__init__(formula, **options)
        if wet is not None and not (isinstance(wet, Real) and 0 <= float(wet) < np.inf):
            raise ValueError(f"wet must be an amount of at least 0, not {wet!r}.")
        self.wet = float(wet or 0.0)
        self.arguments["wet"] = self.wet or None

    @property
    def graph_key(self) -> tuple:
        return type(self), self.wet

    def read(self, table: Table) -> np.ndarray:
        y = super().read(table)
        # The slack keeps an amount of exactly `wet` that was stored in single precision.
        return np.where(y < self.wet * (1 - 1e-6), 0.0, np.maximum(y, self.wet))

    def check_sample(self, name: str, y: np.ndarray) -> None:
        if len(np.unique(y[y > 0])) == 1:
            bound = f"of at least wet={self.wet:g}" if self.wet else "above 0"
            raise ValueError(
                f"The response {name!r} has fewer than two different amounts {bound}, which leaves "
                "nothing to fit a Gamma to. Drop it, or use Bernoulli for its occurrence alone."
            )

    def informative(self, y: np.ndarray) -> list[np.ndarray]:
        return [y > 0, y > 0, ~np.isnan(y)]

    def distribution(self, psi: Any, **parameters: Any) -> TensorVariable:
        if self.wet:
            raise NotImplementedError("PyMC has no hurdle distribution with a truncated Gamma.")
        return pm.HurdleGamma.dist(psi, **parameters)

    def _tail(self, mu: Any, sigma: Any, amount: Any) -> TensorVariable:
        alpha, beta = shape_and_rate(mu, sigma)
        return pt.gammaincc(alpha, beta * amount)

    def terms(self, y: TensorVariable, mu: Any, sigma: Any, psi: Any) -> Terms:
        is_wet = y > 0
        (constant, _), by_log, (rate, _) = gamma_terms(pt.switch(is_wet, y, 1.0), mu, sigma)
        if self.wet:
            constant -= pt.log(self._tail(mu, sigma, self.wet))
        return [(pt.log1p(-psi), ~is_wet), (pt.log(psi) + constant, is_wet), by_log, (rate, y)]

    def cdf(self, predictors: Predictors, y: TensorVariable) -> tuple[Any, Any]:
        mu, sigma, psi = self.natural(predictors).values()
        at = 1 - psi * self._tail(mu, sigma, pt.maximum(y, self.wet)) / self._tail(
            mu, sigma, self.wet
        )
        return pt.switch(y > 0, at, 0.0), at

    def draw(self, predictors: Predictors) -> TensorVariable:
        mu, sigma, psi = self.natural(predictors).values()
        if not self.wet:
            return pm.Bernoulli.dist(psi) * pm.Gamma.dist(mu=mu, sigma=sigma)
        alpha, beta = shape_and_rate(mu, sigma)
        tail = (1 - pm.Uniform.dist(shape=mu.shape)) * self._tail(mu, sigma, self.wet)
        return pm.Bernoulli.dist(psi) * pt.maximum(pt.gammainccinv(alpha, tail) / beta, self.wet)

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        wet = np.compress(y > 0, weights, axis=1)
        # Where it never rains, the amounts have no parameters, and any values will do.
        unused = dict.fromkeys(["mu", "sigma"], self.wet or 1.0)
        amounts = gamma_start(y[y > 0], normalised(wet)) if wet.size else unused
        return {**amounts, "psi": inside_unit(wet.sum(1), len(y))}

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.cbrt(y)

    def spread(self, **parameters: np.ndarray) -> np.ndarray:
        """Return the wet amounts' standard deviation over their mean."""
        with np.errstate(all="ignore"):
            alpha, beta = shape_and_rate(parameters["mu"], parameters["sigma"])
            tail, first, second = (gammaincc(alpha + n, beta * self.wet) for n in range(3))
            variation = np.sqrt((1 + 1 / alpha) * second * tail / first**2 - 1)
        return np.where(tail > _LEAST_TAIL, resolved(variation), 0.0)

    def derived(
        self, blocks: Sequence[Block], coefs: Sequence[np.ndarray]
    ) -> Mapping[str, Reported]:
        if not (self.wet and blocks[0].is_constant and blocks[1].is_constant):
            return {}
        mu, sigma = blocks[0].report(coefs[0]), blocks[1].report(coefs[1])
        with np.errstate(all="ignore"):
            alpha, beta = shape_and_rate(mu.values, sigma.values)
            gain = gammaincc(alpha + 1, beta * self.wet) / gammaincc(alpha, beta * self.wet)
        return {self.prefixed("wet_mean"): Reported(mu.dims, mu.values * gain, LOG)}


class Rainfall(HurdleGamma):
    """:class:`HurdleGamma`, also reported as in equation (18) of Ailliot and Pene.

    There ``pi`` is the probability of rain, ``alpha`` the Gamma's shape and ``beta`` its rate.
    Each is reported unless it depends on a covariate.
    """

    @property
    def graph_key(self) -> tuple:
        return HurdleGamma, self.wet

    def derived(
        self, blocks: Sequence[Block], coefs: Sequence[np.ndarray]
    ) -> Mapping[str, Reported]:
        mu, sigma, psi = (block.report(c) for block, c in zip(blocks, coefs, strict=True))
        reported = {self.prefixed("pi"): psi} if blocks[2].is_constant else {}
        if blocks[0].is_constant and blocks[1].is_constant:
            pairs = zip(("alpha", "beta"), shape_and_rate(mu.values, sigma.values), strict=True)
            reported |= {self.prefixed(name): Reported(mu.dims, v, LOG) for name, v in pairs}
        return reported | dict(super().derived(blocks, coefs))
