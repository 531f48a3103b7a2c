"""Leave-future-out cross-validation, by importance sampling between refits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.editing import take_rows
from pymc_nhms.limits import check_count
from pymc_nhms.sampling.pointwise import one_step_terms
from pymc_nhms.specification.problem import Problem


@dataclass(frozen=True, repr=False)
class FutureScore:
    """The result of :meth:`Posterior.leave_future_out`.

    ``pointwise`` has one row for each time predicted: its ``elpd``, the log density of its rows
    given all earlier ones; the ``pareto_k`` of the weights; and whether that forced a ``refit``.
    """

    pointwise: pd.DataFrame

    @property
    def elpd(self) -> float:
        """The total log predictive density. Higher is better."""
        return float(self.pointwise["elpd"].sum())

    @property
    def se(self) -> float:
        """The standard error of :attr:`elpd`."""
        return float(self.pointwise["elpd"].std() * np.sqrt(len(self.pointwise)))

    def __repr__(self) -> str:
        return (
            f"Leave-future-out elpd {self.elpd:.2f} (se {self.se:.2f}) over "
            f"{len(self.pointwise)} steps, from {self.pointwise['refit'].sum()} fit(s)"
        )


def leave_future_out(
    problem: Problem,
    given: Problem,
    draw: Callable[[Problem], np.ndarray],
    first: int | None,
    most_k: float,
) -> FutureScore:
    """Score each time after the ``first`` on a posterior that has seen only earlier ones.

    ``draw`` samples a shortened ``problem``, and returns coefficients (n, size) of ``given``.
    """
    from arviz_stats.base import array_stats

    table = problem.table
    ranks, labels = pd.factorize(table.times if table.is_timed else table.positions, sort=True)
    step_ranks = ranks[problem.steps.rows]
    scored = np.unique(step_ranks[problem.steps.scored])
    first = len(scored) // 2 if first is None else check_count("first", first)
    if not 0 < first < len(scored):
        raise ValueError(f"first must be below the {len(scored)} steps that are scored.")
    order = np.argsort(step_ranks, kind="stable")
    edges = np.searchsorted(step_ranks[order], scored[first:])

    rows: list[tuple[float, float, bool]] = []
    terms = ratios = np.zeros(0)
    for place, rank in enumerate(scored[first:]):
        # psislw takes the log-likelihood of points to leave out: minus that of points to add.
        weights, k = array_stats.psislw(-ratios) if place else (ratios, np.nan)
        refit = not k <= most_k
        if refit:
            earlier = Problem(problem.spec, take_rows(table, np.flatnonzero(ranks < rank)))
            terms = np.add.reduceat(one_step_terms(given, draw(earlier))[:, order], edges, axis=1)
            weights = ratios = np.zeros(len(terms))
        elpd = np.logaddexp.reduce(weights + terms[:, place]) - np.logaddexp.reduce(weights)
        rows.append((elpd, float(k), refit))
        ratios = ratios + terms[:, place]
    index = pd.Index(labels[scored[first:]], name=table.times.name if table.is_timed else "step")
    return FutureScore(pd.DataFrame(rows, index, ["elpd", "pareto_k", "refit"]))
