"""The filter's state on some rows of a table, and the steps that carry on from there."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_nhms.chain.filter_state import FilterState
from pymc_nhms.components.numpy_functions import numpy_function
from pymc_nhms.data.tables import Column, Table, pick
from pymc_nhms.families import RecursiveFamily
from pymc_nhms.families.density import observed_density
from pymc_nhms.likelihood.recursive_stage import states_on_rows
from pymc_nhms.prediction.decoding import chains, check_possible
from pymc_nhms.simulation.predictors import Predictors
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import Specification
from pymc_nhms.specification.steps import Steps


def state_before(problem: Problem, rows: np.ndarray, coefs: np.ndarray) -> FilterState:
    """Return the state on ``rows`` given the rows before each, with the responses as its lags."""
    table, needs = problem.table, problem.spec.needs
    log_law = _log_laws(problem, rows, coefs, is_seen=False)
    for row in rows[np.isnan(log_law[0, :, 0])]:
        raise ValueError(
            f"The model has no regime on {table.describe_row(row)}: too few complete rows come "
            "before it."
        )
    responses = (y for family in needs.families for y in family.read(table))
    lags = (_latest(y, table, rows, np.arange(needs.depth, 0, -1)) for y in responses)
    by_name = dict(zip(needs.responses, lags, strict=True))
    return FilterState(log_law, by_name, _carried(problem, rows, coefs))


def _carried(problem: Problem, rows: np.ndarray, coefs: np.ndarray) -> dict[str, np.ndarray]:
    return {
        part.component.responses[0]: states_on_rows(problem, part, coefs, rows)
        for part in problem.spec.emissions
        if part.component.is_recursive
    }


def state_after(problem: Problem, rows: np.ndarray, coefs: np.ndarray) -> FilterState:
    """Return the state once ``rows`` are seen too, with every column of the table as its lags."""
    table, back = problem.table, np.arange(problem.spec.needs.depth, -1, -1)
    lags = {name: _latest(column, table, rows, back) for name, column in table.columns.items()}
    state = FilterState(_log_laws(problem, rows, coefs, is_seen=True), lags)
    if not problem.spec.needs.is_recursive:
        return state
    carried = _carried(problem, rows, coefs)
    for part in (part for part in problem.spec.emissions if part.component.is_recursive):
        begins = problem.row_data(part)[-1][0][:, rows].T
        np.copyto(carried[part.component.responses[0]], np.nan, where=begins[:, None])
    return replace(state, carried=carry_through(problem.spec, table, rows, coefs, carried)[0])


def carry_through(
    spec: Specification,
    table: Table,
    rows: np.ndarray,
    coefs: np.ndarray,
    carried: Mapping[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """Return the states after ``rows``, from those that enter them. One that is NaN is to begin.

    Also returns each recursive family's log densities (K, draws x rows) there.
    """
    window = continuing(spec, table, rows, np.ones_like(rows))
    window.steps.ready[:] = [table.has(family.inputs)[rows] for family in window.families]
    lags = dict.fromkeys(spec.needs.responses, np.array(np.nan))
    predictors = Predictors(window, coefs, len(coefs), FilterState(np.empty(0), lags, carried))
    for family in window.families:
        for name, y in zip(family.responses, family.read(table), strict=True):
            earlier = _latest(y, table, rows, np.arange(spec.needs.depth, 0, -1))
            predictors.history[name][:, predictors.before(window.steps.starts)] = earlier
    following, densities = {}, []
    for part, (y, is_seen) in zip(spec.emissions, window.responses, strict=True):
        if isinstance(family := part.component, RecursiveFamily):
            *own, state = predictors.of(part, window.steps.starts)
            y = np.tile(np.where(is_seen, y, np.nan), len(coefs))
            own.append(np.where(np.isnan(state) & ~np.isnan(y), family.opened(own), state))
            with np.errstate(all="ignore"):
                logs = numpy_function(family, observed_density, [*own, y])(*own, y)
            densities.append(logs.sum(axis=1))
            state = family.advanced(own, y).reshape(*state.shape[:2], len(coefs), len(rows))
            following[family.responses[0]] = state.transpose(2, 3, 0, 1)
    return following, densities


def _log_laws(problem: Problem, rows: np.ndarray, coefs: np.ndarray, is_seen: bool) -> np.ndarray:
    steps = problem.steps
    places = np.full(len(problem.table), -1)
    places[steps.rows[steps.shown]] = np.flatnonzero(steps.shown)
    places, laws = places[rows], np.empty((len(coefs), len(rows), problem.spec.states))
    for law, chain in zip(laws, chains(problem, coefs), strict=True):
        check_possible(problem, chain.terms())
        law[:] = (chain.filtered() if is_seen else chain.predicted())[:, places].T
    laws[:, places < 0] = np.nan
    with np.errstate(divide="ignore"):
        return np.log(laws)


def _latest(column: Column, table: Table, rows: np.ndarray, back: np.ndarray) -> np.ndarray:
    source = np.where(table.positions[rows, None] >= back, rows[:, None] - back, -1)
    values = pick(column, source.ravel())
    values = values.astype(object) if isinstance(values, pd.Categorical) else values
    return values.reshape(1, *source.shape)


def continuing(
    spec: Specification, table: Table, first: np.ndarray, lengths: np.ndarray
) -> Problem:
    """Return chains of ``lengths`` steps from the rows ``first``, which may overlap.

    Each starts from a :class:`FilterState`, so the model's initial distribution reads nothing.
    """
    if spec.transition.component.order > 1:
        # No power of one matrix takes such a chain across a long hole.
        table = replace(table, skipped=None)
    problem = Problem(spec, table, Steps.unbroken(first, lengths, len(spec.emissions)))
    problem.rules[:], problem.continues = 0, True
    return problem
