"""The posterior as a function of one vector, in which it is close to a standard normal.

It comes in two forms. Called with an array, it uses the likelihood that a fit has compiled already.
As one whole graph it takes far longer to compile, but runs under JAX and on many threads at once.
"""

from collections.abc import Callable
from dataclasses import astuple
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.components.compilation import nopython
from pymc_nhms.estimation.posterior_mode import laplace_axes
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.priors import Prior
from pymc_nhms.priors.pieces import data
from pymc_nhms.sampling.effect_coordinates import Conditional, approximate_effects, effect_places
from pymc_nhms.sampling.space import Space
from pymc_nhms.specification.problem import Problem
from pymc_nhms.to_pymc.loglik_graph import one_step_terms, with_data_computed

# Every sampler starts its chains uniformly within one unit of zero: here, this many deviations.
DISPERSION = 2.0


class Target:
    """The log posterior of one problem, up to a constant, standardised around ``mode``."""

    def __init__(self, problem: Problem, prior: Prior, mode: np.ndarray) -> None:
        self.problem, self.prior, self.space = problem, prior, Space(prior)
        axes = laplace_axes(Likelihood(problem), prior, mode)
        self.conditional: Conditional | None = None
        if prior.effects:
            mode, axes, self.conditional, *_ = approximate_effects(problem, prior, mode, axes)
            self._owner, scales = effect_places(prior)
            self._sd_places = np.concatenate([prior.places(e.sd) for e in prior.effects])[scales]
        self.origin, directions = self.space.locate(mode, axes)
        self.directions = DISPERSION * directions
        self.size = self.space.size + (len(self._sd_places) if prior.effects else 0)
        self._given = prior.effects.conditional_problem(problem)
        # Each has buffers of its own, so there come to be as many as there are threads.
        self._idle: list[Likelihood] = []

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_prior_functions"} | {"_idle": []}

    def to_coefs(self, vectors: np.ndarray) -> np.ndarray:
        """Return the coefficients, with any random effects, for ``vectors`` (n, size)."""
        own, noise = np.split(vectors, [self.space.size], axis=1)
        coefs = self.space.to_coefs(self.origin + own @ self.directions)[0]
        if self.conditional is None:
            return coefs
        log_sd = coefs[:, self._sd_places]
        effects = self.conditional.effects(DISPERSION * own, DISPERSION * noise, log_sd)[0]
        return np.where(self._owner >= 0, effects[:, self._owner], coefs)

    @np.errstate(all="ignore")
    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value and its gradient. Several threads may call this at once."""
        try:
            likelihood = self._idle.pop()
        except IndexError:
            likelihood = Likelihood(self._given)
        forward, backward = self._prior_functions
        coefs, density = forward(vector)
        value = density + likelihood.value(coefs)
        gradient = backward(vector, likelihood.gradient())[0]
        self._idle.append(likelihood)
        return value, gradient

    def prepare(self) -> None:
        """Compile whatever a call needs, before a sampler's threads or processes each would."""
        self(np.zeros(self.size))

    @cached_property
    def _prior_functions(self) -> tuple[Callable, Callable]:
        """From a vector to the likelihood's coefficients and the log prior, and gradients back."""
        if not self.space.is_normal:
            vector, cotangent = pt.dvector(), pt.dvector()
            coefs, density = self._prior_graph(vector)
            if self.prior.effects:
                coefs = coefs[data(self.prior.effects.source, 0)]
            gradient = pt.grad(density, vector, known_grads={coefs: cotangent})
            return nopython([vector], [coefs, density]), nopython([vector, cotangent], [gradient])

        centre, *moved = self.to_coefs(np.eye(self.size + 1, self.size, -1))
        moves = np.where(np.isfinite(centre), np.subtract(moved, centre), 0.0)
        slope, curvature = self.directions @ self.origin, self.directions @ self.directions.T
        return (
            lambda x: (centre + x @ moves, -x @ (slope + curvature @ x / 2)),
            lambda x, d_coefs: (moves @ d_coefs - slope - curvature @ x,),
        )

    def _prior_graph(self, vector: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        count = self.space.size
        values, density = self.space.graph(
            data(self.origin) + vector[:count] @ data(self.directions)
        )
        coefs = self.prior.write(values)
        if self.conditional is None:
            return coefs, density
        log_sd, owner = coefs[data(self._sd_places, 0)], self._owner
        shared = Conditional(*(data(array, 0) for array in astuple(self.conditional)))
        z, noise = DISPERSION * vector[:count], DISPERSION * vector[count:]
        effects, variance = shared.effects(z, noise, log_sd, pt)
        density += (pt.log(variance) / 2 - log_sd - (effects * pt.exp(-log_sd)) ** 2 / 2).sum()
        return coefs + effects[data(owner, 0)] * data(1.0 * (owner >= 0), 0), density

    def graph(self, vector: TensorVariable) -> TensorVariable:
        """Return the value as one whole graph."""
        (coefs, density), effects = self._prior_graph(vector), self.prior.effects
        moving = [*(own.block for own in self.prior.blocks), *(e.values for e in effects)]
        parts = {block.name: coefs[effects.layout.spans[block.name]] for block in moving}
        total = density + one_step_terms(self.problem, effects, parts).sum()
        return with_data_computed(total, [vector])
