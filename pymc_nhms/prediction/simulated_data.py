"""Simulated data sets: which rows are drawn, and the Dataset that holds them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.chain.state_space import row_of
from pymc_nhms.data.tables import Table, pick
from pymc_nhms.data.tables.editing import (
    append_rows,
    blank_rows,
    following_rows,
    spans,
    take_rows,
    with_labels_filled,
)
from pymc_nhms.limits import MAX_ROWS, check_array, check_count
from pymc_nhms.parameters.blocks import REGIME
from pymc_nhms.prediction.continuation import read_rows
from pymc_nhms.prediction.source import Source
from pymc_nhms.simulation import Generator
from pymc_nhms.specification.estimability import check_drawn
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.steps import Inputs, Requirements, Steps, plan_steps, require_inputs

_TAKEN = {REGIME, "draw", "time", "sequence", "quantile", "regime_number", "regime_probability"}


def simulate(
    problem: Problem, coefs: np.ndarray, steps: int | None, data: Any, draws: int, seed: Any
) -> xr.Dataset:
    """Simulate on the fitted rows, on those of ``data``, or for ``steps`` from their beginning."""
    rng, draws = np.random.default_rng(seed), check_count("draws", draws)
    plan = problem if data is None and steps is None else _planned(problem, steps, data)
    if data is not None:
        check_drawn(plan, coefs)
    drawn = Generator(plan, coefs[thinning(coefs, draws, rng)], draws, rng).run()
    responses = {name: plan.shown(values) for name, values in drawn.responses.items()}
    rows = plan.shown(plan.steps.rows)
    return to_dataset(problem, plan.table, rows, plan.shown(drawn.states), responses)


def thinning(coefs: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Return which of a posterior's ``coefs`` each draw takes, or a fit's only one."""
    if len(coefs) == 1:
        return np.zeros(1, int)
    check_array("The parameters of each draw", draws, coefs.shape[1])
    return np.resize(rng.permutation(len(coefs)), draws)


def variable_name(response: str) -> str:
    """Return a response's name in a Dataset, where some names are taken."""
    is_taken = response in _TAKEN
    return f"{response}_response" if is_taken else response


def to_dataset(
    fitted: Problem | Source,
    table: Table,
    rows: np.ndarray,
    states: np.ndarray,
    responses: Mapping[str, np.ndarray],
) -> xr.Dataset:
    """Label draws on ``rows``. Sequences lie end to end, told apart by ``sequence``."""
    coords: dict[str, Any] = {"draw": np.arange(len(states))}
    coords["time"] = ("time", table.times[rows].rename("time"))
    if table.sequences is not None:
        coords["sequence"] = ("time", table.sequences[rows].to_numpy())
    variables = {}
    for family in fitted.families:
        for name in family.responses:
            values = responses[name]
            if (silent := family.silent).any():
                is_silent = silent[row_of(states, len(silent)), family.responses.index(name)]
                values = np.where(is_silent, np.nan, values)
            column = np.asarray(family.as_column(values.ravel(), fitted.table.columns[name]))
            if family.support.is_discrete and not np.isnan(values).any():
                column = column.astype(np.int64)
            variables[variable_name(name)] = column.reshape(values.shape)
    variables[REGIME] = row_of(states, fitted.regimes) if states.max() >= fitted.regimes else states
    return xr.Dataset({k: (("draw", "time"), v) for k, v in variables.items()}, coords)


def check_rows(steps: int, sequences: int) -> int:
    """Return a number of ``steps`` for each sequence that stays within the limit."""
    if check_count("steps", steps) * sequences > MAX_ROWS:
        raise ValueError(f"steps={steps:,} makes more rows than the limit of {MAX_ROWS:,}.")
    return int(steps)


def for_steps(problem: Problem, steps: int) -> Problem:
    """Return a problem with ``steps`` in each sequence and no missing response, for replicates."""
    plan, columns = _planned(problem, steps, None), {}
    for name in problem.spec.needs.responses:
        columns[name] = column = plan.table.columns[name].copy()
        column[plan.shown(plan.steps.rows)] = column[pd.isna(column).argmin()]
    return Problem(plan.spec, plan.table.with_columns(columns), plan.steps)


