"""One-step scores and pseudo-residuals."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from pymc_nhms.analysis.decoding import chains, check_possible
from pymc_nhms.model.families import Family
from pymc_nhms.model.generate import numpy_function
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.segment import Weights

# No probability below 1 is nearer to it than this, so residuals stop at about 8.2 on both sides.
_TAIL = 2.0**-53
_MOST_DRAWS = 500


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


def _laws(family: Family, inputs: list) -> list:
    *predictors, y = inputs
    combined = family.combine(predictors)
    return [*family.cdf(combined, y), family.logp(combined, y)]


def residuals(problem: Problem, coefs: np.ndarray, seed: Any) -> pd.DataFrame:
    """Return each response's normal score under its law given the past.

    The responses before it on the same row count as past, which makes all of them independent.
    A value with a probability of its own gets a uniform draw across its jump.
    """
    coefs = coefs[:: -(-len(coefs) // _MOST_DRAWS)]
    weights, names = Weights(problem), problem.spec.needs.responses
    data = [np.where(observed, y, np.nan) for y, observed in problem.responses]
    bounds = np.zeros((2, len(names), len(problem.steps)))
    with np.errstate(all="ignore"):
        for draw in coefs:
            bounds += _probabilities(problem, weights, draw, data)
    below, at = bounds / len(coefs)
    uniform = below + np.random.default_rng(seed).random(at.shape) * (at - below)
    scores = ndtri(uniform.clip(_TAIL, 1 - _TAIL))
    scores[np.isnan(np.concatenate(data, axis=1)[0])] = np.nan
    return pd.DataFrame(problem.shown(scores).T, problem.index, names)


def _probabilities(
    problem: Problem, weights: Weights, coefs: np.ndarray, data: list[np.ndarray]
) -> np.ndarray:
    """Return P(Y < y) and P(Y <= y), as (2, responses, T)."""
    chain, results = weights.chain(coefs), []
    check_possible(problem, chain.terms())
    for part, stage, y in zip(problem.spec.emissions, weights.emissions, data, strict=True):
        arrays = [*stage.predictors, y]
        below, at, logp = numpy_function(part.component, _laws, arrays)(*arrays)
        stacked = np.array(np.broadcast_arrays(below, at, np.where(np.isnan(y), 0.0, logp)))
        results.append(np.tile(stacked, (1, problem.spec.states // stacked.shape[1], 1, 1)))
    below, at, logp = np.concatenate(results, axis=2)
    earlier = np.concatenate([np.log(chain.predicted())[:, None], logp[:, :-1]], axis=1)
    shares = softmax(earlier.cumsum(axis=1), axis=0)
    return np.where(shares > 0, shares * np.array([below, at]), 0.0).sum(axis=1)
