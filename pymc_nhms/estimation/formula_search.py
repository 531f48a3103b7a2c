"""The search for a formula model's optima."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_nhms.estimation.initial_values import Starts
from pymc_nhms.estimation.inspection import inspector_of
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.search.attempts import Attempts
from pymc_nhms.search.multistart import best_of, most_starts
from pymc_nhms.search.optimiser import DEFAULT_MAX_ITER
from pymc_nhms.search.optimum import Optimum, Search
from pymc_nhms.search.verdict import Judge
from pymc_nhms.specification.problem import Problem
from pymc_nhms.workers import count_workers, progress, spread

_SECONDS_WITHOUT_BAR = 1.0


def search(
    problem: Problem,
    *,
    starts: int | None = None,
    start: np.ndarray | None = None,
    rng: np.random.Generator,
    max_iter: int = DEFAULT_MAX_ITER,
    estimator: Estimator,
    n_jobs: int | None = 1,
    progressbar: bool | None = False,
    is_checked: bool = False,
) -> Search:
    """Climb from ``start``, if given, and from starts of our own: ``starts`` in all.

    By default a given start is the only one, and otherwise the search goes on while new optima
    keep turning up.
    """
    regimes = problem.spec.regimes
    usual = most_starts(len(problem.steps), problem.spec.layout.size, regimes)
    is_hidden = regimes > 1 and not problem.spec.needs.is_seen
    most = starts or (usual if start is None and is_hidden else 1)
    attempts = _Attempts(
        problem, estimator, regimes=regimes, most=most, max_iter=max_iter,
        seed=int(rng.integers(2**63)), start=start, is_checked=is_checked,
    )  # fmt: skip
    with progress("Fitting", most, progressbar, _SECONDS_WITHOUT_BAR) as advance:
        return best_of(attempts, starts is None, count_workers(n_jobs), advance)


@dataclass(eq=False)
class _Attempts(Attempts):
    problem: Problem
    estimator: Estimator

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.problem)

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.problem, np.random.default_rng(self.seed))

    def optimise(self, point: np.ndarray, tolerance: float) -> Optimum | None:
        return self.estimator(self._likelihood, point, tolerance, self.max_iter)

    @property
    def judges(self) -> list[Judge]:
        return [inspector_of(self._likelihood).judge]

    @property
    def guesses(self) -> list[Starts]:
        return [self._starts]

    def suited(self, weights: list[np.ndarray]) -> np.ndarray:
        return self._starts.from_weights(weights[0])

    @cached_property
    def density_axes(self) -> np.ndarray:
        layout, moves = self.problem.spec.layout, self.problem.spec.transition.blocks[0]
        # The emissions' parameters come first.
        count = layout.owner[: layout.spans[moves.name].start].max() + 1
        return (layout.basis[:, :count] @ np.eye(count)).T

    def entries_of(self, chain: int, regime: int, response: int) -> np.ndarray:
        spec = self.problem.spec
        marks = np.zeros(spec.layout.size, bool)
        columns = [
            (part, n) for part in spec.emissions for n in range(len(part.component.responses))
        ]
        part, column = columns[response]
        for parameter, block in zip(part.component.parameters, part.blocks, strict=False):
            spec.layout.split(marks)[block.name][
                regime, slice(None) if parameter.dim else column
            ] = True
        return marks

    def make(self, numbers: range, workers: int) -> Iterable[Optimum | None]:
        if workers == 1:
            return super().make(numbers, workers)
        return list(spread(replace(self).attempt_alone, numbers, workers))

    def attempt_alone(self, number: int) -> Optimum | None:
        # Threads must not share buffers.
        return replace(self).attempt(number)
