"""The columns that a model uses, sorted by sequence and time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.grid import Grid

type Column = np.ndarray | pd.Categorical
"""Floats with NaN where missing, or labels."""


#: The column of the time since the row before, which a table has if it is given a ``unit``.
ELAPSED = "(elapsed)"


def time_between(earlier: Any, later: Any, unit: Any) -> Any:
    """Return the differences of times as numbers. Those of dates are in ``unit``."""
    if isinstance(later, pd.PeriodIndex | pd.Period):
        earlier, later = earlier.to_timestamp(), later.to_timestamp()
    gaps = later - earlier
    return gaps / unit if isinstance(gaps, pd.TimedeltaIndex | pd.Timedelta) else gaps


def pick(column: Column, rows: np.ndarray) -> Column:
    """Return a column's values on ``rows``, of which -1 gives a missing one."""
    return pd.api.extensions.take(column, rows, allow_fill=True)


def latest_marked(marks: np.ndarray) -> np.ndarray:
    """Return for each row the latest marked row up to it, or -1."""
    return np.maximum.accumulate(np.where(marks, np.arange(len(marks)), -1))


def positions_in(sequences: pd.Index | np.ndarray | None, length: int) -> np.ndarray:
    """Count the rows within each run of equal ``sequences``, from 0."""
    if sequences is None:
        return np.arange(length)
    codes = pd.factorize(sequences)[0]
    return np.arange(length) - latest_marked(np.diff(codes, prepend=-2) != 0)


@dataclass(frozen=True, eq=False)
class Table:
    """Rows in step order.

    ``times`` labels each row: by its time if ``is_timed``, else by the user's own index.
    ``sequences`` is None for a single series, and ``positions`` counts rows within a sequence.

    Attributes
    ----------
    grid
        The steps that the times lie on, or None if each row is one step whatever its time.
    skipped
        For each row, the steps just before it that have no row, in the middle of a long hole. None
        if there are none.
    inserted
        The number of steps that the user's table lacked, the skipped ones included.
    empty_end
        The times and sequences of the empty rows that the user's sequences ended in.
    terms
        What factors of a formula stood for when the table was saved, by their text.
    unit
        For a chain in continuous time, the unit of ``ELAPSED`` if the times are dates.
    """

    columns: Mapping[str, Column]
    times: pd.Index
    sequences: pd.Index | None
    positions: np.ndarray
    is_timed: bool
    grid: Grid | None = None
    skipped: np.ndarray | None = None
    inserted: int = 0
    empty_end: "Table | None" = None
    terms: Mapping[str, str] = field(default_factory=dict)
    unit: pd.Timedelta | None = None

    def __post_init__(self) -> None:
        if self.unit is None:
            return
        if not self.is_timed:
            raise ValueError("Rates needs each row's time: name its column as time=.")
        # A first row has no move, and any length gives it the same stationary distribution.
        elapsed, later = np.ones(len(self)), np.flatnonzero(self.positions)
        elapsed[later] = time_between(self.times[later - 1], self.times[later], self.unit)
        object.__setattr__(self, "columns", {**self.columns, ELAPSED: elapsed})

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def starts(self) -> np.ndarray:
        """The first row of each sequence."""
        return np.flatnonzero(self.positions == 0)

    @property
    def lengths(self) -> np.ndarray:
        """The number of rows in each sequence."""
        return np.diff(self.starts, append=len(self))

    @property
    def sequence_numbers(self) -> np.ndarray:
        """The number of each row's sequence, from 0."""
        return np.cumsum(self.positions == 0) - 1

    def lagged(self, name: str, lag: int, rows: np.ndarray) -> Column:
        """Return a column ``lag`` steps before ``rows``, which must all have that many behind."""
        return self.columns[name][rows - lag]

    def has(self, inputs: Iterable[tuple[str, int]]) -> np.ndarray:
        """Return which rows have all of the (column, lag) ``inputs``."""
        complete = np.ones(len(self), bool)
        for name, lag in inputs:
            complete &= (self.positions >= lag) & np.roll(~pd.isna(self.columns[name]), lag)
        return complete

    def has_any(self, names: Iterable[str]) -> np.ndarray:
        """Return which rows have a value in any of the columns."""
        return ~np.all([pd.isna(self.columns[name]) for name in names], axis=0)

    def with_columns(self, columns: Mapping[str, Column]) -> "Table":
        """Return the same rows with some columns replaced."""
        return replace(self, columns={**self.columns, **columns})

    def labels(self, rows: np.ndarray) -> pd.Index:
        """Return the index of ``rows``: their times, after their sequences if there are any."""
        if self.sequences is None:
            return self.times[rows]
        return pd.MultiIndex.from_arrays([self.sequences[rows], self.times[rows]])

    def describe_row(self, row: int) -> str:
        """Name a row for an error message."""
        place = f"{self.times.name if self.is_timed else 'row'} {self.times[row]}"
        if self.sequences is None:
            return place
        return f"{place} of {self.sequences.name} {self.sequences[row]}"
