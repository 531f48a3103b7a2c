"""A model's table with another series in place of the observed one, as ``pm.observe`` gives it.

A series (T, responses) has a row for each step, and a label is its place among the levels. Values
that are only conditioned on stay the table's where the series has none.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.tensor import TensorVariable

from pymc_nhms.data.formulas import spelt
from pymc_nhms.data.tables import Table
from pymc_nhms.families import Categorical, Family
from pymc_nhms.specification.problem import Problem
from pymc_nhms.to_pymc.callbacks import Callback
from pymc_nhms.to_pymc.loglik_graph import observations

_OTHER_ROWS = "For other rows or gaps, use fit.apply(table).model.to_pymc(), or build a new Model."


def with_series(problem: Problem, values: np.ndarray) -> Problem:
    """Return the problem on the same steps with other responses, if it can follow them."""
    values = np.asarray(values, float).reshape(len(values), -1)
    own, needs, steps = observations(problem), problem.spec.needs, problem.steps
    if values.shape != own.shape:
        raise ValueError(
            f"The model has {len(own)} steps of {needs.responses}, without the rows that only "
            f"supply lags, but the value has shape {values.shape}. {_OTHER_ROWS}"
        )
    if np.array_equal(values, own, equal_nan=True):
        return problem
    for name, y in zip(needs.responses, values.T, strict=True):
        _check_support(problem, name, y)
    rows = np.arange(len(problem.table))
    columns = {name: _column(problem, values, np, name, rows) for name in needs.responses}
    table = problem.table.with_columns(columns)
    _check_gaps(problem, table, values)
    answered = np.array([table.has_any(family.responses) for family in needs.families])
    scored = (steps.ready & answered[:, steps.rows]).any(axis=0)
    other = Problem(problem.spec, table, replace(steps, scored=scored))
    for family in needs.families:
        family.check(table)
    for block in problem.spec.blocks:
        other.matrix(block)  # refuses terms that are not finite, and new levels
    return other


def with_variable(problem: Problem, value: TensorVariable) -> Problem:
    """Return :func:`with_series`. Unless ``value`` is constant, its arrays are graphs of it."""
    if value.ndim != 1 + (len(problem.spec.needs.responses) > 1):
        raise ValueError(f"The value must be one series of {problem.spec.needs.responses}.")
    if isinstance(value, Constant):
        return with_series(problem, value.data)
    checked = _Checked(problem)(pt.atleast_2d(value, left=False).astype("float64"))
    graph_of = partial(_column, problem, checked[0], pt)
    table = _SymbolicTable(
        **vars(problem.table), graph_of=graph_of, names=problem.spec.needs.responses
    )
    other, first = Problem(problem.spec, table, problem.steps), 0
    other.suited, other.responses = {part: part for part in problem.spec.emissions}, []
    for filler, _ in problem.responses:
        y = pt.specify_shape(checked[1].T[None, first : first + filler.shape[1]], filler.shape)
        other.responses.append((pt.where(pt.isnan(y), filler, y), ~pt.isnan(y)))
        first += filler.shape[1]
    if problem.spec.needs.is_recursive:
        # The gaps are those of the fitted series, as ``_check_gaps`` sees to.
        other.on_every_row = rows = Problem(problem.spec, table, problem.on_every_row.steps)
        every = np.arange(len(problem.table))
        rows.responses = [
            (pt.where(feeds, pt.stack([graph_of(name, every) for name in f.responses]), y), feeds)
            for f, (y, feeds) in zip(problem.families, problem.on_every_row.responses, strict=True)
        ]
    return other


def _family_of(problem: Problem, name: str) -> tuple[Family, np.ndarray]:
    """Return a response's family, and the steps (T,) on which that has its inputs."""
    pairs = zip(problem.spec.needs.families, problem.steps.ready, strict=True)
    return next((family, ready) for family, ready in pairs if name in family.responses)


