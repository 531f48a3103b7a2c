"""Coordinates in which random effects are nearly standard normal, however much data each has.

Centred effects suit long sequences and non-centred ones short. Here each is measured from its
approximate conditional mean, in conditional standard deviations, which covers both. A poor
approximation costs speed, never correctness: the change of variables is exact.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from pymc_nhms.estimation.posterior_mode import whitened
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.priors import Prior
from pymc_nhms.priors.pieces import places
from pymc_nhms.search.covariance import NUDGE
from pymc_nhms.specification.problem import Problem

_ROUNDS, _ITERATIONS = 5, 40
_SD_OF_LOG_SD = 0.3


@dataclass(frozen=True, eq=False)
class Conditional:
    """A quadratic log-likelihood for each of the U free effects.

    With the other parameters at standardised values z, it has the curvature ``information`` (U,)
    and at zero the slope ``score - z @ coupling``. ``scales`` (U,) says whose sd each effect has.
    """

    information: Any
    score: Any
    coupling: Any
    scales: Any

    def effects(self, z: Any, noise: Any, log_sd: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """Return the effects (..., U) for ``noise``, and their conditional variances."""
        variance = 1 / (self.information + xp.exp(-2 * log_sd))
        return variance * (self.score - z @ self.coupling) + xp.sqrt(variance) * noise, variance


class JointMode(NamedTuple):
    """A mode's ``coefs``, with the effects at zero, and ``axes`` one standard deviation long.

    ``effects`` is what the effects add to ``coefs`` there. ``value`` is the log posterior density,
    with the effects integrated out by Laplace's approximation.
    """

    coefs: np.ndarray
    axes: np.ndarray
    conditional: Conditional
    effects: np.ndarray
    value: float


def effect_places(prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Return which free effect each coefficient is, or -1, and which sd each effect has."""
    layout, scales = prior.effects.layout, np.zeros(0, int)
    owner = np.full(layout.size, -1)
    for effect in prior.effects:
        marks, levels = places(effect.sd)[1], len(effect.values.levels)
        numbers = len(scales) + marks.argmax(axis=1)[:, None] * levels + np.arange(levels)
        is_free = marks.any(axis=1, keepdims=True)
        owner[layout.spans[effect.values.name]] = np.where(is_free, numbers, -1).ravel()
        own = scales.max(initial=-1) + 1 + np.arange(marks.shape[1])
        scales = np.append(scales, own.repeat(levels))
    return owner, scales


class _Joint:
    """The log-likelihood plus the model's own prior, as a function of coefficients and effects."""

    def __init__(self, problem: Problem, prior: Prior) -> None:
        effects, self.prior = prior.effects, prior
        self.likelihood = Likelihood(effects.conditional_problem(problem))
        self.owner, self.scales = effect_places(prior)
        self.source = effects.source

    def __call__(self, coefs: np.ndarray, values: np.ndarray) -> tuple[float, Any, Any]:
        whole = np.where(self.owner >= 0, values[self.owner], 0.0)
        whole[: len(coefs)] = coefs
        value = self.likelihood.value(whole[self.source])
        gradient = np.bincount(self.source, self.likelihood.gradient(), len(whole))
        density, slope = self.prior(coefs)
        by_effect = np.bincount(self.owner + 1, gradient)[1:]
        return value + density, gradient[: len(coefs)] + slope, by_effect

    def information(self, coefs: np.ndarray, values: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Return each effect's curvature. Levels hardly interact, so all are nudged at once."""
        result, slope = np.empty(len(values)), self(coefs, values)[2]
        for number, size in enumerate(NUDGE * sd):
            own = self.scales == number
            result[own] = (slope - self(coefs, values + size * own)[2])[own] / size
        return np.maximum(np.nan_to_num(result), 0.0)

    def optimise(
        self, coefs: np.ndarray, values: np.ndarray, axes: np.ndarray, sd: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the joint mode for given standard deviations."""
        precision = sd[self.scales] ** -2.0
        sizes = (self.information(coefs, values, sd) + precision) ** -0.5

        def moved(move: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return coefs + move[: len(axes)] @ axes, values + move[len(axes) :] * sizes

        def loss(move: np.ndarray) -> tuple[float, np.ndarray]:
            point, effects = moved(move)
            value, slope, by_effect = self(point, effects)
            gradient = np.append(axes @ slope, sizes * (by_effect - precision * effects))
            if not np.isfinite(value + gradient.sum()):
                return 1e12, np.zeros_like(move)
            return precision @ effects**2 / 2 - value, -gradient

        return moved(fmin_l_bfgs_b(loss, np.zeros(len(axes) + len(values)), maxiter=_ITERATIONS)[0])


@np.errstate(all="ignore")
def approximate_effects(
    problem: Problem, prior: Prior, coefs: np.ndarray, axes: np.ndarray
) -> JointMode:
    """From the mode and axes without effects, return those with them, standard deviations too."""
    joint, layout = _Joint(problem, prior), prior.effects.layout
    spots = np.concatenate([prior.places(effect.sd) for effect in prior.effects])
    units = np.concatenate(
        [np.broadcast_to(e.unit, e.sd.index.shape[:2]).flat[places(e.sd)[0]] for e in prior.effects]
    )
    sd, values, scales = units / 2, np.zeros(len(joint.scales)), joint.scales
    for _ in range(_ROUNDS):
        coefs, values = joint.optimise(coefs, values, axes, sd)
        information = joint.information(coefs, values, sd)
        variance = 1 / (information + sd[scales] ** -2.0)
        sd = np.sqrt(np.bincount(scales, values**2 + variance) / np.bincount(scales))

    height, slope, score = joint(coefs, values)
    nudged = [joint(coefs + NUDGE * axis, values) for axis in axes]
    own = np.array([slope - result[1] for result in nudged]) @ axes.T / NUDGE
    coupling = np.nan_to_num([score - result[2] for result in nudged]) / NUDGE
    axes, mixing = whitened(axes, own - coupling * variance @ coupling.T)

    free = layout.owner[spots]
    is_sd = layout.owner == free[:, None]
    whole = np.where(is_sd.any(axis=0), np.log(sd) @ is_sd, layout.fixed)
    whole[: len(coefs)] = coefs
    axes = np.vstack([np.pad(axes, ((0, 0), (0, layout.size - len(coefs)))), _SD_OF_LOG_SD * is_sd])
    coupling = np.pad(mixing @ coupling, ((0, len(sd)), (0, 0)))
    conditional = Conditional(information, score + information * values, coupling, scales)
    height += (np.log(variance) / 2 - np.log(sd[scales]) - (values / sd[scales]) ** 2 / 2).sum()
    effects = np.where(joint.owner >= 0, values[joint.owner], 0.0)
    return JointMode(prior.supported(whole), axes, conditional, effects, height)
