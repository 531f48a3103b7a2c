"""A family's graphs: its log density, its distribution function, its mean and its draws."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments import mean
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_nhms.components.compilation import without_checks
from pymc_nhms.components.component import Component
from pymc_nhms.data.formulas import Formula
from pymc_nhms.parameters.parameter import Parameter
from pymc_nhms.supports import REAL, Support

type Predictors = Sequence[TensorVariable]
type Terms = list[tuple[Any, Any]]
"""Pairs (coefficient, statistic) whose products add up to a log density."""


class Density(Component):
    """The half of a family that computes. Predictors are (states, width, steps or 1).

    They come in the order of ``parameters`` and then of ``carried``: columns of the table that the
    density needs, such as a number of trials, each as a formula with one term for each column.
    """

    parameters: tuple[Parameter, ...]
    carried: Mapping[str, Formula] = {}
    support: Support = REAL

    @property
    def lowest(self) -> float:
        """Zero if no response is negative, and else minus infinity."""
        negatives = -(2.0 ** np.arange(-20, 21))
        return -np.inf if np.any(self.support.contains(negatives)) else 0.0

    def distribution(self, *args: Any, **parameters: Any) -> TensorVariable:
        """Return the PyMC distribution, as ``pm.Normal.dist(...)``, for parameters by name."""
        raise NotImplementedError

    def terms(self, *args: Any, **parameters: Any) -> Terms:
        """Return the log density of ``y``, the first argument, through sufficient statistics.

        This is optional, and only for speed: with constant coefficients, all the responses take
        one matrix product.
        """
        return []

    def combine(self, predictors: Sequence[Any]) -> Sequence[Any]:
        """Return what :meth:`natural` takes, for each state. Must work on arrays and tensors.

        Only a family with ``memory`` has anything to do here.
        """
        return predictors

    def natural(self, predictors: Predictors) -> dict[str, TensorVariable]:
        """Return the arguments of :meth:`distribution`, from predictors on the link scale."""
        pairs = zip(self.parameters, predictors, strict=False)
        values = {p.name: p.link.symbolic_inverse(predictor) for p, predictor in pairs}
        return values | dict(zip(self.carried, predictors[len(values) :], strict=False))

    def elementwise(
        self, function: Callable, predictors: Predictors, y: TensorVariable
    ) -> TensorVariable:
        """Apply ``pm.logp`` or ``pm.logcdf`` to each response, state and step."""
        # On scalars first: mixtures and truncated laws go wrong on broadcast parameters.
        scalars, value = [pt.dscalar() for _ in predictors], pt.dscalar()
        result = without_checks(function(self.distribution(**self.natural(scalars)), value))
        return vectorize_graph(result, dict(zip([*scalars, value], [*predictors, y], strict=True)))

    def logp(self, predictors: Predictors, y: TensorVariable) -> TensorVariable:
        """Return log densities (states, responses, steps), from combined predictors.

        ``y`` is (1, responses, steps), and NaN where missing; the result there means nothing.
        Each response is taken given the state and the responses before it.
        """
        if terms := self.terms(y, **self.natural(predictors)):
            return pt.add(*(pt.switch(pt.eq(s, 0), 0.0, c * s) for c, s in terms))
        return self.elementwise(pm.logp, predictors, y)

    def cdf(
        self, predictors: Predictors, y: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable]:
        """Return P(Y < y) and P(Y <= y), in the shape and the sense of :meth:`logp`."""
        at = pt.exp(self.elementwise(pm.logcdf, predictors, y))
        if not self.support.is_discrete:
            # Amounts that can be zero may have an atom there.
            return at if self.lowest else pt.switch(y > 0, at, 0.0), at
        return pt.maximum(at - pt.exp(self.logp(predictors, y)), 0.0), at

    def mean(self, predictors: Predictors) -> TensorVariable:
        """Return the means. Where PyMC knows none, callers integrate :meth:`cdf`."""
        return self.elementwise(lambda law, _: mean(law), predictors, pt.zeros(()))

    def variance(self, predictors: Predictors) -> TensorVariable:
        """Return the variances. This is optional, and only for a result's ``volatility``."""
        raise NotImplementedError

    def resultant(self, predictors: Predictors) -> tuple[TensorVariable, TensorVariable]:
        """Return the means of an angle's cosine and sine. Without them, callers integrate."""
        raise NotImplementedError

    def margin(self, predictors: Sequence[np.ndarray], place: int) -> tuple[Any, list[np.ndarray]]:
        """Return the family and combined predictors (any, width, ...) of one response by itself."""
        runs_over_responses = [parameter.dim is None for parameter in self.parameters]
        return self, [
            p[:, place, None] if is_own and p.shape[1] > 1 else p
            for p, is_own in zip_longest(predictors, runs_over_responses[: len(predictors)])
        ]

    def graph(self, predictors: Predictors, *data: TensorVariable) -> TensorVariable:
        """Return log densities (states, steps), from ``y`` and its mask (1, responses, steps)."""
        (y, observed), combined = data, self.combine(predictors)
        if terms := self.terms(y, **self.natural(combined)):
            return summed(terms, observed)
        return pt.switch(observed, self.logp(combined, y), 0).sum(axis=1)

    def draw(self, predictors: Predictors) -> TensorVariable:
        """Return random responses (responses, n) from combined predictors (width, n)."""
        return self.distribution(**self.natural(predictors))


def drawn_responses(family: Density, predictors: Predictors) -> TensorVariable:
    """Return the graph of a family's draws, for :func:`numpy_function`."""
    return family.draw(predictors).astype("float64")


def observed_density(family: Density, inputs: list) -> TensorVariable:
    """Return :meth:`Density.logp` of the predictors and responses, as 0 where those are NaN."""
    *predictors, y = inputs
    return pt.switch(pt.isnan(y), 0.0, family.logp(predictors, y))


def summed(terms: Terms, observed: TensorVariable) -> TensorVariable:
    """Add up the terms over the observed responses."""
    coefficients, statistics, parts = [], [], []
    for coefficient, statistic in terms:
        if isinstance(coefficient, TensorVariable) and coefficient.type.shape[-1] == 1:
            coefficients.append(coefficient)
            statistics.append(pt.switch(observed, 2 * statistic, np.float64(0)))
        else:
            counts = observed & pt.neq(statistic, 0)
            parts.append(pt.switch(counts, coefficient * statistic, 0).sum(axis=1))
    if coefficients:
        # The log of a probability of 0 must give 0 where its statistic is 0, and -inf elsewhere.
        # The lowest float does both, since the doubled statistic makes it overflow.
        halves = pt.maximum(pt.concatenate(coefficients, axis=1)[:, :, 0] / 2, np.finfo(float).min)
        parts.append(pt.dot(halves, pt.concatenate(statistics, axis=1)[0]))
    return sum(parts[1:], start=parts[0])
