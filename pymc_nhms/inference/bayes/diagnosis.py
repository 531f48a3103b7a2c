"""What is wrong with a set of chains, in words: separate modes above all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import softmax

from pymc_nhms.inference.bayes.mode import PosteriorClimber, laplace_axes, with_rivals
from pymc_nhms.inference.estimate import numbered
from pymc_nhms.inference.verdict import collapse, own_parameters, regime_rows
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.priors import Prior
from pymc_nhms.model.problem import Problem
from pymc_nhms.optimise.climb import ROUGH
from pymc_nhms.optimise.optimum import SAME_OPTIMUM, Optimum

_PROBES_PER_CHAIN = 10
_DRAWS_FOR_ROWS = 40
# A mode this far below the best in log density is not weighed.
_FAR_BELOW = 10.0
_MOST_PEAKS = 5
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
    likelihood, climber = Likelihood(problem), PosteriorClimber(prior)
    known = with_rivals(optima, _FAR_BELOW)
    if len(known) == 1 and not always:
        return []
    probes = draws[:, np.linspace(0, draws.shape[1] - 1, _PROBES_PER_CHAIN).astype(int)]
    ends = np.full(probes.shape[:2], -1)
    for place in np.ndindex(ends.shape):
        found = climber(likelihood, probes[place], ROUGH)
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


def _log_mass(likelihood: Likelihood, prior: Prior, mode: Optimum) -> float:
    """Return the log mass of the normal approximation at a mode, up to a constant."""
    free = np.concatenate([prior.places(own.block) for own in prior.blocks])
    return mode.value + np.linalg.slogdet(laplace_axes(likelihood, prior, mode.coefs)[:, free])[1]


def idle_mass(problem: Problem, prior: Prior, optima: Sequence[Optimum]) -> float:
    """Return roughly the share of the posterior in which some regime is never entered.

    That regime's parameters then range over their whole prior: a plateau that is low but wide,
    and that no search for modes finds.
    """
    climber, plateaus = PosteriorClimber(prior), []
    for regime in np.flatnonzero(own_parameters(problem.spec)).tolist():
        likelihood = Likelihood(problem.without(regime))
        if (top := climber(likelihood, optima[0].coefs, ROUGH)) is not None:
            plateaus.append((likelihood, top))
    if not plateaus:
        return 0.0
    likelihood, top = max(plateaus, key=lambda plateau: plateau[1].value)
    peaks = with_rivals(optima, _FAR_BELOW)[:_MOST_PEAKS]
    masses = map(partial(_log_mass, Likelihood(problem), prior), peaks)
    return softmax([_log_mass(likelihood, prior, top), *masses])[0]


def collapse_in(problem: Problem, draws: np.ndarray) -> str:
    """Say how a regime has collapsed in ``draws`` (n, size), as chains can far from any mode."""
    likelihood, some = Likelihood(problem), draws[:: -(-len(draws) // _DRAWS_FOR_ROWS)]
    rows = np.mean([regime_rows(likelihood, likelihood.smoothed(coefs)) for coefs in some], axis=0)
    fault, is_excusable = collapse(problem.spec, np.median(draws, axis=0), rows)
    return "" if is_excusable else fault
