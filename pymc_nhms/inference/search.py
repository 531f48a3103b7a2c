"""The search for a formula model's optima."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_nhms.inference.climb import Climber, climb
from pymc_nhms.inference.starts import Starts
from pymc_nhms.inference.workers import count_workers, progress, spread
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.problem import Problem
from pymc_nhms.optimise.climb import DEFAULT_MAX_ITER
from pymc_nhms.optimise.optimum import Optimum, Search
from pymc_nhms.optimise.search import Attempts, best_of, most_starts

_SECONDS_WITHOUT_BAR = 1.0


def search(
    problem: Problem,
    *,
    starts: int | None = None,
    start: np.ndarray | None = None,
    rng: np.random.Generator,
    max_iter: int = DEFAULT_MAX_ITER,
    climber: Climber = climb,
    n_jobs: int | None = 1,
    progressbar: bool | None = False,
) -> Search:
    """Climb from ``start``, if given, and from starts of our own: ``starts`` in all.

    By default a given start is the only one, and otherwise the search goes on while new optima
    keep turning up.
    """
    regimes = problem.spec.regimes
    usual = most_starts(len(problem.steps), problem.spec.layout.size, regimes)
    most = starts or (1 if start is not None or regimes == 1 else usual)
    attempts = _Attempts(
        problem, climber, regimes=regimes, most=most, max_iter=max_iter,
        seed=int(rng.integers(2**63)), start=start,
    )  # fmt: skip
    with progress("Fitting", most, progressbar, _SECONDS_WITHOUT_BAR) as advance:
        return best_of(attempts, starts is None, count_workers(n_jobs), advance)


@dataclass(eq=False)
class _Attempts(Attempts):
    problem: Problem
    climber: Climber

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.problem)

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.problem, np.random.default_rng(self.seed))

    def climb(self, point: np.ndarray, tolerance: float) -> Optimum | None:
        return self.climber(self._likelihood, point, tolerance, self.max_iter)

    def fresh(self, number: int, rng: np.random.Generator) -> np.ndarray:
        self._starts.rng = rng
        return self._starts.from_weights(self._starts.fresh(number))

    def near(self, guide: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self._starts.rng = rng
        chances = self.problem.spec.by_regime(self._likelihood.smoothed(guide))
        return self._starts.from_weights(self._starts.near(chances))

    def alike(self) -> np.ndarray:
        self._starts.rng = np.random.default_rng(self.seed)
        return self._starts.from_weights(np.ones((self.regimes, len(self.problem.steps))))

    def make(self, numbers: range, workers: int) -> Iterable[Optimum | None]:
        if workers == 1:
            return super().make(numbers, workers)
        return list(spread(replace(self)._attempt_alone, numbers, workers))

    def _attempt_alone(self, number: int) -> Optimum | None:
        # Threads must not share buffers.
        return replace(self).attempt(number)
