"""Hamilton's autoregression, whose density depends on the regimes of earlier steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.chain.state_space import StateSpace
from pymc_nhms.components.component import Component
from pymc_nhms.data.formulas import parse_formula, quote
from pymc_nhms.families.density import Predictors
from pymc_nhms.families.family import Family, Guess
from pymc_nhms.families.real import Normal
from pymc_nhms.families.weighted_estimates import least_squares
from pymc_nhms.limits import MAX_STATES, check_count
from pymc_nhms.parameters.parameter import Parameter

# Keeps the variance of a presample finite, where the autoregression has no stationary law.
_LARGEST_CORRELATION = 0.9999


class SwitchingMean(Family):
    """An autoregression in the distance of a response from its regime's mean.

    ``y[t] - mu[S[t]] = sum over l of ar[S[t], l] * (y[t-l] - mu[S[t-l]]) + sigma[S[t]] * e[t]``.
    When the regime changes the level jumps at once, whereas under ``Normal("y ~ lag(y, 1)")`` it
    drifts to its new value. The chain has ``regimes ** (order + 1)`` states.

    Parameters
    ----------
    formula
        ``"y ~ 1"``: one response, and no terms.
    order
        The number of lags.
    **options
        As for :class:`Family`. ``shared=["ar", "sigma"]`` gives the model of Hamilton (1989).
    """

    def __init__(self, formula: str, *, order: int, **options: Any) -> None:
        self.memory, parsed = check_count("order", order), parse_formula(formula)
        if self.memory >= MAX_STATES:
            raise ValueError(f"order={order} makes more states than the limit of {MAX_STATES}.")
        if len(parsed.responses) != 1 or parsed.terms != ((),):
            raise ValueError(
                f"SwitchingMean takes one response and no terms, as in 'y ~ 1', not {formula!r}. "
                "Give the lags as order=; for covariates in the mean, use Normal."
            )
        y, lags = quote(parsed.responses[0]), list(range(1, self.memory + 1))
        self.parameters = (*Normal.parameters, Parameter("ar", dim="lag", labels=lags))
        self.carried = {"lags": parse_formula("0" + "".join(f" + lag({y}, {n})" for n in lags))}
        self.form = [
            f"Switching-mean form: {y}[t] - mu[S[t]] = sum over l = 1..{order} of "
            f"ar[S[t], l] ({y}[t-l] - mu[S[t-l]]) + sigma[S[t]] e[t]"
        ]
        super().__init__(formula, **options)
        self.arguments["order"] = self.memory

    @property
    def graph_key(self) -> tuple:
        return type(self), self.memory

    def combine(self, predictors: Sequence[Any]) -> Sequence[Any]:
        """Return the conditional mean and the log of sigma in each state."""
        mu, log_sigma, ar, lags = predictors
        xp = pt if isinstance(mu, TensorVariable) else np
        space = StateSpace.of_histories(mu.shape[0], self.regimes_read)
        history = space.history(xp.arange(space.size), self.regimes_read)
        now, earlier = history[:, 0], history[:, 1:]
        intercept = mu[now] - (ar[now] * mu[:, 0][earlier]).sum(axis=1, keepdims=True)
        return [intercept + (ar * lags).sum(axis=1, keepdims=True)[now], log_sigma[now]]

    def natural(self, predictors: Predictors) -> dict[str, TensorVariable]:
        mean, log_sigma = predictors
        return {"mu": mean, "sigma": pt.exp(log_sigma)}

    def distribution(self, **parameters: Any) -> TensorVariable:
        return pm.Normal.dist(**parameters)

    def start(self, y: np.ndarray, weights: np.ndarray, lags: np.ndarray) -> Guess:
        mu, scale = weights @ y, y.std()
        errors, columns = (y - mu[:, None]) / scale, (lags - y.mean()) / scale
        columns = np.vstack([np.ones(len(y)), columns])
        coefs = least_squares(columns, errors, weights)
        sigma = scale * np.sqrt((weights * (errors - coefs @ columns) ** 2).sum(axis=1))
        return {"mu": mu, "sigma": sigma, "ar": coefs[:, 1:]}


class PresampleDensity(Component):
    """The log density (histories, steps) of a step's lags, under each history of their regimes.

    It takes the predictors of :class:`SwitchingMean`, and leaves out a constant. Each value is
    predicted from those before it, as in the stationary autoregression of its own regime. That is
    exact if only the mean switches.
    """

    static_shapes = True

    def __init__(self, order: int, regimes: int) -> None:
        self.order, self.regimes = order, regimes
        self.histories = StateSpace.of_histories(regimes, order).size
        self.arguments, self.formulas = {"order": order, "regimes": regimes}, {}

    @property
    def graph_key(self) -> tuple:
        return type(self), self.order, self.regimes

    def graph(self, predictors: Sequence[TensorVariable], *data: TensorVariable) -> TensorVariable:
        mu, log_sigma, ar, lags = predictors
        space = StateSpace(self.regimes, self.histories)
        by_lag = space.history(np.arange(space.size), self.order)
        gaps, total = lags - mu[:, 0][by_lag], pt.zeros(())
        for lag, regimes in enumerate(by_lag.T):
            # The Durbin-Levinson recursion, run backwards: the best prediction from one lag fewer.
            last, ar = ar[:, -1:].clip(-_LARGEST_CORRELATION, _LARGEST_CORRELATION), ar[:, :-1]
            log_sigma = log_sigma - pt.log1p(-(last**2)) / 2
            errors, own = gaps[:, lag], log_sigma[:, 0][regimes]
            if lag + 1 < self.order:
                ar = (ar + last * ar[:, ::-1]) / (1 - last**2)
                errors -= (ar[regimes] * gaps[:, lag + 1 :]).sum(axis=1)
            total -= own + (errors * pt.exp(-own)) ** 2 / 2
        return total
