"""Variational EM: the best posterior with normal parameters that are independent of the regimes.

Means over the parameters are taken on one fixed set of points, so the evidence bound is an ordinary
function. The regime step maximises it exactly, and a parameter step is taken only if it gains.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pymc_nhms.estimation.posterior_mode import laplace_axes, whitened, with_rivals
from pymc_nhms.likelihood.complete_data import CompleteData, Path
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.priors import Prior
from pymc_nhms.sampling.space import Space
from pymc_nhms.search.optimum import SAME_OPTIMUM, Optimum
from pymc_nhms.specification.problem import Problem

_LEAST_GAIN = 1e-4
_HALVINGS = 8
# In log density. Far lower modes mostly have an idle regime, which no normal describes.
_RIVALS_WITHIN = 3.0
_MOST_COMPONENTS = 5


@dataclass(frozen=True, eq=False)
class Normal:
    """The points ``mean + noise @ directions`` of a :class:`Space`, for standard normal noise."""

    mean: np.ndarray
    directions: np.ndarray


class Bound:
    """The evidence bound of one problem, with the regimes' law at its best."""

    def __init__(self, problem: Problem, space: Space) -> None:
        self.space, self.complete = space, CompleteData(problem)
        # Exact for cubics. Turned at random, so that no one parameter meets far-out values.
        size = space.size
        turn = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size))).Q
        self.noise = np.sqrt(size) * np.vstack([turn, -turn])

    def __call__(self, normal: Normal) -> tuple[float, Path]:
        """Return the bound, and the regimes' probabilities: the regime step."""
        coefs, densities = self.space.to_coefs(normal.mean + self.noise @ normal.directions)
        totals = self.complete.log_weights(coefs[0])
        for point in coefs[1:]:
            totals = Path(*map(np.add, totals, self.complete.log_weights(point)))
        evidence, chances = self.complete.expect(Path(*(total / len(coefs) for total in totals)))
        entropy = np.linalg.slogdet(normal.directions)[1]
        entropy += self.space.size * (1 + np.log(2 * np.pi)) / 2
        return evidence + densities.mean() + entropy, chances

    def newton(self, normal: Normal, chances: Path) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean gradient and curvature of the complete log posterior, in the noise."""
        points = normal.mean + self.noise @ normal.directions
        slopes = [self.complete.expected(c, chances)[1] for c in self.space.to_coefs(points)[0]]
        gradients = self.space.pullback(points, np.array(slopes)) @ normal.directions.T
        # Stein's identity gives the mean Hessian from gradients alone.
        return gradients.mean(axis=0), -self.noise.T @ gradients / len(points)


@np.errstate(all="ignore")
def maximise_bound(bound: Bound, normal: Normal, max_iter: int) -> tuple[Normal, list[float], bool]:
    """Return the best normal, the bound at each iteration, and whether it has levelled off."""
    value, chances = bound(normal)
    for _ in range(_HALVINGS):
        if not np.isfinite(value):
            normal = Normal(normal.mean, normal.directions / 4)
            value, chances = bound(normal)
    if not np.isfinite(value):
        raise ValueError("The evidence bound is not finite near the mode. Use sample().")
    values, identity = [value], np.eye(len(normal.mean))
    for _ in range(max_iter):
        gradient, curvature = bound.newton(normal, chances)
        for length in 0.5 ** np.arange(_HALVINGS):
            blend = (1 - length) * identity + length * curvature
            directions, mixing = whitened(normal.directions, blend)
            trial = Normal(normal.mean + length * (mixing @ gradient) @ directions, directions)
            value, trial_chances = bound(trial)
            if value > values[-1]:
                break
        else:
            return normal, values, True
        normal, chances = trial, trial_chances
        values.append(value)
        if values[-1] - values[-2] < _LEAST_GAIN:
            return normal, values, True
    return normal, values, False


class Component(NamedTuple):
    """The normal around one mode, the ``bound`` at each iteration, and whether it levelled off."""

    normal: Normal
    bound: list[float]
    converged: bool


def _component(
    problem: Problem, space: Space, mode: np.ndarray, widen: bool, max_iter: int
) -> Component:
    """Maximise the bound from ``mode``.

    Independence of the regimes makes the normal too narrow. With ``widen``, it takes its covariance
    from the curvature of the posterior itself, in the directions where that is wider.
    """
    laplace = Normal(*space.locate(mode, laplace_axes(Likelihood(problem), space.prior, mode)))
    normal, values, converged = maximise_bound(Bound(problem, space), laplace, max_iter)
    if widen:
        _, ratios, turn = np.linalg.svd(
            np.linalg.solve(normal.directions.T, laplace.directions.T).T
        )
        normal = Normal(normal.mean, np.maximum(ratios, 1)[:, None] * turn @ normal.directions)
    return Component(normal, values, converged)


def approximate(
    problem: Problem,
    prior: Prior,
    optima: Sequence[Optimum],
    draws: int,
    widen: bool,
    max_iter: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[Component]]:
    """Return coefficients (draws, size) from a mixture, and its components, the heaviest first.

    There is one for the first of ``optima`` and for each rival. Weights in proportion to the
    exponentials of their bounds give the mixture its highest bound, if they do not overlap.
    """
    space, components = Space(prior), list[Component]()
    for mode in with_rivals(optima, _RIVALS_WITHIN)[:_MOST_COMPONENTS]:
        found = _component(problem, space, mode.coefs, widen, max_iter)
        if all(abs(found.bound[-1] - known.bound[-1]) > SAME_OPTIMUM for known in components):
            components.append(found)
    components.sort(key=lambda component: -component.bound[-1])
    points = rng.standard_normal((draws, space.size))
    owners = rng.choice(len(components), draws, p=softmax([c.bound[-1] for c in components]))
    for number, (normal, *_) in enumerate(components):
        points[owners == number] = normal.mean + points[owners == number] @ normal.directions
    return space.to_coefs(points)[0], components
