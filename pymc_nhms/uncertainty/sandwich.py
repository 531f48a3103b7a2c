"""Standard errors that hold when the model is wrong: the sandwich of Huber and White."""

import numpy as np

from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.limits import check_array
from pymc_nhms.search.covariance import NUDGE, Covariance
from pymc_nhms.specification.problem import Problem

#: From this many sequences on, each counts as one observation.
MANY_SEQUENCES = 30


def sandwich_covariance(problem: Problem, observed: Covariance) -> Covariance:
    """Correct the covariance from the observed information by the spread of the scores."""
    curved = ~observed.flat
    # In these directions the information is the identity, which leaves only the sandwich's meat.
    axes = observed.directions[curved] * np.sqrt(observed.variances[curved, None])
    check_array("The scores", len(axes), len(problem.steps))
    likelihood, scores = Likelihood(problem), np.zeros((len(axes), len(problem.steps)))
    for score, direction in zip(scores, observed.directions[curved], strict=True):
        for sign in (1, -1):
            likelihood.value(observed.coefs + sign * NUDGE * direction)
            score += sign * likelihood.terms / (2 * NUDGE)
    scores *= np.sqrt(observed.variances[curved, None])
    variances, rotation = np.linalg.eigh(_spread(problem, scores))
    directions, all_variances = observed.directions.copy(), observed.variances.copy()
    directions[curved], all_variances[curved] = rotation.T @ axes, np.maximum(variances, 0.0)
    return Covariance(observed.coefs, directions, all_variances, observed.flat)


def _spread(problem: Problem, scores: np.ndarray) -> np.ndarray:
    """Return the variance of the sum of the scores (n, T), which may be correlated in time."""
    sequence = problem.table.sequence_numbers[problem.steps.rows]
    firsts = np.flatnonzero(np.diff(sequence, prepend=-1))
    if len(firsts) >= MANY_SEQUENCES:
        sums = np.add.reduceat(scores, firsts, axis=1)
        return sums @ sums.T * len(firsts) / (len(firsts) - 1)
    # Bartlett's weights, with the number of lags that Newey and West (1994) suggest.
    lags, total = int(4 * (problem.n_obs / 100) ** (2 / 9)), scores @ scores.T
    for lag in range(1, lags + 1):
        products = (scores[:, lag:] * (sequence[lag:] == sequence[:-lag])) @ scores[:, :-lag].T
        total += (1 - lag / (lags + 1)) * (products + products.T)
    return total
