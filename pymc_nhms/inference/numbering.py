"""The order in which fitted regimes are numbered."""

import numpy as np

from pymc_nhms.inference.verdict import relative_spreads
from pymc_nhms.model.families.estimates import weighted_moments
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
    first = spec.emissions[0]
    if getattr(first.component, "numbered_by_main", False):
        order = np.argsort(spec.layout.split(coefs)[first.blocks[0].name][:, 0, 0])
    else:
        order = _by_level(problem, coefs, smoothed)
    is_new = len(order) == spec.regimes and (order != unchanged).any()
    return order if is_new and spec.layout.is_symmetric(order) else unchanged


def _by_level(problem: Problem, coefs: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    spec = problem.spec
    y, observed = (array[0, 0] for array in problem.responses[0])
    weights = spec.by_regime(smoothed) * observed
    rows = np.maximum(weights.sum(axis=1), 1e-12)
    level, scale = weighted_moments(spec.emissions[0].component.level(y), weights / rows[:, None])
    order, spreads = np.argsort(level, kind="stable"), relative_spreads(spec, coefs)
    if spreads.size and not spec.emissions[0].blocks[0].is_constant:
        # What the terms explain is no noise in the level.
        scale = np.minimum(scale, spreads[:, 0] * y[observed].std())
    variance = (scale**2 / rows)[order]
    is_apart = np.diff(level[order]) > _APART * np.sqrt(variance[1:] + variance[:-1])
    # A shared scale leaves the order by level.
    scale = spreads[:, 0].round(9) if spreads.size else np.zeros(spec.regimes)
    return order[np.lexsort((scale[order], np.cumsum([0, *is_apart])))]