def _column(problem: Problem, values: Any, xp: ModuleType, name: str, rows: np.ndarray) -> Any:
    """Return a response's column on ``rows`` of the table. ``xp`` is NumPy or PyTensor."""
    (family, ready), steps, fitted = (
        _family_of(problem, name),
        problem.steps,
        problem.table.columns[name],
    )
    step = np.full(len(problem.table), -1)
    step[steps.rows] = np.arange(len(steps))
    # A row can also fill the memory of the next chain.
    step[steps.rows[steps.shown]] = np.flatnonzero(steps.shown)
    step = step[rows]
    new = values[step, problem.spec.needs.responses.index(name)]
    old = family.read(problem.table)[family.responses.index(name), rows]
    is_old = (xp.isnan(new) & ~ready[step]) | (step < 0)
    column = family.as_column(xp.where(is_old, old, new), fitted)
    # Reading may have rounded the old values, as it does small amounts of rain.
    return xp.where(is_old, fitted[rows], column) if isinstance(fitted, np.ndarray) else column


def _check_support(problem: Problem, name: str, y: np.ndarray) -> None:
    family = _family_of(problem, name)[0]
    is_possible, needed = np.isfinite(y), family.support.description
    is_possible[is_possible] = family.support.contains(y[is_possible])
    if isinstance(family, Categorical):
        is_possible = np.isin(y, np.arange(len(family.levels)))
        needed = f"places in {family.levels.tolist()}, counted from 0"
    for step in np.flatnonzero(~is_possible & ~np.isnan(y))[:1]:
        raise ValueError(
            f"The value of {name!r} is {y[step]:g} at "
            f"{problem.table.describe_row(problem.steps.rows[step])}, but "
            f"{type(family).__name__} needs {needed}."
        )


def _check_gaps(problem: Problem, table: Table, values: np.ndarray) -> None:
    """Refuse gaps that would make other rows the steps, or other steps the scored ones."""
    old, needs, rows = problem.table, problem.spec.needs, problem.steps.rows
    for pair in sorted(needs.feedback(needs.inputs)):
        for row in rows[(old.has([pair]) & ~table.has([pair]))[rows]][:1]:
            raise ValueError(
                f"The value has a new gap, so {old.describe_row(row)} lacks {spelt([pair])}. "
                + _OTHER_ROWS
            )
    for name, y in zip(needs.responses, values.T, strict=True):
        family = _family_of(problem, name)[0]
        is_changed = (table.has_any([name]) != old.has_any([name]))[rows] & family.is_recursive
        for row in rows[is_changed][:1]:
            raise ValueError(
                f"The value must have the gaps of the model's {name!r}, which carries a state, but "
                f"differs at {old.describe_row(row)}. {_OTHER_ROWS}"
            )
        inputs = family.inputs
        is_gained = (table.has(inputs) & ~old.has(inputs))[rows] & problem.steps.shown
        for row in rows[is_gained & ~np.isnan(y)][:1]:
            raise ValueError(
                f"The value fills a gap, for which the model does not score {name!r} at "
                f"{old.describe_row(row)}. {_OTHER_ROWS}"
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class _SymbolicTable(Table):
    """A table in which the lags of the columns in ``names`` are graphs."""

    names: list[str]
    graph_of: Callable[[str, np.ndarray], Any]

    def lagged(self, name: str, lag: int, rows: np.ndarray) -> Any:
        if name in self.names:
            return self.graph_of(name, rows - lag)
        return super().lagged(name, lag, rows)


class _Checked(Callback):
    """From a series that :func:`with_series` takes to itself, stacked on its observations."""

    def __init__(self, problem: Problem) -> None:
        self.problem, own = problem, observations(problem)
        self._latest = np.stack([own, own])

    def make_node(self, value: TensorVariable) -> Apply:
        return Apply(self, [value], [pt.tensor(dtype="float64", shape=self._latest.shape)])

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        return [cotangents[0].sum(axis=0)]

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list]) -> None:
        result, (values,) = self._latest, inputs
        # A sampler passes the same pm.Data again and again.
        if not np.array_equal(values, result[0], equal_nan=True):
            other = with_series(self.problem, values)
            self._latest = result = np.stack([values, observations(other)])
        outputs[0][0] = result.copy()
