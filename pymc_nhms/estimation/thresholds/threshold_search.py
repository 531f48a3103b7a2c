"""The search for thresholds, and for the term that they apply to."""

import math
from functools import partial

import numpy as np

from pymc_nhms.estimation.initial_values import Starts
from pymc_nhms.estimation.inspection import parameter_counts
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.estimation.thresholds.cuts import Profile, best_cuts
from pymc_nhms.estimation.thresholds.gaussian import GaussianProfile, is_least_squares
from pymc_nhms.estimation.thresholds.refits import RefitProfile
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.search.optimiser import FINE, ROUGH
from pymc_nhms.search.optimum import Optimum, Search, choose, ranked
from pymc_nhms.specification.problem import Problem
from pymc_nhms.transitions import Threshold

#: Up to this many choices of thresholds, every one is fitted.
FEW_CHOICES = 200
# The weight of a row in the other regimes, which keeps a rough start off the boundary.
_DOUBT = 1e-6


def search_thresholds(problem: Problem, estimator: Estimator, max_iter: int) -> Search:
    """Return the best fit for each candidate term of a :class:`Threshold` model."""
    searcher = _Searcher(problem, estimator, max_iter)
    optima = [found for found in map(searcher.best_for, searcher.candidates) if found is not None]
    if not optima:
        raise ValueError(
            f"No thresholds leave each of the {problem.spec.regimes} regimes {searcher.least} rows "
            "that it can be fitted to. Use fewer regimes or terms, or lower share=."
        )
    return Search(ranked(optima, choose(optima)))


class _Searcher:
    def __init__(self, problem: Problem, estimator: Estimator, max_iter: int) -> None:
        spec, transition = problem.spec, problem.spec.transition.component
        assert isinstance(transition, Threshold)
        self.problem, self.estimator, self.max_iter = problem, estimator, max_iter
        self.likelihood = Likelihood(problem)
        self.starts = Starts(problem, np.random.default_rng(0))
        self.in_closed_form = is_least_squares(problem) and estimator.prior is None
        terms, self.thresholds, *self.choice = spec.transition.blocks
        self.terms = terms.fixed[0] @ np.asarray(problem.matrix(terms))
        self.labels = transition.choices
        self.candidates = [
            place
            for place, label in enumerate(self.labels)
            if all(block.searched or block.fixed.item() == label for block in self.choice)
        ]
        by_share = math.ceil(transition.least_share(spec.regimes) * problem.n_obs - 1e-9)
        self.least = max(by_share, math.ceil(parameter_counts(spec)[0].max()) + 1)

    def best_for(self, term: int) -> Optimum | None:
        """Return the fit at the best thresholds of one term."""
        if not self.thresholds.searched:
            return self._fit(term, self.thresholds.fixed.ravel(), None, FINE)
        scored = np.flatnonzero(self.problem.steps.scored)
        order = scored[np.argsort(self.terms[term, scored], kind="stable")]
        ranked, count = self.terms[term, order], self.problem.spec.regimes - 1
        places = np.flatnonzero(np.diff(ranked, prepend=-np.inf, append=np.inf))

        def fit(cuts: np.ndarray, start: np.ndarray | None, tolerance: float) -> Optimum | None:
            return self._fit(term, ranked[cuts - 1], start, tolerance)

        profile: Profile
        if self.in_closed_form:
            profile = GaussianProfile(self.problem, order)
        else:
            is_small = math.comb(len(places) - 2, count) <= FEW_CHOICES
            profile = RefitProfile(self.problem, order, partial(fit, tolerance=ROUGH), is_small)
        cuts = best_cuts(profile, places, count, self.least)
        return None if cuts is None else fit(cuts, None, FINE)

    def _fit(
        self, term: int, thresholds: np.ndarray, start: np.ndarray | None, tolerance: float
    ) -> Optimum | None:
        spec = self.problem.spec
        if start is None:
            regimes = np.searchsorted(thresholds, self.terms[term])
            start = self.starts.from_weights((regimes == np.arange(spec.regimes)[:, None]) + _DOUBT)
        coefs = start.copy()
        parts = spec.layout.split(coefs)
        parts[self.thresholds.name][0, :, 0] = thresholds
        for block in self.choice:
            parts[block.name][:] = self.labels[term]
        return self.estimator(self.likelihood, coefs, tolerance, self.max_iter)
