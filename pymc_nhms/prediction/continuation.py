"""A fitted table continued by later rows, as a user brings them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables import Columns, Table
from pymc_nhms.data.tables.editing import (
    append_rows,
    following_rows,
    take_rows,
    with_labels_filled,
)
from pymc_nhms.data.tables.filling import fill_holes
from pymc_nhms.data.tables.frames import as_frame
from pymc_nhms.data.tables.table import latest_marked
from pymc_nhms.specification.problem import Problem


def last_marked(table: Table, marks: np.ndarray) -> np.ndarray:
    """Return each sequence's last marked row, or the row before the sequence if it has none."""
    latest = latest_marked(marks)
    return np.maximum(latest[table.starts + table.lengths - 1], table.starts - 1)


def read_rows(columns: Columns, data: Any, optional: Sequence[str]) -> Table:
    """Read other rows for a model. Without its time column, they are taken in the order given."""
    frame = as_frame(data)
    present = {str(name).strip() for name in (*frame.columns, *frame.index.names)}
    is_timed = columns.time in present
    return (columns if is_timed else replace(columns, time=None)).read(frame, optional, True)


def continued(
    problem: Problem,
    data: Any,
    optional: Sequence[str],
    extra: Sequence[str] = (),
    horizon: int | None = None,
) -> tuple[Table, np.ndarray]:
    """Return the problem's table followed by ``data``, and which rows are new.

    ``data`` may repeat the fitted rows, and may lack the time column and those in ``optional``.
    The columns in ``extra`` are read too. Each step that it skips gets a row or, if there is a
    ``horizon``, at least those that are so near to one of its own.
    """
    columns = problem.spec.columns
    added = tuple(name for name in extra if name not in columns.names)
    table = problem.table.with_columns(dict.fromkeys(added, np.full(len(problem.table), np.nan)))
    later = read_rows(replace(columns, names=columns.names + added, freq=None), data, optional)
    if table.is_timed and later.is_timed:
        table, later = _split_by_time(
            columns.with_empty_end(table), later, problem.spec.needs.responses
        )
    else:
        rest, end = _without_repeat(table, later, problem), table.empty_end
        # Rows that repeat the fitted ones, or have the empty ones' labels, take the place of those.
        if (
            rest is later
            and end is not None
            and (table.is_timed or later.times[0] not in end.times)
        ):
            table = columns.with_empty_end(table)
        later = _labelled(table, rest, columns.freq)
    joined, is_new = append_rows(table, later)
    if horizon is not None and (grid := joined.grid) is not None and grid.margin:
        joined = replace(joined, grid=replace(grid, margin=grid.margin + horizon))
    joined, rows = fill_holes(joined, columns.groups, is_new & (horizon is None))
    return with_labels_filled(joined), is_new[rows]


def _owners(table: Table, later: Table) -> np.ndarray:
    """Return for each row of ``later`` the number of its sequence in ``table``, or -1."""
    if table.sequences is None:
        return np.zeros(len(later), int)
    return table.sequences[table.starts].get_indexer(later.sequences)


def _rows_of(later: Table, is_kept: np.ndarray) -> Table:
    if not is_kept.any():
        raise ValueError("data must hold rows that come after the fitted ones, and has none.")
    return take_rows(later, np.flatnonzero(is_kept))


def _split_by_time(table: Table, later: Table, responses: list[str]) -> tuple[Table, Table]:
    """Keep the rows after each sequence's last response, in place of any that the table has."""
    owners = _owners(table, later)
    last = np.maximum(last_marked(table, table.has_any(responses)), table.starts)
    try:
        later = _rows_of(later, (owners < 0) | (later.times > table.times[last[owners]]))
    except TypeError:
        raise ValueError(
            f"The times in data are {later.times.dtype}, but the fitted ones {table.times.dtype}."
        ) from None
    owners = _owners(table, later)[later.starts]
    heads = np.full(len(table.starts), -1)
    heads[owners[owners >= 0]] = later.starts[owners >= 0]
    heads = heads[table.sequence_numbers]
    return take_rows(table, np.flatnonzero((heads < 0) | (table.times < later.times[heads]))), later


def _without_repeat(table: Table, later: Table, problem: Problem) -> Table:
    """Drop the fitted rows from the front of rows that have no times to tell them by."""
    owners = _owners(table, later)
    is_early = (owners >= 0) & (later.positions < table.lengths[owners])
    if is_early.sum() < len(table):
        return later
    rows = (table.starts[owners] + later.positions)[is_early]
    for name in problem.spec.needs.responses:
        old, new = (pd.Series(np.asarray(t.columns[name])) for t in (table, later))
        if not old[rows].reset_index(drop=True).equals(new[is_early].reset_index(drop=True)):
            return later
    return _rows_of(later, ~is_early)


def _labelled(table: Table, later: Table, freq: Any) -> Table:
    """Continue the table's labels, unless the rows bring labels that it has not used."""
    owners = _owners(table, later)
    if not table.is_timed and ((owners < 0).any() or not later.times.isin(table.times).any()):
        is_default = isinstance(later.times, pd.RangeIndex) or later.times[0] == 0
        if (owners < 0).any() or not is_default:
            return later
    if (owners < 0).any():
        raise ValueError(f"A new sequence needs its times, in a column {table.times.name!r}.")
    later = take_rows(later, np.argsort(owners, kind="stable"))
    counts = np.bincount(owners, minlength=len(table.starts))
    return replace(later, times=following_rows(table, counts, freq).times)
