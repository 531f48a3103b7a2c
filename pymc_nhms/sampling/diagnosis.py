"""What is wrong with a set of chains, in words: separate modes above all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from scipy.special import softmax

from pymc_nhms.estimation.estimate import numbered
from pymc_nhms.estimation.inspection import inspector_of, parameter_counts
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.estimation.numbering import regime_order
from pymc_nhms.estimation.posterior_mode import laplace_axes, with_rivals
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.priors import Prior
from pymc_nhms.sampling.effect_coordinates import approximate_effects
from pymc_nhms.search.optimiser import ROUGH
from pymc_nhms.search.optimum import COLLAPSED, SAME_OPTIMUM, Optimum
from pymc_nhms.specification.problem import Problem

_PROBES_PER_CHAIN = 10
_DRAWS_FOR_ROWS = 40
# A mode this far below the best in log density is not weighed.
_FAR_BELOW = 10.0
_MOST_PEAKS = 5
# Roughly located modes are one if within so many of a chain's standard deviations.
_SAME_MODE = 3.0
# A mode matters from this share of the posterior.
NOTABLE = 0.1


@dataclass(frozen=True, eq=False)
class Mode:
    """A mode, its ``mass`` by the normal approximation, and each chain's share of draws near it."""

    coefs: np.ndarray
    value: float
    mass: float
    shares: np.ndarray


def weigh_modes(
    problem: Problem,
    prior: Prior,
    optima: Sequence[Optimum],
    draws: np.ndarray,
    always: bool,
    renumber: bool,
) -> list[Mode]:
    """Return the modes that the search met or that ``draws`` (chains, n, size) climb to.

    Unless ``always``, return none if the first of ``optima`` has no rival.
    """
    likelihood, estimator = Likelihood(problem), Estimator(prior)
    known = with_rivals(optima, _FAR_BELOW)
    if len(known) == 1 and not always:
        return []
    if prior.effects:
        return _modes_with_effects(problem, prior, known[:_MOST_PEAKS], draws, renumber)
    probes = draws[:, np.linspace(0, draws.shape[1] - 1, _PROBES_PER_CHAIN).astype(int)]
    ends = np.full(probes.shape[:2], -1)
    for place in np.ndindex(ends.shape):
        found = estimator(likelihood, probes[place], ROUGH)
        if found is None:
            continue
        same = [
            n for n, optimum in enumerate(known) if abs(optimum.value - found.value) < SAME_OPTIMUM
        ]
        ends[place] = same[0] if same else len(known)
        known += [] if same else [found]

    masses = softmax([_log_mass(likelihood, prior, optimum) for optimum in known])
    if renumber and prior.is_exchangeable:
        known = [numbered(problem, optimum) for optimum in known]
    return [
        Mode(optimum.coefs, optimum.value, mass, (ends == number).mean(axis=1))
        for number, (optimum, mass) in enumerate(zip(known, masses, strict=True))
    ]


def _modes_with_effects(
    problem: Problem, prior: Prior, known: Sequence[Optimum], draws: np.ndarray, renumber: bool
) -> list[Mode]:
    """Return the joint modes above each chain's median, and above the ``known`` ones.

    They are found only roughly, so those that the chains' spread cannot tell apart are one.
    """
    effects, size, likelihood = prior.effects, problem.spec.layout.size, Likelihood(problem)
    given = effects.conditional_problem(problem)
    free = np.concatenate([prior.places(own.block) for own in prior.blocks])
    spread = np.median(draws[..., free].std(axis=1), axis=0)
    modes: list[Mode] = []
    starts = [*np.median(draws[..., :size], axis=1), *(optimum.coefs for optimum in known)]
    for number, start in enumerate(starts):
        found = approximate_effects(problem, prior, start, laplace_axes(likelihood, prior, start))
        coefs, shares = found.coefs + found.effects, 1.0 * (np.arange(len(draws)) == number)
        if renumber and prior.is_exchangeable:
            own = effects.conditional_coefs(coefs)
            order = regime_order(given, own, Likelihood(given).smoothed(own))
            coefs = effects.layout.relabel(coefs, order)
        same = [m for m in modes if (np.abs(m.coefs - coefs)[free] <= _SAME_MODE * spread).all()]
        if same:
            same[0].shares[:] += shares
        else:
            mass = found.value + np.linalg.slogdet(found.axes[:, free])[1]
            modes.append(Mode(coefs, found.value, mass, shares))
    masses = softmax(np.nan_to_num([mode.mass for mode in modes], nan=-np.inf))
    return [replace(mode, mass=mass) for mode, mass in zip(modes, masses, strict=True)]


def heavy_collapse(problem: Problem, prior: Prior, optima: Sequence[Optimum]) -> Optimum | None:
    """Return a collapsed mode that holds more of the posterior than the first of ``optima``."""
    best, *others = optima
    higher = [o for o in others if o.status == COLLAPSED and o.value > best.value][:_MOST_PEAKS]
    weigh = partial(_log_mass, Likelihood(problem), prior)
    return next((optimum for optimum in higher if weigh(optimum) > weigh(best)), None)


def _log_mass(likelihood: Likelihood, prior: Prior, mode: Optimum) -> float:
    """Return the log mass of the normal approximation at a mode, up to a constant."""
    free = np.concatenate([prior.places(own.block) for own in prior.blocks])
    free = free[free < len(mode.coefs)]
    return mode.value + np.linalg.slogdet(laplace_axes(likelihood, prior, mode.coefs)[:, free])[1]


def idle_mass(problem: Problem, prior: Prior, optima: Sequence[Optimum]) -> float:
    """Return roughly the share of the posterior in which some regime is never entered.

    That regime's parameters then range over their whole prior: a plateau that is low but wide,
    and that no search for modes finds.
    """
    estimator, plateaus = Estimator(prior), []
    for regime in np.flatnonzero(parameter_counts(problem.spec)[0]).tolist():
        likelihood = Likelihood(problem.without(regime))
        if (top := estimator(likelihood, optima[0].coefs, ROUGH)) is not None:
            plateaus.append((likelihood, top))
    if not plateaus:
        return 0.0
    likelihood, top = max(plateaus, key=lambda plateau: plateau[1].value)
    peaks = with_rivals(optima, _FAR_BELOW)[:_MOST_PEAKS]
    masses = map(partial(_log_mass, Likelihood(problem), prior), peaks)
    return softmax([_log_mass(likelihood, prior, top), *masses])[0]


def idle_share(problem: Problem, draws: np.ndarray) -> float:
    """Return the share of ``draws`` (n, size) under which some regime is hardly ever entered."""
    likelihood, own = Likelihood(problem), parameter_counts(problem.spec)[0] > 0
    rows = [
        problem.spec.by_regime(likelihood.smoothed(coefs)).sum(axis=1) for coefs in _some(draws)
    ]
    return float((own & (np.array(rows) < 0.5)).any(axis=1).mean())


def _some(draws: np.ndarray) -> np.ndarray:
    return draws[:: -(-len(draws) // _DRAWS_FOR_ROWS)]


def verdict_on(problem: Problem, draws: np.ndarray) -> Optimum:
    """Judge ``draws`` (n, size) as an optimum would be, since chains can collapse far from any.

    The regimes have their mean probabilities, and the parameters their medians.
    """
    likelihood, some = Likelihood(problem), _some(draws)
    smoothed = reduce(np.add, map(likelihood.smoothed, some)) / len(some)
    centre = Optimum(np.median(draws, axis=0), np.nan, converged=True)
    return inspector_of(likelihood).judged(centre, smoothed, is_level=False)