def _planned(problem: Problem, steps: int | None, data: Any) -> Problem:
    """Return the problem in which each sequence is one chain, from its first row to be drawn."""
    spec, table = problem.spec, problem.table
    if data is None:
        heads = problem.steps.starts[~problem.steps.restarts(table)]
        first = problem.steps.rows[heads + spec.needs.memory]
    else:
        table, first = _new_rows(problem, data)
    if table.inserted:
        table = with_labels_filled(table)
        if steps is None and not spec.has_feedback:
            # Holes have no covariates, so the chain crosses them as it does in a fit.
            return Problem(spec, table, plan_steps(table, spec.needs, np.arange(len(table))))
    before = table.positions[first]
    available = table.lengths[np.searchsorted(table.starts, first - before)] - before
    if table.skipped is not None:
        # Each step is drawn, so the rows stop short of a long hole and go on as new ones.
        stops = np.append(np.flatnonzero(table.skipped), len(table))
        available = np.minimum(available, stops[np.searchsorted(stops, first, "right")] - first)
    lengths = available if steps is None else np.full(len(first), check_rows(steps, len(first)))
    kept = before + np.minimum(lengths, available)
    if kept.sum() < len(table):
        table = take_rows(table, spans(first - before, kept))
    if (lengths > available).any():
        table = _extended(table, before + lengths - kept, spec.columns.freq)
    first = table.starts + before
    require_inputs(table, _opening(spec.needs), first, spec.needs.responses)
    if inputs := spec.needs.step_inputs:
        later, drawn = spans(first + 1, lengths - 1), spans(np.ones_like(first), lengths - 1)
        require_inputs(table, inputs, later, spec.needs.responses, drawn)
    return Problem(
        spec, table, Steps.unbroken(first, lengths, len(spec.emissions), spec.needs.memory)
    )


def _extended(table: Table, counts: np.ndarray, freq: Any) -> Table:
    """Add empty rows. Where the dates would run out, number the rows instead."""
    try:
        later = following_rows(table, counts, freq)
    except OverflowError:
        table = replace(table, times=pd.Index(table.positions), is_timed=False)
        later = following_rows(table, counts)
    return append_rows(table, later)[0]


def _opening(needs: Requirements) -> Inputs:
    """Return what a chain's first drawn row needs, with the steps that fill its memory."""
    lead_in = {(name, lag + back) for name, lag in needs.later for back in range(needs.memory)}
    first = {(name, lag + needs.memory) for name, lag in needs.first}
    return needs.emission_reads | lead_in | first


def _new_rows(problem: Problem, data: Any) -> tuple[Table, np.ndarray]:
    """Return the table of ``data``, and the first row of each sequence that can be drawn."""
    spec, needs = problem.spec, problem.spec.needs
    known = [] if spec.columns.known is None else [spec.columns.known]
    table = read_rows(spec.columns, data, [*needs.responses, *known])
    inputs = _opening(needs) | {(name, lag - 1) for name, lag in needs.later if lag > 1}
    lagged = {name for name, _ in inputs if name in needs.responses}
    if any(not pd.isna(table.columns[name]).all() for name in lagged):
        for family in needs.families:
            family.read(table)
        return table, _first_rows(table, inputs, table.positions >= needs.memory)
    # With no responses to start from, each sequence borrows those that the fit started from.
    reach, fitted = needs.depth, problem.table
    before = np.repeat(table.starts, reach)
    sequences = None if table.sequences is None else table.sequences[before]
    table, is_given = append_rows(blank_rows(table, table.times[before], sequences), table)
    first = _first_rows(table, frozenset(p for p in inputs if p[0] not in lagged), is_given)
    start = problem.steps.rows[needs.memory]
    back, source = np.arange(1, min(reach, fitted.positions[start]) + 1), np.full(len(table), -1)
    source[first[:, None] - back] = start - back
    borrowed = {name: pick(fitted.columns[name], source) for name in lagged}
    return table.with_columns(borrowed), first


def _first_rows(table: Table, inputs: Inputs, allowed: np.ndarray) -> np.ndarray:
    """Return each sequence's first ``allowed`` row that has the ``inputs``."""
    ends = table.starts + table.lengths
    candidates = np.append(np.flatnonzero(allowed & table.has(inputs)), len(table))
    first = np.minimum(candidates[np.searchsorted(candidates, table.starts)], ends - 1)
    require_inputs(table, inputs, first, [])
    return first
