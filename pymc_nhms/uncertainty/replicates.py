"""Simulate a data set like the observed one, refit, align the labels; and again."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from pymc_nhms.data.tables import Column
from pymc_nhms.data.tables.regime_sets import possible_regimes
from pymc_nhms.estimation.estimate import estimate
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.limits import MAX_REPLICATES, check_array, check_count
from pymc_nhms.search.optimum import Optimum
from pymc_nhms.simulation import Generator
from pymc_nhms.specification.estimability import check_rows_given
from pymc_nhms.specification.problem import Problem
from pymc_nhms.workers import gather

# Replicates are simulated together, in batches that depend on the problem and never on the workers.
_LARGEST_BATCH = 50
_STEPS_IN_BATCH = 2_000_000


@dataclass(frozen=True, eq=False)
class Replicate:
    """One simulated data set, which is missing wherever the observed one is.

    ``columns`` holds the responses on the table's rows, ``regimes`` the true regime of each row
    (-1 where it is no step), and ``rng`` is this replicate's own.
    """

    columns: Mapping[str, Column]
    regimes: np.ndarray
    rng: np.random.Generator

    def on(self, problem: Problem) -> Problem:
        """Return a problem on the same rows, of any model, with these responses in its table."""
        columns, known = dict(self.columns), problem.spec.columns.known
        if known is not None:
            is_known = ~np.isnan(problem.table.columns[known]) & (self.regimes >= 0)
            given = problem.table.columns[known]
            # A set of regimes stays one wherever it holds the true regime.
            is_true = possible_regimes(given, problem.regimes)[self.regimes, np.arange(len(given))]
            columns[known] = np.where(is_known, np.where(is_true, given, self.regimes), np.nan)
        return Problem(problem.spec, problem.table.with_columns(columns), problem.steps)

    def refit(
        self,
        problem: Problem,
        start: np.ndarray | None,
        estimator: Estimator,
        *,
        align: bool = True,
        **options: Any,
    ) -> Optimum | None:
        """Estimate ``problem``'s model on these responses. Returns None if that fails.

        With ``align``, regimes get the numbers of the true regimes that they overlap most.
        ``options`` are those of :func:`estimate`, such as ``starts``.
        """
        problem = self.on(problem)
        try:
            found = estimate(
                problem, estimator, start=start, renumber=False, rng=self.rng, **options
            )
        except (ValueError, np.linalg.LinAlgError):
            # The simulation diverged, left the family's support, or has no likelihood.
            return None
        best = found.optima[0]
        return replace(best, coefs=self.aligned(problem, best.coefs)) if align else best

    def aligned(self, problem: Problem, coefs: np.ndarray) -> np.ndarray:
        """Renumber an estimate on this data set, unless the model gives the numbers a meaning."""
        spec = problem.spec
        if spec.regimes == 1 or problem.evidence is not None or spec.initial.rule >= 0:
            return coefs
        truth = self.regimes[problem.steps.rows] == np.arange(spec.regimes)[:, None]
        overlap = truth @ spec.by_regime(Likelihood(problem).smoothed(coefs)).T
        _, order = linear_sum_assignment(np.nan_to_num(overlap), maximize=True)
        is_moved = (order != np.arange(spec.regimes)).any()
        is_allowed = is_moved and spec.layout.is_symmetric(order)
        return spec.layout.relabel(coefs, order) if is_allowed else coefs


def over_replicates[R](
    work: Callable[[Replicate], R],
    problem: Problem,
    coefs: np.ndarray,
    n: int,
    *,
    seed: Any = None,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
    description: str = "Simulating and refitting",
) -> list[R]:
    """Return ``work(replicate)`` for ``n`` data sets drawn at ``coefs`` (size,) on these rows."""
    n = check_count("n", n)
    check_rows_given(problem, "A bootstrap")
    if n > MAX_REPLICATES:
        raise ValueError(f"{n:,} replicates are more than the limit of {MAX_REPLICATES:,}.")
    check_array("The replicates", n, len(coefs))
    size = int(np.clip(min(_STEPS_IN_BATCH // len(problem.table), n // 8), 1, _LARGEST_BATCH))
    sizes = np.diff(np.arange(0, n, size), append=n).tolist()
    pieces = list(zip(sizes, np.random.default_rng(seed).spawn(len(sizes)), strict=True))
    return gather(
        partial(_batch, work, problem, coefs), pieces, n, description, n_jobs, progressbar
    )


def _batch[R](
    work: Callable[[Replicate], R],
    problem: Problem,
    coefs: np.ndarray,
    piece: tuple[int, np.random.Generator],
) -> Iterator[R]:
    (size, rng), table = piece, problem.table
    drawn = Generator(problem, coefs[None], size, rng).run()
    regimes = np.full((size, len(table)), -1)
    regimes[:, problem.steps.rows] = problem.spec.state_space.regime_of(drawn.states)
    responses = []
    for family in problem.spec.needs.families:
        for name, observed in zip(family.responses, family.read(table), strict=True):
            # A draw that diverged must fail its refit, and not pass for a missing value.
            values = np.where(np.isnan(drawn.history[name]), np.inf, drawn.history[name])
            values[:, np.isnan(observed)] = np.nan
            responses.append((name, family, values))
    for draw, own in enumerate(rng.spawn(size)):
        columns = {
            name: family.as_column(values[draw], table.columns[name])
            for name, family, values in responses
        }
        yield work(Replicate(columns, regimes[draw], own))
