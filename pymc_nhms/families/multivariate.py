"""Responses that are jointly normal."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.components.component import Context
from pymc_nhms.data.formulas import parse_formula
from pymc_nhms.families import correlations
from pymc_nhms.families.density import Predictors
from pymc_nhms.families.family import Guess
from pymc_nhms.families.real import Normal
from pymc_nhms.families.spikes import resolved
from pymc_nhms.parameters.blocks import Block, Reported
from pymc_nhms.parameters.parameter import Parameter

_COVARIANCES = ("full", "diagonal", "shared")


class MvNormal(Normal):
    """Normal responses with means ``mu``, standard deviations ``sigma`` and correlations ``corr``.

    With lags, as in ``MvNormal("a + b ~ lag(a, 1) + lag(b, 1)")``, it is the switching vector
    autoregression. Where some responses are missing, the others keep their exact marginal density.
    A constant covariance matrix is also reported, as ``cov``.

    Parameters
    ----------
    formula, **options
        As for :class:`Family`.
    covariance
        "full", "diagonal" for no correlations, or "shared" for one full matrix in all regimes.
    """

    #: Whether each step has all of the responses or none.
    is_complete = False

    def __init__(
        self,
        formula: str,
        *,
        covariance: Literal["full", "diagonal", "shared"] = "full",
        **options: Any,
    ) -> None:
        if covariance not in _COVARIANCES:
            raise ValueError(f"covariance must be one of {_COVARIANCES}, not {covariance!r}.")
        names = parse_formula(formula).responses
        self.size = len(names)
        self.is_correlated = covariance != "diagonal" and self.size > 1
        if self.is_correlated:
            pairs = [f"{a}:{b}" for row, b in enumerate(names) for a in names[:row]]
            link = correlations.correlation_link(self.size)
            self.parameters += (Parameter("corr", link, dim="pair", labels=pairs),)
        super().__init__(formula, **options)
        self.arguments["covariance"] = covariance
        if covariance == "shared":
            self.shared = [*self.shared, *(parameter.name for parameter in self.parameters[1:])]

    @property
    def graph_key(self) -> tuple:
        return (type(self), self.size, self.is_complete) if self.is_correlated else (Normal,)

    def suited_to(self, y: np.ndarray, observed: np.ndarray) -> Self:
        suited = copy.copy(self)
        suited.is_complete = bool((observed == observed[:, :1]).all())
        return suited

    def blocks(self, context: Context) -> list[Block]:
        blocks, y = super().blocks(context), self.read(context.table)[:, context.rows]
        y = y[:, ~np.isnan(y).any(axis=0)]
        if self.is_correlated and y.shape[1] > self.size and np.ptp(y, axis=1).all():
            scores = (y.T - y.mean(axis=1)) / y.std(axis=1)
            unexplained = np.abs(np.linalg.qr(scores, mode="r").diagonal()) / np.sqrt(len(scores))
            for place in np.flatnonzero(resolved(unexplained) == 0):
                raise ValueError(
                    f"The response {self.responses[place]!r} is a combination of those before it, "
                    "as the last of some shares that add up to 1 is. Drop it."
                )
        return blocks

    def block(
        self, parameter: Parameter, context: Context, kind: type[Block] = Block, **settings: Any
    ) -> Block:
        if parameter.name != "corr":
            return super().block(parameter, context, **settings)
        centre = np.zeros(len(parameter.labels))
        return super().block(parameter, context, correlations.CorrelationBlock, centre=centre)

    def _whitened(
        self, predictors: Predictors, y: TensorVariable, observed: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable]:
        """Return each response's z-score and log density, given the observed ones before it."""
        mu, log_sigma, free = predictors
        scores = pt.switch(observed, (y - mu) * pt.exp(-log_sigma), 0.0)
        factor = correlations.cholesky_factor(self.size, free.mT)
        if free.type.shape[2] != 1:
            inverse, gains = self._whitening(factor, observed[0].T)
            scores = _by_step(inverse.swapaxes(0, 1), scores)
        else:
            inverse, gains = self._whitening(factor)
            unmixed, scores = scores, inverse[:, 0] @ scores
            if not self.is_complete:
                steps, seen, pattern = _incomplete(observed[0])
                inverse, own = self._whitening(factor, seen)
                redone = _by_step(inverse.swapaxes(0, 1)[pattern], unmixed[..., steps])
                scores = scores[..., steps].set(redone)
                gains = pt.broadcast_to(gains, scores.shape)[..., steps].set(own[..., pattern])
        return scores, gains - log_sigma - 0.5 * np.log(2 * np.pi) - 0.5 * scores**2

    def _whitening(
        self, factor: TensorVariable, seen: TensorVariable | None = None
    ) -> tuple[TensorVariable, TensorVariable]:
        """Invert factors (K, n or 1, d, d), for the responses ``seen`` (n, d) or else for all.

        Also returns the logs of the inverses' diagonals, (K, d, n).
        """
        identity = np.eye(self.size)
        if seen is not None:
            # A missing response that is independent of the others leaves them their marginal law.
            both = seen[:, :, None] & seen[:, None, :]
            factor = pt.linalg.cholesky(pt.switch(both, factor @ factor.mT, identity))
        inverse = pt.linalg.solve_triangular(factor, identity, lower=True, b_ndim=2)
        return inverse, pt.log((inverse * identity).sum(axis=3)).mT

    def graph(self, predictors: Predictors, *data: TensorVariable) -> TensorVariable:
        if not self.is_correlated:
            return super().graph(predictors, *data)
        y, observed = data
        return pt.switch(observed, self._whitened(predictors, y, observed)[1], 0).sum(axis=1)

    def logp(self, predictors: Predictors, y: TensorVariable) -> TensorVariable:
        if not self.is_correlated:
            return super().logp(predictors, y)
        return self._whitened(predictors, y, ~pt.isnan(y))[1]

    def cdf(self, predictors: Predictors, y: TensorVariable) -> tuple[Any, Any]:
        if not self.is_correlated:
            return super().cdf(predictors, y)
        at = pt.erfc(-self._whitened(predictors, y, ~pt.isnan(y))[0] / np.sqrt(2)) / 2
        return at, at

    def margin(self, predictors: Sequence[np.ndarray], place: int) -> tuple[Any, list[np.ndarray]]:
        return Normal("y ~ 1").margin(predictors[:2], place)

    def draw(self, predictors: Predictors) -> TensorVariable:
        if not self.is_correlated:
            return super().draw(predictors)
        mu, log_sigma, free = predictors
        noise = pm.Normal.dist(shape=mu.T.shape)[:, None]
        mixed = (correlations.cholesky_factor(self.size, free.T) * noise).sum(axis=2)
        return mu + pt.exp(log_sigma) * mixed.T

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        return {**super().start(y, weights), "corr": np.zeros(self.size * (self.size - 1) // 2)}

    def start_coefs(
        self,
        blocks: Sequence[Block],
        matrices: Sequence[Any],
        y: np.ndarray,
        observed: np.ndarray,
        weights: np.ndarray,
    ) -> list[np.ndarray]:
        coefs = super().start_coefs(blocks, matrices, y, observed, weights)
        if self.is_correlated:
            errors = observed * (y - (coefs[0] if matrices[0] is None else coefs[0] @ matrices[0]))
            products = (errors * weights[:, None]) @ errors.mT
            sizes = np.sqrt(products.diagonal(axis1=1, axis2=2))
            rows, columns = np.tril_indices(self.size, -1)
            # Shrunk a little, so that a regime with few rows still starts from a regular matrix.
            guess = 0.999 * products[:, rows, columns] / (sizes[:, rows] * sizes[:, columns])
            coefs[2] = blocks[2].level(blocks[2].linked(guess))
        return coefs

    def spread(self, **parameters: np.ndarray) -> np.ndarray:
        """Return each response's standard deviation given the ones before it."""
        if not self.is_correlated:
            return parameters["sigma"]
        factor = correlations.factor_of(self.size, parameters["corr"])
        return parameters["sigma"] * resolved(factor.diagonal(axis1=-2, axis2=-1))

    def derived_coords(self, blocks: Sequence[Block]) -> Mapping[str, Sequence]:
        return {self.prefixed("other_response"): self.responses} if self._has_cov(blocks) else {}

    def derived(
        self, blocks: Sequence[Block], coefs: Sequence[np.ndarray]
    ) -> Mapping[str, Reported]:
        if not self._has_cov(blocks):
            return {}
        sigma, corr = (block.report(c) for block, c in zip(blocks[1:], coefs[1:], strict=True))
        matrix = correlations.correlation_matrix(self.size, corr.values)
        cov = sigma.values[..., None] * matrix * sigma.values[..., None, :]
        return {self.prefixed("cov"): Reported((*sigma.dims, *self.derived_coords(blocks)), cov)}

    def _has_cov(self, blocks: Sequence[Block]) -> bool:
        return self.is_correlated and blocks[1].is_constant and blocks[2].is_constant


def _by_step(matrices: TensorVariable, vectors: TensorVariable) -> TensorVariable:
    """Multiply matrices (steps, K, d, d) into vectors (K, d, steps)."""
    return (matrices * vectors.transpose(2, 0, 1)[:, :, None]).sum(axis=3).transpose(1, 2, 0)


def _incomplete(observed: TensorVariable) -> tuple[TensorVariable, ...]:
    """Return the steps that lack a response, their distinct masks (masks, d), and each one's."""
    # Step 0 keeps the arrays from being empty, and its join has all this computed only once.
    steps = pt.concatenate([[0], 1 + pt.flatnonzero(~observed[:, 1:].all(axis=0))])
    return steps, *pt.unique(observed.T[steps], axis=0, return_inverse=True)
