"""Simulated data sets: which rows are drawn, and the Dataset that holds them."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.model.blocks import REGIME
from pymc_nhms.model.families.supports import COUNTS
from pymc_nhms.model.generate import Draws, Generator
from pymc_nhms.model.limits import MAX_ROWS, check_array, check_count
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.steps import plan_steps
from pymc_nhms.model.tables import Table
from pymc_nhms.model.tables.editing import append_rows, blank_rows, following_rows, take_rows


def simulate(
    problem: Problem, coefs: np.ndarray, steps: int | None, data: Any, draws: int, seed: Any
) -> xr.Dataset:
    """Simulate on the fitted rows, on those of ``data``, or for ``steps`` from their beginning."""
    rng, draws = np.random.default_rng(seed), check_count("draws", draws)
    if data is not None:
        problem = _on_new_rows(problem, data)
    if steps is not None:
        problem = _for_steps(problem, check_count("steps", steps))
    return to_dataset(problem, Generator(problem, thinned(coefs, draws, rng), draws, rng).run())


def thinned(coefs: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Return one of a posterior's ``coefs`` for each draw, or a fit's only one."""
    if len(coefs) == 1:
        return coefs
    return coefs[rng.choice(len(coefs), draws, replace=draws > len(coefs))]


def to_dataset(problem: Problem, drawn: Draws) -> xr.Dataset:
    """Label draws. Sequences lie end to end along ``time``, told apart by ``sequence``."""
    table, rows = problem.table, problem.shown(problem.steps.rows)
    coords: dict[str, Any] = {"draw": np.arange(len(drawn.states))}
    coords["time"] = ("time", table.times[rows].rename("time"))
    if table.sequences is not None:
        coords["sequence"] = ("time", table.sequences[rows].to_numpy())
    variables = {}
    for family in problem.spec.needs.families:
        for name in family.responses:
            values = problem.shown(drawn.responses[name])
            column = np.asarray(family.as_column(values.ravel(), table.columns[name]))
            if family.support is COUNTS and not np.isnan(values).any():
                column = column.astype(np.int64)
            label = f"{name}_response" if name in {REGIME, "draw", "time", "sequence"} else name
            variables[label] = column.reshape(values.shape)
    variables[REGIME] = problem.shown(drawn.states) % problem.spec.regimes
    return xr.Dataset({k: (("draw", "time"), v) for k, v in variables.items()}, coords)


def to_be_drawn(problem: Problem, table: Table, drawn: np.ndarray) -> Table:
    """Put a stand-in for each response on the rows marked ``drawn``, so that lags find a value."""
    columns = {}
    for name in problem.spec.needs.responses:
        fitted = problem.table.columns[name]
        values = np.where(drawn, fitted[pd.isna(fitted).argmin()], np.asarray(table.columns[name]))
        categories = getattr(fitted, "categories", None)
        columns[name] = values if categories is None else pd.Categorical(values, categories)
    return table.with_columns(columns)


def require_inputs(problem: Problem, table: Table, rows: np.ndarray) -> None:
    """Name the first input that is missing on ``rows``, which are to be simulated."""
    needs = problem.spec.needs
    for name, lag in sorted(needs.later.union(*(family.inputs for family in needs.families))):
        lacking = rows[~table.has(frozenset({(name, lag)}))[rows]]
        if len(lacking):
            raise ValueError(
                f"Simulating {table.describe_row(lacking[0])} needs "
                f"{f'lag({name}, {lag})' if lag else name}. Pass a table with {name!r} as data=."
            )


def _unbroken(problem: Problem, table: Table, drawn: np.ndarray) -> Problem:
    """Return the problem in which each sequence is one chain, through its rows marked ``drawn``."""
    table = to_be_drawn(problem, table, drawn)
    steps = plan_steps(table, problem.spec.needs)
    is_step = np.zeros(len(table), bool)
    is_step[steps.rows[steps.ready.all(axis=0)]] = True
    sequence = np.cumsum(table.positions == 0) - 1
    has_begun = np.cumsum(is_step) > (np.cumsum(is_step) - is_step)[table.starts][sequence]
    is_last = np.append(table.positions[1:] == 0, True)
    is_restart = np.isin(np.arange(len(table)), steps.rows[steps.starts[steps.restarts(table)]])
    require_inputs(problem, table, np.flatnonzero((has_begun | is_last) & ~is_step | is_restart))
    return Problem(problem.spec, table, steps)


def _on_new_rows(problem: Problem, data: Any) -> Problem:
    spec, fitted = problem.spec, problem.table
    known = [] if spec.columns.known is None else [spec.columns.known]
    table = spec.columns.read(data, optional=[*spec.needs.responses, *known])
    inputs = spec.needs.first | spec.needs.later | spec.needs.response_lags
    lagged = {name: lag for name, lag in sorted(inputs) if name in spec.needs.responses}
    depth = max([0, *lagged.values()])
    if all(table.has(frozenset({(name, 0)})).any() for name in lagged):
        return _unbroken(problem, table, table.positions >= depth)
    # With no responses to start from, each sequence borrows those that the fit started from.
    first_step = problem.shown(problem.steps.rows)[0]
    borrowed = np.tile(np.arange(first_step - depth, first_step), len(table.starts))
    before = np.repeat(table.starts, depth)
    sequences = None if table.sequences is None else table.sequences[before]
    presample = blank_rows(table, table.times[before], sequences)
    presample = presample.with_columns({name: fitted.columns[name][borrowed] for name in lagged})
    return _unbroken(problem, *append_rows(presample, table))


def _for_steps(problem: Problem, steps: int) -> Problem:
    table, shown = problem.table, problem.shown(problem.steps.rows)
    sequence = np.cumsum(table.positions == 0) - 1
    present, places = np.unique(sequence[shown], return_index=True)
    if steps * len(present) > MAX_ROWS:
        raise ValueError(f"steps={steps:,} makes more rows than the limit of {MAX_ROWS:,}.")
    check_array("The simulation", steps * len(present), len(table.columns))
    stop = np.zeros(len(table.starts), int)
    stop[present] = table.positions[shown[places]] + steps
    kept = take_rows(table, np.flatnonzero(table.positions < stop[sequence]))
    missing = stop[present] - np.diff(kept.starts, append=len(kept))
    if missing.any():
        kept, _ = append_rows(kept, following_rows(kept, missing, problem.spec.columns.freq))
    return _unbroken(
        problem, kept, kept.positions >= np.repeat(stop[present] - steps, stop[present])
    )
