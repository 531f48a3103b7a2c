"""One-step pseudo-residuals."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from pymc_nhms.chain.state_space import StateSpace, from_states, to_states
from pymc_nhms.diagnostics.angles import resolution
from pymc_nhms.distributions.support import wrapped
from pymc_nhms.families import Family
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.prediction.predictive import mixture_of
from pymc_nhms.prediction.responses import family_of, holds_angles, kind_of
from pymc_nhms.prediction.source import Predictors, Source
from pymc_nhms.simulation import numpy_function

# No probability below 1 is nearer to it than this, so residuals stop at about 8.2 on both sides.
_TAIL = 2.0**-53
_MOST_DRAWS = 500
# As far as 3.142 is from pi.
_ON_THE_CUT = 5e-4


def _density(family: Family, inputs: list) -> list:
    *predictors, y = inputs
    return [family.logp(family.combine(predictors), y)]


def _laws(family: Family, inputs: list) -> list:
    *predictors, y = inputs
    return [*family.cdf(family.combine(predictors), y), *_density(family, inputs)]


def residuals(source: Source, seed: Any) -> pd.DataFrame:
    """Return each response's normal score under its law given the past.

    The responses before it on the same row count as past, which makes all of them independent.
    A value with a probability of its own gets a uniform draw across its jump.
    """
    every, names = -(-source.n_draws // _MOST_DRAWS), source.responses
    draws, data, steps = source.emissions(every), source.scored_values(), len(source.step_rows)
    values, bounds = np.concatenate(data, axis=1)[0], np.zeros((2, len(names), steps))
    places = [place for place, name in enumerate(names) if kind_of(source, name) == "angles"]
    resultants = np.zeros((len(places), steps), complex)
    with np.errstate(all="ignore"):
        for chain, predictors in draws:
            shares, laws = _regimes(source, chain, predictors, data)
            bounds += np.where(shares > 0, shares * laws, 0.0).sum(axis=1)
            for total, place in zip(resultants, places, strict=True):
                # Where the regimes' pulls cancel exactly, the first one's decides.
                tipped = shares[:, place] + 1e-9 * (np.arange(len(shares)) == 0)[:, None]
                total += _mixture(source, predictors, tipped, names[place]).resultant
        # An angle is measured from opposite its mean direction, which turns with the data.
        arcs = [_arcs(values[p], np.angle(-r)) for p, r in zip(places, resultants, strict=True)]
        bounds[:, places] = 0.0
        for chain, predictors in source.emissions(every) if places else ():
            shares = shares if source.n_draws == 1 else _regimes(source, chain, predictors, data)[0]
            for place, points in zip(places, arcs, strict=True):
                mixture = _mixture(source, predictors, shares[:, place], names[place])
                reached = mixture.cdf(np.arange(len(points)), points).T
                bounds[:, place] += reached[1:] - reached[0]
    below, at = bounds / len(range(0, source.n_draws, every))
    uniform = below + np.random.default_rng(seed).random(at.shape) * (at - below)
    for place, (cut, lower, upper) in zip(places, map(np.transpose, arcs), strict=True):
        # The arc of a rounded angle may straddle the cut.
        uniform[place, (lower < cut) | (upper > cut + 2 * np.pi)] %= 1
    scores = ndtri(uniform.clip(_TAIL, 1 - _TAIL))
    scores[np.isnan(values) | np.logical_not(source.has_residual)] = np.nan
    return pd.DataFrame(source.shown(scores).T, source.index, names)


def _regimes(
    source: Source, chain: Chain, predictors: Predictors, data: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the states' probabilities (S, responses, T) before each value is seen.

    Also returns P(Y < y) and P(Y <= y) in each state, as (2, S, responses, T), but for angles.
    """
    source.check_possible(chain)
    results = []
    for family, own, y in zip(source.families, predictors, data, strict=True):
        arrays, build = [*own, y], _density if holds_angles(family) else _laws
        *laws, logp = numpy_function(family, build, arrays)(*arrays)
        stacked = np.array(np.broadcast_arrays(*laws or (0, 0), np.where(np.isnan(y), 0.0, logp)))
        results.append(to_states(stacked, len(chain.log_emission), axis=1))
    stacked = np.concatenate(results, axis=2)
    earlier = np.concatenate([np.log(chain.predicted())[:, None], stacked[2, :, :-1]], axis=1)
    # A value is judged among the regimes that can have one.
    shapes = ((f.silent, (source.regimes, len(f.responses))) for f in source.families)
    silent = np.hstack([marks if marks.size else np.zeros(shape) for marks, shape in shapes])
    silent = to_states(np.where(silent, -np.inf, 0.0), len(earlier))[..., None]
    return softmax(earlier.cumsum(axis=1) + silent, axis=0), stacked[:2]


def _mixture(source: Source, every: Predictors, shares: np.ndarray, name: str) -> Any:
    """Return an angle's distributions, for the states' probabilities (S, T)."""
    family = family_of(source, name)
    own = every[list(source.families).index(family)]
    predictors = [p.transpose(2, 1, 0)[..., None] for p in family.combine(own)]
    by_row = from_states(shares, StateSpace(source.regimes, len(shares)).rows(family.regimes_read))
    return mixture_of(family, predictors, family.responses.index(name), by_row.T[..., None])


def _arcs(angles: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return (T, 3): each cut, and the ends of the arc that each angle stands for, after it."""
    step, turns = resolution(angles), wrapped(np.nan_to_num(angles) - cuts, 0.0)
    # The cut itself has no finite score, and an angle that hits it exactly was rounded.
    is_on_cut = np.abs(wrapped(turns)) < _ON_THE_CUT
    reach = np.where(is_on_cut, max(step, np.radians(1)), step) / 2
    return cuts[:, None] + np.c_[0 * turns, turns - reach, turns + reach]
