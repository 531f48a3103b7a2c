"""A fitted table continued by later rows, as a user brings them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.model.problem import Problem
from pymc_nhms.model.specification import Columns
from pymc_nhms.model.tables import Table, pick, read_table
from pymc_nhms.model.tables.calendar import is_uneven
from pymc_nhms.model.tables.editing import (
    append_rows,
    following_rows,
    take_rows,
    with_labels_filled,
)
from pymc_nhms.model.tables.frames import as_frame
from pymc_nhms.model.tables.table import latest_marked

# Fewer rows may look evenly spaced by chance, as the weekdays of one week do.
_ROWS_THAT_SHOW_SPACING = 30


def last_marked(table: Table, marks: np.ndarray) -> np.ndarray:
    """Return each sequence's last marked row, or the row before the sequence if it has none."""
    latest = latest_marked(marks)
    return np.maximum(latest[table.starts + table.lengths - 1], table.starts - 1)


def read_rows(columns: Columns, data: Any, optional: Sequence[str]) -> Table:
    """Read other rows for a model. Without its time column, they are taken in the order given."""
    frame = as_frame(data)
    present = {str(name).strip() for name in (*frame.columns, *frame.index.names)}
    is_timed = columns.time in present
    return (columns if is_timed else replace(columns, time=None, freq=None)).read(frame, optional)


def continued(
    problem: Problem, data: Any, optional: Sequence[str], extra: Sequence[str] = ()
) -> tuple[Table, np.ndarray]:
    """Return the problem's table followed by ``data``, and which rows are new.

    ``data`` may repeat the fitted rows, and may lack the time column and those in ``optional``.
    The columns in ``extra`` are read too.
    """
    columns = problem.spec.columns
    added = tuple(name for name in extra if name not in columns.names)
    table = problem.table.with_columns(dict.fromkeys(added, np.full(len(problem.table), np.nan)))
    later = read_rows(replace(columns, names=columns.names + added, freq=None), data, optional)
    if table.is_timed and later.is_timed:
        table, later = _split_by_time(table, later, problem.spec.needs.responses)
    else:
        later = _labelled(table, _without_repeat(table, later, problem), columns.freq)
    joined, is_new = append_rows(table, later)
    if columns.freq is not None:
        joined, is_new = _with_gaps_filled(joined, is_new, columns.freq)
    elif table.is_timed:
        _check_no_gap(table, joined, is_new)
    return with_labels_filled(joined), is_new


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


def _with_gaps_filled(table: Table, is_new: np.ndarray, freq: Any) -> tuple[Table, np.ndarray]:
    places = {"row": np.arange(len(table)), "time": table.times, "run": table.sequence_numbers}
    grid = read_table(places, ["row"], sequence="run", time="time", freq=freq)
    rows = np.nan_to_num(grid.columns["row"], nan=-1).astype(int)
    columns = {name: pick(values, rows) for name, values in table.columns.items()}
    sequences = table.sequences
    if sequences is not None:
        sequences = sequences[table.starts].repeat(grid.lengths)
    filled = Table(columns, grid.times.rename(table.times.name), sequences, grid.positions, True)
    return filled, (rows < 0) | is_new[rows]


def _check_no_gap(table: Table, joined: Table, is_new: np.ndarray) -> None:
    """Refuse later rows that skip steps of an evenly spaced table: they would be mislabelled."""
    if len(table) < _ROWS_THAT_SHOW_SPACING or is_uneven(table.times, table.positions):
        return
    is_kept = ~is_new | (~np.roll(is_new, 1) & (joined.positions > 0))
    seam = take_rows(joined, np.flatnonzero(is_kept))
    if table.positions.max() > 1 and is_uneven(seam.times, seam.positions):
        raise ValueError(
            f"The rows of data do not begin one step after the fitted ones, which end at "
            f"{table.describe_row(len(table) - 1)}. Add the rows between, build the model with "
            f"freq=, or leave {table.times.name!r} out to count each row as the next step."
        )
