"""The climbs of one search, by number. Each is the same whichever worker makes it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_nhms.inference.climb import Climber, Optimum
from pymc_nhms.inference.starts import Starts
from pymc_nhms.inference.workers import spread
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.problem import Problem


@dataclass(eq=False)
class Attempts:
    """Climbs from ``start``, if there is one, and then from starts of our own.

    Once there is a ``guide``, every other start is near those coefficients.
    """

    problem: Problem
    climber: Climber
    tolerance: float
    max_iter: int
    seed: int
    start: np.ndarray | None = None
    guide: np.ndarray | None = None

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.problem)

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.problem, np.random.default_rng(self.seed))

    def make(self, numbers: range, workers: int) -> Iterable[Optimum | None]:
        """Return where these climbs end. One worker makes each only when it is asked for."""
        if workers == 1:
            return map(self._climb, numbers)
        return list(spread(replace(self)._climb_alone, numbers, workers))

    def _climb_alone(self, number: int) -> Optimum | None:
        # Threads must not share buffers.
        return replace(self)._climb(number)

    def _climb(self, number: int) -> Optimum | None:
        return self.climber(self.likelihood, self._point(number), self.tolerance, self.max_iter)

    def _point(self, number: int) -> np.ndarray:
        if self.start is not None and number == 0:
            return self.start
        self._starts.rng = np.random.default_rng([self.seed, number])
        if self.guide is None:
            return self._starts.fresh(number - (self.start is not None))
        if number % 2:
            return self._starts.fresh(number // 2)
        return self._starts.near(self.likelihood.smoothed(self.guide))
