"""The filter, one row at a time."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables import Column, Table
from pymc_nhms.data.tables.columns import missing_column, read_column
from pymc_nhms.data.tables.times import holds_times, read_times
from pymc_nhms.limits import MAX_ROWS
from pymc_nhms.parameters.blocks import REGIME
from pymc_nhms.prediction.decoding import chains, check_possible
from pymc_nhms.prediction.windows import as_if_drawn, carried_on, unbroken
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.steps import plan_steps

_MOST_SKIPPED = 10**5


@dataclass(frozen=True, eq=False)
class _Tail:
    """All that a sequence's past leaves behind.

    That is its last few ``rows``, their number in all, the last time, and the log law (draws, S)
    of the state there: None if that row is no step.
    """

    rows: tuple[dict[str, Any], ...] = ()
    count: int = 0
    time: Any = None
    log_law: np.ndarray | None = None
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
        lengths = table.lengths
        ends = table.starts + lengths - 1
        places = np.maximum(np.searchsorted(steps.rows, ends, side="right") - 1, 0)
        laws = np.empty((len(ends), len(coefs), self._spec.states))
        for draw, chain in enumerate(chains(problem, coefs)):
            check_possible(problem, chain.terms())
            with np.errstate(divide="ignore"):
                laws[:, draw] = np.log(chain.filtered()[:, places].T)
        self._tails: dict[Hashable, _Tail] = {}
        for end, length, last_step, law in zip(
            ends, lengths, steps.rows[places], laws, strict=True
        ):
            recent = range(end + 1 - min(length, self._depth), end + 1)
            self._tails[None if table.sequences is None else table.sequences[end]] = _Tail(
                tuple({name: v[row] for name, v in table.columns.items()} for row in recent),
                int(length),
                table.times[end] if table.is_timed else None,
                law if last_step == end else None,
                bool(end - length < last_step <= end),
            )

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
        tail = self._tails.get(label, _Tail())
        time, skipped = self._timing(row, tail)
        tail = self._through_hole(tail, skipped) if skipped else tail
        tail, self.log_score = self._step(tail, {name: row.get(name) for name in columns.names})
        self._tails[label] = replace(tail, time=time)
        self.loglik += 0.0 if np.isnan(self.log_score) else self.log_score
        chances = np.full(self._spec.regimes, np.nan)
        if tail.log_law is not None:
            chances = self._spec.by_regime(np.exp(tail.log_law).mean(axis=0))
        return pd.Series(chances, pd.RangeIndex(len(chances), name=REGIME), name=time)

    def _timing(self, row: Mapping[str, Any] | pd.Series, tail: _Tail) -> tuple[Any, int]:
        """Return the row's time, if it has one, and how many steps of ``freq`` it skips."""
        grid, given = self._spec.columns.freq, row.get(str(self._time))
        has_holes = grid is not None and grid.margin > 0
        if has_holes and given is None and isinstance(row, pd.Series):
            # A row of a table with an index of dates has its date as its name.
            given = row.name if holds_times(pd.Index([row.name], tupleize_cols=False)) else None
        if self._time is None or given is None:
            return None, 0
        time = read_times(pd.Series([given], name=self._time))[0]
        if tail.time is None:
            return time, 0
        if not time > tail.time:
            raise ValueError(
                f"{self._time} {time} does not come after the last row's, {tail.time}."
            )
        if grid is None or not has_holes:
            return time, 0
        return time, grid.missing_between(tail.time, time, self._time)

    def _through_hole(self, tail: _Tail, steps: int) -> _Tail:
        """Take empty steps. Those that no row can read are one move, by a power of the matrix."""
        columns = self._spec.columns
        empty = dict.fromkeys(columns.names, np.nan) | {g: tail.rows[-1][g] for g in columns.groups}
        is_every_step = columns.freq is not None and columns.freq.margin == MAX_ROWS
        if is_every_step and steps > _MOST_SKIPPED:
            raise ValueError(f"The row skips {steps:,} steps; the limit is {_MOST_SKIPPED:,}.")
        margin = steps if is_every_step else self._depth
        for taken in range(min(steps, 2 * margin)):
            tail, _ = self._step(tail, empty, max(steps - 2 * margin, 0) * (taken == margin))
        return tail

    def _step(self, tail: _Tail, row: dict[str, Any], skipped: int = 0) -> tuple[_Tail, float]:
        rows = (*tail.rows, row)
        following = _Tail(rows[-self._depth :], tail.count + skipped + 1, has_begun=tail.has_begun)
        factors = self._spec.columns.factors
        columns = {name: _column(name, [one[name] for one in rows], factors) for name in row}
        positions = np.arange(following.count - len(rows), following.count)
        table = Table(columns, pd.RangeIndex(positions[0], following.count), None, positions, False)
        if skipped:
            table = replace(table, skipped=skipped * (positions == positions[-1]))
        needs = self._spec.needs
        for family in needs.families:
            family.check(table)
        has_lags = table.has(needs.response_lags | needs.held)[-1]
        may_go_on = table.has(needs.later)[-1] and (has_lags or not needs.may_restart)
        before = tail.log_law if may_go_on else None
        problem = self._start(table, tail) if before is None else self._move(table, has_lags)
        if problem is None:
            return following, np.nan
        log_law = np.empty((len(self._coefs), self._spec.states))
        for draw, chain in enumerate(chains(problem, self._coefs)):
            if before is None:
                with np.errstate(divide="ignore"):
                    ahead = np.log(chain.predicted()[:, -1])
            else:
                ahead = _moved(before[draw], np.atleast_3d(chain.log_transition)[:, :, -1])
            log_law[draw] = ahead + chain.log_emission[:, -1]
        terms = np.logaddexp.reduce(log_law, axis=1)
        if not np.isfinite(terms).all():
            raise ValueError(f"These parameters give the row {row} no probability.")
        score = float(np.logaddexp.reduce(terms) - np.log(len(terms)))
        is_scored = any(seen[..., -1].any() for _, seen in problem.responses)
        is_scored |= problem.evidence is not None and bool(np.isinf(problem.evidence[:, -1]).any())
        following = replace(following, log_law=log_law - terms[:, None], has_begun=True)
        return following, score if is_scored else np.nan

    def _move(self, table: Table, has_lags: bool) -> Problem:
        """Return the last row as one step, whose weights are all that is used."""
        problem = carried_on(self._spec, table, np.array([len(table) - 1]), np.ones(1, int))
        ready = [has_lags and table.has(f.inputs)[-1] for f in self._spec.needs.families]
        problem.steps.ready[:, 0] = ready
        return problem

    def _start(self, table: Table, tail: _Tail) -> Problem | None:
        """Return a chain that begins on the last row, if one can."""
        spec, last = self._spec, np.array([len(table) - 1])
        if tail.has_begun and not spec.needs.may_restart:
            raise ValueError(
                "The row lacks an input of the transition, and the chain cannot restart."
            )
        # Lags are looked up within these rows, however long the sequence has been.
        held_back = max(spec.needs.hold_back - table.positions[0], 0)
        needs, own = replace(spec.needs, hold_back=held_back), np.arange(len(table))
        plan = plan_steps(as_if_drawn(replace(table, positions=own), needs, last), needs)
        if last[0] not in plan.rows[-1:]:
            return None
        problem = unbroken(spec, table, last, np.ones(1, int), needs.memory)
        problem.steps.ready[:, -1] = plan.ready[:, -1]
        problem.start_as(np.array([tail.has_begun]))
        return problem


def _moved(log_law: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Take a step in logs, so that a regime can return from any improbability."""
    flows = log_law[:, None] + logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return np.logaddexp.reduce(flows.reshape(-1, len(log_law)), axis=0)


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
