"""Point estimation, from a method's name to numbered optima."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_nhms.estimation.formula_search import search
from pymc_nhms.estimation.inspection import count_values, inspector_of
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.estimation.numbering import regime_order
from pymc_nhms.estimation.thresholds import search_thresholds
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.search.optimiser import DEFAULT_MAX_ITER, FINE
from pymc_nhms.search.optimum import REGULAR, Optimum, Search
from pymc_nhms.specification.problem import Problem


def estimate(
    problem: Problem,
    estimator: Estimator,
    *,
    start: np.ndarray | None,
    renumber: bool,
    **options: Any,
) -> Search:
    """Search for the optimum. With ``renumber``, the chosen one follows :func:`regime_order`."""
    if problem.n_obs == 1:
        raise ValueError(
            "The model scores only one row, from which no parameters can be estimated. Give it "
            "more rows, or evaluate it with at()."
        )
    parameters, values = problem.spec.layout.n_params, count_values(problem)
    if parameters > values and estimator.prior is None:
        raise ValueError(
            f"The model has {parameters} parameters, but there are only {values} values to score. "
            "Use fewer regimes or terms, share parameters, or fit with priors (method='map')."
        )
    if not problem.spec.transition.component.is_hidden:
        # The data give the regimes, so there is no use for a start, and nothing to renumber.
        max_iter = options.get("max_iter", DEFAULT_MAX_ITER)
        return search_thresholds(problem, estimator, max_iter)
    found = search(problem, start=start, estimator=estimator, **options)
    best, *others = found.optima
    best = numbered(problem, best) if renumber else best
    cautions = [found.caution]
    for part in problem.spec.parts if options.get("is_checked") else ():
        coefs = problem.spec.layout.split(best.coefs)
        cautions += [part.component.caution([coefs[b.name] for b in part.blocks], problem.n_obs)]
    return replace(found, optima=(best, *others), caution=" ".join(filter(None, cautions)))


def numbered(problem: Problem, optimum: Optimum) -> Optimum:
    """Return an optimum with its regimes in the standard order."""
    likelihood = Likelihood(problem)
    smoothed = likelihood.smoothed(optimum.coefs)
    order = regime_order(problem, optimum.coefs, smoothed)
    moved = replace(optimum, coefs=problem.spec.layout.relabel(optimum.coefs, order))
    if optimum.status == REGULAR:
        return moved
    # The complaint names a regime, by its old number.
    again = inspector_of(likelihood).judged(moved, likelihood.smoothed(moved.coefs))
    return again if again.status == optimum.status else moved


def polished(problem: Problem, estimator: Estimator, optimum: Optimum, max_iter: int) -> Optimum:
    """Return an optimum that the search only located roughly, converged if it is regular."""
    if optimum.status != REGULAR:
        return replace(optimum, converged=False)
    return estimator(Likelihood(problem), optimum.coefs, FINE, max_iter) or optimum
