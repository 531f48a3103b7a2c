"""The order in which fitted regimes are numbered."""

import numpy as np

from pymc_nhms.inference.verdict import relative_spreads
from pymc_nhms.model.problem import Problem
from pymc_nhms.optimise.numbering import order_by_level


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
    first, spreads = spec.emissions[0], relative_spreads(spec, coefs)
    own = spreads[:, 0] if spreads.size else np.zeros(spec.regimes)
    has_terms = spreads.size and not first.blocks[0].is_constant
    noise = own * y[observed].std() if has_terms else np.inf
    return order_by_level(first.component.level(y), spec.by_regime(smoothed) * observed, own, noise)
