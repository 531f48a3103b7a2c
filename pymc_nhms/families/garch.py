"""Markov-switching GARCH, in the form of Haas, Mittnik and Paolella (2004)."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_nhms.components.component import Context
from pymc_nhms.components.numpy_functions import numpy_function
from pymc_nhms.data.formulas import lagged
from pymc_nhms.data.tables import Table
from pymc_nhms.families.density import Predictors
from pymc_nhms.families.family import Guess
from pymc_nhms.families.innovations import INNOVATIONS, Innovations
from pymc_nhms.families.recursive import RecursiveFamily
from pymc_nhms.families.weighted_estimates import weighted_moments
from pymc_nhms.parameters.blocks import Block, Reported
from pymc_nhms.parameters.links import LOG, LOGIT, WEIGHT, Link
from pymc_nhms.parameters.parameter import Parameter

# Returns are all but uncorrelated from one row to the next. Prices are correlated more than this,
# or more than half of it in a short series.
_LIKE_PRICES = 0.9
_FEWEST_TO_TELL = 30


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightBlock(Block):
    """A weight that is often 0 at the optimum, where an interval on the link scale says nothing."""

    @property
    def interval_link(self) -> Link:
        return WEIGHT


class GARCH(RecursiveFamily):
    """Returns whose variance follows a GARCH(1, 1) recursion in each regime.

    With ``e`` the last value less its mean ``mu``, the variance is
    ``h = omega + (alpha + gamma * (e < 0)) * e**2 + beta * h``. Every regime runs its recursion on
    every row, from its unconditional variance. A missing return counts as its expected square.

    Parameters
    ----------
    formula, **options
        As for :class:`Family`. ``"ret ~ 0"`` has no mean, and ``omega="~ x"`` is on the log scale.
    asymmetric
        Whether falls raise the variance by ``gamma`` more than rises do, as in GJR.
    innovations
        "normal", "t" with ``nu`` degrees of freedom, or "skew_t", which also has the skewness
        ``xi``: under 1 for a long left tail. All have variance 1.
    """

    collapse_advice = "Returns that are exactly 0 on days without trading should be made missing."
    #: The variance of each response, over all its rows.
    pooled: Any = 1.0

    def __init__(
        self,
        formula: str,
        *,
        asymmetric: bool = False,
        innovations: Literal["normal", "t", "skew_t"] = "normal",
        **options: Any,
    ) -> None:
        if innovations not in list(INNOVATIONS):
            raise ValueError(f"innovations must be one of {[*INNOVATIONS]}, not {innovations!r}.")
        if asymmetric not in (True, False):
            raise ValueError(f"asymmetric must be True or False, not {asymmetric!r}.")
        self._kind, self._is_asymmetric = INNOVATIONS[innovations], bool(asymmetric)
        self.parameters = (
            Parameter("mu", role="location"),
            Parameter("omega", LOG),
            Parameter("alpha", LOGIT),
            *[Parameter("gamma", LOG)] * self._is_asymmetric,
            Parameter("beta", LOGIT),
            *self._kind.parameters,
        )
        super().__init__(formula, **options)
        for name in sorted(options.keys() & {p.name for p in self.parameters[2:]}):
            raise ValueError(
                f"Of a GARCH's parameters only the mean and omega take terms, not {name}."
            )
        self.arguments |= {"asymmetric": self._is_asymmetric, "innovations": innovations}
        weight = "(alpha + gamma [e[t-1] < 0])" if asymmetric else "alpha"
        self.form = [f"h[t] = omega + {weight} e[t-1]^2 + beta h[t-1]"]

    @property
    def graph_key(self) -> tuple:
        return type(self), self._kind, self._is_asymmetric

    # The state is the variance less the row's own omega, which may have terms.

    def first_state(self, omega: Any, **parameters: Any) -> TensorVariable:
        persistence = self.persistence_of(**parameters)
        return omega * pt.switch(persistence < 1, persistence / (1 - persistence), np.nan)

    def next_state(self, state: Any, y: Any, **p: Any) -> TensorVariable:
        weight = p["alpha"] + (p["gamma"] * (y < p["mu"]) if self._is_asymmetric else 0.0)
        return weight * (y - p["mu"]) ** 2 + p["beta"] * (p["omega"] + state)

    def state_after_gap(self, state: Any, omega: Any, **parameters: Any) -> TensorVariable:
        return self.persistence_of(**parameters) * (omega + state)

    def _innovations(self, parameters: Mapping[str, Any]) -> Innovations:
        return self._kind(*(parameters[p.name] for p in self._kind.parameters))

    def persistence_of(self, alpha: Any, beta: Any, gamma: Any = None, **others: Any) -> Any:
        """Return the persistence from scalar tensors of the parameters."""
        return (
            alpha + beta + (0.0 if gamma is None else gamma * self._innovations(others).downside())
        )

    def logp(self, predictors: Predictors, y: TensorVariable) -> TensorVariable:
        named = self.natural(predictors)
        return self._innovations(named).logp(y - named["mu"], self.variance(predictors))

    def cdf(self, predictors: Predictors, y: TensorVariable) -> tuple[Any, Any]:
        named = self.natural(predictors)
        at = self._innovations(named).cdf((y - named["mu"]) / pt.sqrt(self.variance(predictors)))
        return at, at

    def mean(self, predictors: Predictors) -> TensorVariable:
        return predictors[0]

    def variance(self, predictors: Predictors) -> TensorVariable:
        return pt.exp(predictors[1]) + predictors[-1]

    def draw(self, predictors: Predictors) -> TensorVariable:
        sd = pt.sqrt(self.variance(predictors))
        return predictors[0] + sd * self._innovations(self.natural(predictors)).draw(sd.shape)

    def fitted_to(self, table: Table) -> Self:
        fitted, y = copy.copy(self), np.ma.masked_invalid(self.read(table))
        fitted.pooled = y.var(axis=1).filled(1.0)
        return fitted

    def check_sample(self, name: str, y: np.ndarray) -> None:
        super().check_sample(name, y)
        mean = self.formulas["mu"]
        if len(y) < _FEWEST_TO_TELL or mean.inputs:
            return
        centred, is_positive = y - y.mean(), y.min() > 0
        correlation = centred[1:] @ centred[:-1] / (centred @ centred)
        if correlation > _LIKE_PRICES / (1 + is_positive) or (is_positive and mean.is_zero):
            why = "is always positive" if is_positive else "stays close to its last value"
            raise ValueError(
                f"The response {name!r} {why}, like a price, but GARCH models returns. Take "
                f"100 * np.log(prices).diff(), or put {lagged(name, 1)} in the mean."
            )

    def block(
        self, parameter: Parameter, context: Context, kind: type[Block] = Block, **settings: Any
    ) -> Block:
        if parameter.name not in ("alpha", "gamma", "beta"):
            return super().block(parameter, context, **settings)
        return replace(super().block(parameter, context, WeightBlock, **settings), may_vanish=True)

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        mean, sd = weighted_moments(y, weights)
        reaction = {"alpha": 0.03, "gamma": 0.1} if self._is_asymmetric else {"alpha": 0.08}
        guess = {"mu": mean, "omega": 0.05 * sd**2, "beta": 0.87, "nu": 8.0, "xi": 1.0}
        return guess | reaction

    def persistence(self, linked: Sequence[np.ndarray]) -> np.ndarray:
        """Return the share of a variance that is expected to last a step, from linked constants."""
        flat = [x.ravel() for x in np.broadcast_arrays(*linked[2:])]
        function = numpy_function(self, _persistence, [(None,)] * len(flat))
        with np.errstate(all="ignore"):
            return function(*flat).reshape(linked[2].shape)

    def spread(self, **p: np.ndarray) -> np.ndarray:
        """Return the scale that a regime settles at among the data's shocks."""
        reaction = p["alpha"] + p.get("gamma", 0.0) / 2
        with np.errstate(divide="ignore"):
            variance = (p["omega"] + reaction * self.pooled) / (1 - p["beta"])
        # With nu near 2 the variance lies in the far tails, around a spike.
        return np.sqrt(variance * (1 - 2 / p.get("nu", np.inf)))

    def derived(
        self, blocks: Sequence[Block], coefs: Sequence[np.ndarray]
    ) -> Mapping[str, Reported]:
        values = blocks[2].shaped(self.persistence(coefs))
        return {self.prefixed("persistence"): Reported(tuple(blocks[2].coords), values, WEIGHT)}

    @property
    def capped(self) -> int:
        return [parameter.name for parameter in self.parameters].index("beta")

    def cap(self, linked: Sequence[TensorVariable]) -> TensorVariable:
        return 1 - _persistence(self, list(linked[2:]), beta=0.0)

    def fault(self, coefs: Sequence[np.ndarray]) -> str:
        if (highest := np.nanmax(self.persistence(coefs), initial=0)) < 1:
            return ""
        return (
            f"{self.prefixed('persistence')} is {highest:.4g}, but must be under 1, since each "
            "regime starts at its unconditional variance. Lower alpha, gamma or beta."
        )

    def caution(self, coefs: Sequence[np.ndarray], rows: int) -> str:
        persistence = self.persistence(coefs).max(axis=(1, 2))
        if (1 - persistence.max()) * rows > 1:
            return ""
        return (
            f"The persistence of regime {persistence.argmax()} runs to 1 ({persistence.max():.6f}):"
            " within these data its variance never returns to a level. Forecasts of a few steps "
            "hold, but its unconditional variance and standard errors do not. A break in the level "
            "of volatility does this: try another regime, or terms in omega."
        )


def _persistence(family: GARCH, linked: list[TensorVariable], **held: float) -> TensorVariable:
    scalars = [pt.dscalar() for _ in linked]
    pairs = zip(family.parameters[2:], scalars, strict=True)
    total = family.persistence_of(**{p.name: p.link.symbolic_inverse(x) for p, x in pairs} | held)
    return vectorize_graph(total, dict(zip(scalars, linked, strict=True)))
