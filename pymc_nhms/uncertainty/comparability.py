"""When two likelihoods can be compared, and how one fit's regimes match another's."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from pymc_nhms.data.formulas import spelt
from pymc_nhms.families import Categorical, HurdleGamma
from pymc_nhms.specification.problem import Problem


def scored_values(problem: Problem) -> dict[str, pd.Series]:
    """Return the values whose probability the likelihood is: responses, and any known regimes."""
    labels, scored = problem.table.labels(problem.steps.rows), {}
    for family, (y, observed) in zip(problem.spec.needs.families, problem.responses, strict=True):
        for name, values, seen in zip(family.responses, y[0], observed[0], strict=True):
            scored[name] = pd.Series(values[seen], labels[seen])
    if (known := problem.spec.columns.known) is not None:
        scored[known] = pd.Series(problem.table.columns[known][problem.steps.rows], labels).dropna()
    return scored


def difference(problems: Mapping[Any, Problem]) -> tuple[str, bool]:
    """Say how the scored data differ ("" if they do not), and whether only the rows do."""
    (name, problem), *others = problems.items()
    first = scored_values(problem)
    for other_name, other in others:
        pair, second = f"{name!r} and {other_name!r}", scored_values(other)
        if set(first) != set(second):
            return f"{pair} score different columns, {list(first)} and {list(second)}", False
        for column, left in first.items():
            right = second[column]
            # Models may label the same rows differently, and then only the values can tell.
            has_labels = left.index.names == right.index.names and problem.table.is_timed
            if len(left) != len(right) or (has_labels and not left.index.isin(right.index).all()):
                counts = f"{len(left):,} and {len(right):,} values of {column!r}"
                return f"{pair} score different rows ({counts})", True
            a, b = (v.sort_index() if has_labels else v.sort_values() for v in (left, right))
            if not np.allclose(a, b, rtol=0, atol=1e-6 * np.ptp(a.to_numpy()) if len(a) else 0):
                return f"{pair} were fitted to different values of {column!r}", False
    return "", False


def common_hold_back(problems: Iterable[Problem]) -> int | str:
    """Return the ``hold_back`` under which the models all score the same rows of one table."""
    inputs: set[tuple[str, int]] = set()
    rows, has_holes = 0, False
    for problem in problems:
        own, table = problem.spec.needs.inputs, problem.table
        inputs |= own
        rows = max(rows, table.positions[problem.shown(problem.steps.rows)].min())
        has_holes |= not table.has((name, 0) for name, _ in own).all()
    if not has_holes:
        return int(rows)
    return f"~ {spelt(inputs, ' + ')}"


def check_comparable(problems: Mapping[Any, Problem]) -> None:
    """Refuse models that do not score the same values, and say how to make them."""
    reason, is_rows = difference(problems)
    if is_rows:
        raise ValueError(
            f"{reason}, so their likelihoods cannot be compared. Build every model from the same "
            f"table with hold_back={common_hold_back(problems.values())!r}, or use select()."
        )
    if reason:
        raise ValueError(
            f"{reason}, so their likelihoods cannot be compared. Use the same responses, in the "
            "same units; to try a log scale, use LogNormal on the response as it is."
        )
    (name, first), *others = ((name, _measures(problem)) for name, problem in problems.items())
    for other_name, other in others:
        for column in (column for column in first if first[column] != other[column]):
            raise ValueError(
                f"For {column!r}, {name!r} gives {first[column]} and {other_name!r} gives "
                f"{other[column]}, which cannot be compared. Use families of one kind, or judge "
                "them by the CRPS of backtest()."
            )


def _measures(problem: Problem) -> dict[str, str]:
    """Say for each response what its terms of the likelihood are."""
    measures: dict[str, str] = {}
    for family in problem.spec.needs.families:
        is_discrete = family.support.is_discrete or isinstance(family, Categorical)
        measure = "a probability" if is_discrete else "a density"
        if isinstance(family, HurdleGamma):
            measure = "a probability at zero and a density above"
        measures |= dict.fromkeys(family.responses, measure)
    return measures


def matching_order(reference: pd.DataFrame, laws: pd.DataFrame) -> np.ndarray | None:
    """Return for each regime of ``reference`` the regime of ``laws`` that overlaps it most.

    Both are regime probabilities by step. Returns None if they have no step in common.
    """
    if not reference.index.equals(laws.index):
        if not (reference.index.is_unique and laws.index.is_unique):
            return None
        if reference.index.nlevels != laws.index.nlevels:
            return None
        reference = reference[reference.index.isin(laws.index)]
        laws = laws.reindex(reference.index)
    overlap = reference.to_numpy().T @ laws.to_numpy()
    return linear_sum_assignment(overlap, maximize=True)[1] if len(laws) else None
