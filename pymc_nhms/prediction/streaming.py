"""The filter, one row at a time."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.chain.filter_state import FilterState
from pymc_nhms.chain.state_space import to_states
from pymc_nhms.data.tables import Column, Table
from pymc_nhms.data.tables.columns import missing_column, read_column
from pymc_nhms.data.tables.regime_sets import encoded
from pymc_nhms.data.tables.table import ELAPSED, time_between
from pymc_nhms.data.tables.times import holds_times, read_times
from pymc_nhms.limits import MAX_ROWS
from pymc_nhms.parameters.blocks import REGIME
from pymc_nhms.prediction.decoding import chains
from pymc_nhms.prediction.origins import carry_through, continuing, state_after
from pymc_nhms.specification.estimability import check_streamed
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.steps import Inputs, Steps, plan_steps

_MOST_SKIPPED = 10**5


@dataclass(frozen=True, eq=False)
class _Sequence:
    """A sequence's filter ``state``, its number of rows, and its last time."""

    state: FilterState
    count: int = 0
    time: Any = None
    has_begun: bool = False


class Stream:
    """A filter that takes new rows one at a time, each at the same cost. See :meth:`Fit.stream`.

    Attributes
    ----------
    log_score : float
        The log density of the latest row given those before it; NaN if it was not scored.
    loglik : float
        The sum of the log scores of all the rows that :meth:`update` has taken.
    """

    def __init__(self, problem: Problem, coefs: np.ndarray) -> None:
        self._spec, self._coefs, self._depth = problem.spec, coefs, problem.spec.needs.depth + 1
        self.log_score, self.loglik = np.nan, 0.0
        if problem.table.empty_end is not None:
            problem = Problem(problem.spec, problem.spec.columns.with_empty_end(problem.table))
        table, steps = problem.table, problem.steps
        self._time = str(table.times.name) if table.is_timed else None
        ends = table.starts + table.lengths - 1
        state = state_after(problem, ends, coefs)
        has_begun = np.isin(np.arange(len(ends)), table.sequence_numbers[steps.rows[steps.starts]])
        self._sequences: dict[Hashable, _Sequence] = {
            None if table.sequences is None else table.sequences[end]: _Sequence(
                state.take(chains=[chain]),
                int(table.positions[end]) + 1,
                table.times[end] if table.is_timed else None,
                bool(has_begun[chain]),
            )
            for chain, end in enumerate(ends)
        }
        self._no_law = np.full((len(coefs), 1, self._spec.states), np.nan)
        no_lags = dict.fromkeys(state.lags, np.full((1, 1, self._depth), np.nan))
        to_begin = {name: np.full_like(own[:, :1], np.nan) for name, own in state.carried.items()}
        self._empty = _Sequence(FilterState(self._no_law, no_lags, to_begin))

    def update(self, row: Mapping[str, Any] | pd.Series) -> pd.Series:
        """Take the next row, and return the regimes' probabilities given all the rows so far.

        ``row`` holds each column that the model uses, None or NaN where missing, and the sequence
        if there are several. A new label begins a new sequence. The probabilities are NaN on rows
        that are only conditioned on. A row that is refused changes nothing.
        """
        columns = self._spec.columns
        if not isinstance(row, Mapping | pd.Series):
            raise ValueError(f"A row must be a dict or a Series, not {type(row).__name__}.")
        for name in (*columns.names, columns.sequence):
            if name not in row and name not in (None, columns.known):
                raise missing_column(str(name), row.keys())
        label = None if columns.sequence is None else row[columns.sequence]
        past = self._sequences.get(label, self._empty)
        time, skipped = self._timing(row, past)
        past = self._through_hole(past, skipped) if skipped else past
        values = {name: row.get(name) for name in columns.names}
        if columns.known is not None:
            values[columns.known] = encoded(values[columns.known], columns.known)
        if columns.unit is not None:
            if time is None:
                raise missing_column(str(self._time), row.keys())
            is_first = past.time is None
            values[ELAPSED] = 1.0 if is_first else time_between(past.time, time, columns.unit)
        past, self.log_score = self._step(past, values)
        self._sequences[label] = replace(past, time=time)
        self.loglik += 0.0 if np.isnan(self.log_score) else self.log_score
        chances = self._spec.by_regime(past.state.law.mean(axis=(0, 1)))
        return pd.Series(chances, pd.RangeIndex(len(chances), name=REGIME), name=time)

    def _timing(self, row: Mapping[str, Any] | pd.Series, past: _Sequence) -> tuple[Any, int]:
        """Return the row's time, if it has one, and how many steps of ``freq`` it skips."""
        grid, given = self._spec.columns.freq, row.get(str(self._time))
        has_holes = grid is not None and grid.margin > 0
        if has_holes and given is None and isinstance(row, pd.Series):
            # A row of a table with an index of dates has its date as its name.
            given = row.name if holds_times(pd.Index([row.name], tupleize_cols=False)) else None
        if self._time is None or given is None:
            return None, 0
        time = read_times(pd.Series([given], name=self._time))[0]
        if past.time is None:
            return time, 0
        if not time > past.time:
            raise ValueError(
                f"{self._time} {time} does not come after the last row's, {past.time}."
            )
        if grid is None or not has_holes:
            return time, 0
        return time, grid.missing_between(past.time, time, self._time)

    def _through_hole(self, past: _Sequence, steps: int) -> _Sequence:
        """Take empty steps. Those that no row can read are one move, by a power of the matrix."""
        columns = self._spec.columns
        groups = {name: past.state.lags[name][0, 0, -1] for name in columns.groups}
        empty = dict.fromkeys(columns.names, np.nan) | groups
        is_every_step = columns.freq is not None and columns.freq.margin == MAX_ROWS
        if is_every_step and steps > _MOST_SKIPPED:
            raise ValueError(f"The row skips {steps:,} steps; the limit is {_MOST_SKIPPED:,}.")
        margin = steps if is_every_step else self._depth
        for taken in range(min(steps, 2 * margin)):
            past, _ = self._step(past, empty, max(steps - 2 * margin, 0) * (taken == margin))
        return past

    def _step(
        self, past: _Sequence, row: dict[str, Any], skipped: int = 0
    ) -> tuple[_Sequence, float]:
        state, needs = past.state, self._spec.needs
        table = self._recent_rows(past, row, skipped)
        has_lags = _has(table, needs.response_lags | needs.held)
        goes_on = _has(table, needs.later) and (has_lags or not needs.may_restart)
        goes_on = goes_on and not np.isnan(state.log_law[0, 0, 0])
        problem = self._move(table, has_lags) if goes_on else self._start(table, past)
        values = {name: np.full((1, 1), value, object) for name, value in row.items()}
        following = replace(past, count=past.count + skipped + 1)
        last, recursive = np.array([len(table) - 1]), list[np.ndarray]()
        if needs.is_recursive:
            carried, recursive = carry_through(self._spec, table, last, self._coefs, state.carried)
            state = replace(state, carried=carried)
        if problem is None:
            return replace(following, state=state.observed(self._no_law, values)[0]), np.nan
        check_streamed(problem, self._coefs)
        is_scored = any(seen[..., -1].any() for _, seen in problem.responses)
        densities, moves = np.empty(self._no_law.shape), []
        # These few rows do not tell a recursive family's state, so its density comes from above.
        is_recursive = np.array([family.is_recursive for family in needs.families])
        recursive = list(compress(recursive, problem.steps.ready[is_recursive, -1]))
        problem.steps.ready[is_recursive] = False
        for density, chain in zip(densities, chains(problem, self._coefs), strict=True):
            density[0] = chain.log_emission[:, -1]
            moves.append(chain.log_transition.copy() if goes_on else chain.predicted()[:, -1])
        for logs in recursive:
            densities[:, 0] += to_states(logs, self._spec.states).T
        if goes_on:
            state = state.moved(np.stack([np.atleast_3d(logits) for logits in moves], axis=2))
        else:
            with np.errstate(divide="ignore"):
                state = replace(state, log_law=np.log(moves)[:, None])
        state, terms = state.observed(densities, values)
        if not np.isfinite(terms).all():
            raise ValueError(f"These parameters give the row {row} no probability.")
        score = float(np.logaddexp.reduce(terms[:, 0]) - np.log(len(terms)))
        is_scored |= problem.evidence is not None and bool(np.isinf(problem.evidence[:, -1]).any())
        is_scored &= goes_on or not needs.is_seen
        return replace(following, state=state, has_begun=True), score if is_scored else np.nan

    def _recent_rows(self, past: _Sequence, row: dict[str, Any], skipped: int) -> Table:
        """Return the checked table of a new row, after those that it can read."""
        size, last = min(past.count, self._depth), past.count + skipped
        lags, factors = past.state.lags, self._spec.columns.factors
        columns = {
            name: _column(name, [*lags[name][0, 0, self._depth - size :], value], factors)
            for name, value in row.items()
        }
        positions = np.arange(size + 1)
        table = Table(columns, pd.RangeIndex(last - size, last + 1), None, positions, False)
        for family in self._spec.needs.families:
            family.check(table)
        return replace(table, skipped=skipped * (positions == size)) if skipped else table

    def _move(self, table: Table, has_lags: bool) -> Problem:
        """Return the last row as one step, whose weights are all that is used."""
        problem = continuing(self._spec, table, np.array([len(table) - 1]), np.ones(1, int))
        ready = [has_lags and _has(table, f.inputs) for f in self._spec.needs.families]
        problem.steps.ready[:, 0] = ready
        return problem

    def _start(self, table: Table, past: _Sequence) -> Problem | None:
        """Return a chain that begins on the last row, if one can."""
        spec, last = self._spec, np.array([len(table) - 1])
        if past.has_begun and not spec.needs.may_restart:
            raise ValueError(
                "The row lacks an input of the transition, and the chain cannot restart."
            )
        needs = replace(
            spec.needs,
            hold_back=max(spec.needs.hold_back - table.times[0], 0),
            has_states=not any(np.isnan(own).all() for own in past.state.carried.values()),
        )
        if needs.is_seen and not _has(table, frozenset([(needs.responses[0], 0)])):
            return None
        plan = plan_steps(table, needs, last)
        if last[0] not in plan.rows[-1:]:
            return None
        steps = Steps.unbroken(last, np.ones(1, int), len(spec.emissions), needs.memory)
        steps.ready[:, -1] = plan.ready[:, -1]
        problem = Problem(spec, table, steps)
        problem.start_as(np.array([past.has_begun]))
        return problem


def _has(table: Table, inputs: Inputs) -> bool:
    """Tell whether the last row has the ``inputs``."""
    return all(lag < len(table) and not pd.isna(table.columns[n][-1 - lag]) for n, lag in inputs)


def _column(name: str, values: list, factors: frozenset[str]) -> Column:
    values = [np.nan if pd.isna(value) else value for value in values]
    if name in factors and any(isinstance(value, int | np.integer) for value in values):
        return read_column(pd.Series(values, dtype=object, name=name), is_factor=True)
    if any(isinstance(value, str) for value in values):
        return pd.Categorical(values)
    numbers = np.array(values, float)
    if np.isinf(numbers).any():
        raise ValueError(f"Column {name!r} is infinite. Correct it, or make it NaN.")
    return numbers
