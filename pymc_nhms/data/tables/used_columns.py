"""The columns that a model reads from any table, and the grid of times that it settled on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.columns import EXACT_IN_FLOATS, missing_column
from pymc_nhms.data.tables.filling import fill_holes, with_empty_end
from pymc_nhms.data.tables.grid import Grid
from pymc_nhms.data.tables.reading import check_scales, read_table
from pymc_nhms.data.tables.spacing import choose_grid
from pymc_nhms.data.tables.table import Table


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that a model reads, and how they order the rows.

    Without a ``freq``, each row is one step. ``groups`` have random intercepts, and keep their
    value through a hole. ``factors`` only tell groups of rows apart.
    """

    names: tuple[str, ...]
    sequence: str | None
    time: str | None
    freq: Grid | None
    known: str | None
    groups: tuple[str, ...] = ()
    factors: frozenset[str] = frozenset()
    #: As for a :class:`Table`.
    unit: pd.Timedelta | None = None

    def settled(self, data: Any, freq: Any, margin: int) -> tuple["Columns", Table]:
        """Read the table that a model is built on, and return what holds for all later ones.

        Long holes keep at least ``margin`` rows at each end. A :class:`Table` brings its own grid.
        """
        table = self.read(data)
        if self.unit is not None:
            if freq not in (None, False):
                raise ValueError("Rates takes rows at any times, so leave out freq=.")
            check_scales(table)
            return self, table
        if table is not data:
            check_scales(table)
            if freq is not None and freq is not False and not table.is_timed:
                raise ValueError("freq= needs time=, the column that holds each row's time.")
        grid = table.grid
        if table is not data and table.is_timed:
            grid = choose_grid(table.times, table.positions, freq)
        if grid is not None and (table is not data or 0 < grid.margin < margin):
            grid = replace(grid, margin=max(grid.margin, margin))
            inserted = table.inserted - (0 if table.skipped is None else int(table.skipped.sum()))
            table = replace(table, grid=grid, skipped=None, inserted=inserted)
            table = fill_holes(table, self.groups)[0]
        # Levels that were fitted as rounded floats are matched as such.
        rounded = {name for name in self.factors if _is_rounded(table.columns[name])}
        return replace(self, freq=grid, factors=self.factors - rounded), table

    def read(self, data: Any, optional: Sequence[str] = (), is_whole: bool = False) -> Table:
        """Return ``data`` checked and in order, with rows for its holes: all, if ``is_whole``.

        See :func:`read_table` for ``optional``.
        """
        if isinstance(data, Table):
            for name in sorted(set(self.names) - set(data.columns)):
                raise missing_column(name, data.columns)
            return data if self.unit is None else replace(data, unit=self.unit)
        how: dict[str, Any] = {"sequence": self.sequence, "time": self.time}
        how |= {"optional": optional, "factors": self.factors, "known": self.known}
        table = read_table(data, self.names, **how)
        if self.unit is not None:
            return replace(table, unit=self.unit)
        if not table.is_timed:
            return table
        return fill_holes(replace(table, grid=self.freq), self.groups, is_whole)[0]

    def with_empty_end(self, table: Table) -> Table:
        """Return ``table`` up to the last row that the user gave, which later rows follow."""
        return with_empty_end(table, self.groups)


def _is_rounded(column: Any) -> bool:
    return isinstance(column, np.ndarray) and bool((abs(column) >= EXACT_IN_FLOATS).any())
