"""The order in which fitted regimes are numbered."""

import numpy as np

from pymc_nhms.inference.verdict import relative_spreads
from pymc_nhms.model.families.base import weighted_moments
from pymc_nhms.model.problem import Problem

# Levels this many standard errors apart can be told apart.
_APART = 3.0


def regime_order(problem: Problem, coefs: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    """Return the regimes by rising level, and by rising scale among levels that are alike.

    The level is the first response's mean under the probabilities ``smoothed`` (S, T). Regimes
    keep their numbers where known regimes or constraints give those a meaning.
    """
    spec, unchanged = problem.spec, np.arange(problem.spec.regimes)
    if problem.evidence is not None or spec.initial.rule >= 0:
        return unchanged
    y, observed = (array[0, 0] for array in problem.responses[0])
    weights = smoothed.reshape(-1, spec.regimes, len(y)).sum(axis=0) * observed
    rows = np.maximum(weights.sum(axis=1), 1e-12)
    level, scale = weighted_moments(y, weights / rows[:, None])
    order = np.argsort(level, kind="stable")
    variance = (scale**2 / rows)[order]
    is_apart = np.diff(level[order]) > _APART * np.sqrt(variance[1:] + variance[:-1])
    spreads = relative_spreads(spec, coefs)
    # A shared scale leaves the order by level.
    scale = spreads[:, 0].round(9) if spreads.size else np.zeros(spec.regimes)
    order = order[np.lexsort((scale[order], np.cumsum([0, *is_apart])))]
    return order if (order == unchanged).all() or spec.layout.is_symmetric(order) else unchanged
