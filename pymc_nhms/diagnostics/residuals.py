"""One-step scores and pseudo-residuals."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from pymc_nhms.chain.state_space import from_states, to_states
from pymc_nhms.diagnostics.angles import resolution
from pymc_nhms.distributions.support import wrapped
from pymc_nhms.families import Family
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.prediction.decoding import chains, check_possible
from pymc_nhms.prediction.predictive import mixture_of
from pymc_nhms.prediction.responses import family_of, holds_angles, kind_of
from pymc_nhms.simulation import numpy_function
from pymc_nhms.specification.problem import Problem

# No probability below 1 is nearer to it than this, so residuals stop at about 8.2 on both sides.
_TAIL = 2.0**-53
_MOST_DRAWS = 500
# As far as 3.142 is from pi.
_ON_THE_CUT = 5e-4


def log_scores(problem: Problem, coefs: np.ndarray) -> pd.Series:
    """Return the log of each step's density given the past, averaged over the draws."""
    total = np.full(len(problem.steps), -np.inf)
    for chain in chains(problem, coefs):
        total = np.logaddexp(total, chain.terms())
    # A known regime has a probability even on a row with no response.
    has_term = problem.steps.scored
    if problem.evidence is not None:
        has_term = has_term | np.isinf(problem.evidence).any(axis=0)
    scores = np.where(has_term, total - np.log(len(coefs)), np.nan)
    return pd.Series(problem.shown(scores), problem.index, name="log_score")


def _density(family: Family, inputs: list) -> list:
    *predictors, y = inputs
    return [family.logp(family.combine(predictors), y)]


def _laws(family: Family, inputs: list) -> list:
    *predictors, y = inputs
    return [*family.cdf(family.combine(predictors), y), *_density(family, inputs)]


def residuals(problem: Problem, coefs: np.ndarray, seed: Any) -> pd.DataFrame:
    """Return each response's normal score under its law given the past.

    The responses before it on the same row count as past, which makes all of them independent.
    A value with a probability of its own gets a uniform draw across its jump.
    """
    coefs = coefs[:: -(-len(coefs) // _MOST_DRAWS)]
    weights, names = Weights(problem), problem.spec.needs.responses
    data = [np.where(observed, y, np.nan) for y, observed in problem.responses]
    values, bounds = np.concatenate(data, axis=1)[0], np.zeros((2, len(names), len(problem.steps)))
    places = [place for place, name in enumerate(names) if kind_of(problem, name) == "angles"]
    resultants = np.zeros((len(places), len(problem.steps)), complex)
    with np.errstate(all="ignore"):
        for draw in coefs:
            shares, laws = _regimes(problem, weights, draw, data)
            bounds += np.where(shares > 0, shares * laws, 0.0).sum(axis=1)
            for total, place in zip(resultants, places, strict=True):
                # Where the regimes' pulls cancel exactly, the first one's decides.
                tipped = shares[:, place] + 1e-9 * (np.arange(len(shares)) == 0)[:, None]
                total += _mixture(problem, weights, tipped, names[place]).resultant
        # An angle is measured from opposite its mean direction, which turns with the data.
        arcs = [_arcs(values[p], np.angle(-r)) for p, r in zip(places, resultants, strict=True)]
        bounds[:, places] = 0.0
        for draw in coefs if places else ():
            shares = shares if len(coefs) == 1 else _regimes(problem, weights, draw, data)[0]
            for place, points in zip(places, arcs, strict=True):
                mixture = _mixture(problem, weights, shares[:, place], names[place])
                reached = mixture.cdf(np.arange(len(points)), points).T
                bounds[:, place] += reached[1:] - reached[0]
    below, at = bounds / len(coefs)
    uniform = below + np.random.default_rng(seed).random(at.shape) * (at - below)
    for place, (cut, lower, upper) in zip(places, map(np.transpose, arcs), strict=True):
        # The arc of a rounded angle may straddle the cut.
        uniform[place, (lower < cut) | (upper > cut + 2 * np.pi)] %= 1
    scores = ndtri(uniform.clip(_TAIL, 1 - _TAIL))
    scores[np.isnan(values)] = np.nan
    return pd.DataFrame(problem.shown(scores).T, problem.index, names)


def _regimes(
    problem: Problem, weights: Weights, coefs: np.ndarray, data: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the states' probabilities (S, responses, T) before each value is seen.

    Also returns P(Y < y) and P(Y <= y) in each state, as (2, S, responses, T), but for angles.
    """
    chain, results = weights.chain(coefs), []
    check_possible(problem, chain.terms())
    for part, stage, y in zip(problem.spec.emissions, weights.emissions, data, strict=True):
        arrays, build = [*stage.predictors, y], _density if holds_angles(part.component) else _laws
        *laws, logp = numpy_function(part.component, build, arrays)(*arrays)
        stacked = np.array(np.broadcast_arrays(*laws or (0, 0), np.where(np.isnan(y), 0.0, logp)))
        results.append(to_states(stacked, problem.spec.states, axis=1))
    stacked = np.concatenate(results, axis=2)
    earlier = np.concatenate([np.log(chain.predicted())[:, None], stacked[2, :, :-1]], axis=1)
    return softmax(earlier.cumsum(axis=1), axis=0), stacked[:2]


def _mixture(problem: Problem, weights: Weights, shares: np.ndarray, name: str) -> Any:
    """Return an angle's distributions, for the states' probabilities (S, T)."""
    family = family_of(problem, name)
    stage = weights.emissions[list(problem.spec.needs.families).index(family)]
    predictors = [p.transpose(2, 1, 0)[..., None] for p in family.combine(stage.predictors)]
    by_row = from_states(shares, problem.spec.rows(family))
    return mixture_of(family, predictors, family.responses.index(name), by_row.T[..., None])


def _arcs(angles: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return (T, 3): each cut, and the ends of the arc that each angle stands for, after it."""
    step, turns = resolution(angles), wrapped(np.nan_to_num(angles) - cuts, 0.0)
    # The cut itself has no finite score, and an angle that hits it exactly was rounded.
    is_on_cut = np.abs(wrapped(turns)) < _ON_THE_CUT
    reach = np.where(is_on_cut, max(step, np.radians(1)), step) / 2
    return cuts[:, None] + np.c_[0 * turns, turns - reach, turns + reach]
