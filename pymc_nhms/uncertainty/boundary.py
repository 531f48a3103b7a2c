"""Intervals for transition parameters whose estimates lie at the edge of their range.

Few moves, as in a small cohort, often leave a probability at 0 or a logit at infinity. There is
no standard error then, but the data still rule out part of the range.
"""

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from pymc_nhms.chain.state_space import from_states
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.estimation.summary import FLAT, ON_THE_BOUNDARY, Rows, check_level, wald_summary
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.parameters.blocks import SimplexBlock
from pymc_nhms.priors import Prior
from pymc_nhms.search.covariance import Covariance
from pymc_nhms.search.optimum import REGULAR
from pymc_nhms.specification.problem import Problem
from pymc_nhms.uncertainty.information import observed_covariance

_MOST_STEPS, _TOLERANCE = 12, 1e-3
# Less than this variance is left in the count of a move that is certain, or never made.
_NO_DOUBT = 1e-2


def with_edge_intervals(
    table: pd.DataFrame, problem: Problem, covariance: Covariance, level: float
) -> pd.DataFrame:
    """Fill in the transitions' missing intervals, in the summary of a maximum of the likelihood."""
    block, coefs = problem.spec.transition.blocks[0], covariance.coefs
    lacking = table["lower"].isna().to_numpy() & table.index.str.startswith(f"{block.label}[")
    if block.searched or not lacking.any():
        return table
    table, own = table.copy(), np.flatnonzero(table.index.str.startswith(f"{block.label}["))
    [places] = (g.places for g in Rows(problem.spec, coefs).groups if g.variable == block.label)
    are_logits = isinstance(block, SimplexBlock) and problem.spec.transition.component.is_linear
    if not block.is_constant:
        if are_logits:
            is_certain = _are_certain(problem, coefs).ravel()[places // block.index.shape[2]]
            is_flat = table["note"].to_numpy()[own] == FLAT
            table.loc[table.index[own[is_certain & is_flat]], "note"] = ON_THE_BOUNDARY
        if (held := _held_by_priors(problem, coefs, level)) is not None:
            (low, high), estimate = (held[end] for end in ("lower", "upper")), table["estimate"]
            table.loc[lacking, "lower"] = low.mask(estimate < low, -np.inf)[lacking]
            table.loc[lacking, "upper"] = high.mask(estimate > high, np.inf)[lacking]
            table.loc[lacking, "note"] += "; the interval leans on the default priors"
    elif are_logits:
        on_boundary = table["note"].to_numpy()[own] == ON_THE_BOUNDARY
        own, places = own[on_boundary], places[on_boundary]
        is_zero, upper = table["estimate"].to_numpy()[own] < 0.5, np.zeros(block.index.shape[:2])
        likelihood, drop = Likelihood(problem), -np.log(check_level(level))
        for place in places[is_zero]:
            upper.flat[place] = _upper_limit(likelihood, covariance, place, drop)
        # A probability of 1 falls by as much as another in its row can rise.
        lower = np.where(is_zero, 0.0, 1 - upper.max(axis=1)[places // upper.shape[1]])
        ends = np.c_[lower, np.where(is_zero, upper.flat[places], 1.0)]
        table.loc[table.index[own], ["lower", "upper"]] = ends
    return table


def _are_certain(problem: Problem, coefs: np.ndarray) -> np.ndarray:
    """Mark the moves (rows, K) that have probability 0 or 1 wherever the chain could make them."""
    likelihood, rows = Likelihood(problem), len(problem.spec.transition.blocks[0].index)
    likelihood.smoothed(coefs)
    return from_states(likelihood.move_variances, rows) < _NO_DOUBT


def _upper_limit(likelihood: Likelihood, covariance: Covariance, place: int, drop: float) -> float:
    """Return the probability, now 0, at which the log-likelihood has fallen by ``drop``.

    For a count of zero among known regimes, that is the exact limit of Clopper and Pearson. The
    other parameters follow by one step of Newton's method.
    """
    name, coefs = likelihood.problem.spec.transition.blocks[0].name, covariance.coefs.copy()
    logits = likelihood.layout.split(coefs)[name]
    row, column = divmod(place, logits.shape[1])
    top, logs = likelihood.value(coefs), log_softmax(logits[row, :, 0])
    variances = covariance.variances * ~covariance.flat
    # The fall is nearly proportional to the hazard, -log(1 - p).
    hazard, (low, high) = drop / len(likelihood.terms), (0.0, np.inf)
    for _ in range(_MOST_STEPS):
        logits[row, :, 0] = logs - hazard
        logits[row, column, 0] = np.log(-np.expm1(-hazard))
        fall = top - likelihood.value(coefs)
        regained = variances @ (covariance.directions @ likelihood.gradient()) ** 2 / 2
        share = max(fall - regained, fall / 2, 1e-2 * drop) / drop
        if abs(share - 1) < _TOLERANCE:
            break
        low, high = (hazard, high) if share < 1 else (low, hazard)
        hazard = hazard / share if low < hazard / share < high else np.sqrt(low * high)
    return float(-np.expm1(-hazard))


def _held_by_priors(problem: Problem, coefs: np.ndarray, level: float) -> pd.DataFrame | None:
    """Return the summary of the nearest mode under the default priors, if it is regular."""
    prior = Prior(problem, {})
    mode = Estimator(prior)(Likelihood(problem), coefs)
    if mode is None or mode.status != REGULAR:
        return None
    covariance = observed_covariance(problem, mode.coefs, prior)
    return wald_summary(problem.spec, mode.coefs, covariance, level)
