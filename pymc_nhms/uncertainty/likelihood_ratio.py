"""The likelihood-ratio statistic on data simulated under the null."""

from dataclasses import dataclass

import numpy as np

from pymc_nhms.estimation.estimate import estimate
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.search.optimum import COLLAPSED, Optimum
from pymc_nhms.specification.problem import Problem
from pymc_nhms.uncertainty.replicates import Replicate


@dataclass(frozen=True, eq=False)
class Ratio:
    """Twice the gain in log-likelihood, when each model is searched from ``starts`` starts.

    No start comes from the observed fits: the test has its size because the observed data and
    each replicate are treated alike.
    """

    null: Problem
    alternative: Problem
    starts: int | None

    def _starts(self, problem: Problem) -> int | None:
        return self.starts if problem.spec.regimes > 1 else None

    def observed(self, rng: np.random.Generator) -> float:
        """Return the statistic of the observed data."""
        searches = (
            estimate(p, Estimator(), start=None, renumber=False, starts=self._starts(p), rng=rng)
            for p in (self.null, self.alternative)
        )
        return statistic(*(search.optima[0] for search in searches))

    def __call__(self, replicate: Replicate) -> float:
        """Return the statistic of a replicate."""
        problems = self.null, self.alternative
        return statistic(
            *(
                replicate.refit(p, None, Estimator(), align=False, starts=self._starts(p))
                for p in problems
            )
        )


def statistic(null: Optimum | None, alternative: Optimum | None) -> float:
    """Return NaN if the null has no fit, and 0 if the alternative has no sound, better one."""
    if null is None or alternative is None or null.status == COLLAPSED:
        return np.nan
    return (
        0.0 if alternative.status == COLLAPSED else max(2 * (alternative.value - null.value), 0.0)
    )
