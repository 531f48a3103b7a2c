"""New tables from old ones, for simulating rows that were not observed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.calendar import following_times
from pymc_nhms.data.tables.columns import read_column
from pymc_nhms.data.tables.grid import Grid
from pymc_nhms.data.tables.table import Column, Table, pick, positions_in


def take_rows(table: Table, rows: np.ndarray) -> Table:
    """Return the table of ``rows``, in which each sequence's must stand together."""
    sequences = None if table.sequences is None else table.sequences[rows]
    return replace(
        table,
        columns={name: column[rows] for name, column in table.columns.items()},
        times=table.times[rows],
        sequences=sequences,
        positions=positions_in(sequences, len(rows)),
        skipped=None if table.skipped is None else table.skipped[rows],
        empty_end=None,
    )


def spans(first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return ``lengths[i]`` consecutive numbers from each ``first[i]``, end to end."""
    if len(first) == 1:
        return np.arange(first[0], first[0] + lengths[0])
    return np.arange(lengths.sum()) + np.repeat(first - (lengths.cumsum() - lengths), lengths)


def blank_rows(table: Table, times: pd.Index, sequences: pd.Index | None) -> Table:
    """Return empty rows with the columns of ``table``."""
    columns = {
        name: np.full(len(times), np.nan)
        if isinstance(column, np.ndarray)
        else pd.Categorical.from_codes(np.full(len(times), -1), dtype=column.dtype)
        for name, column in table.columns.items()
    }
    return Table(columns, times, sequences, positions_in(sequences, len(times)), table.is_timed)


def with_labels_filled(table: Table) -> Table:
    """Fill the columns that only repeat each row's sequence or numeric time, such as a trend."""
    is_numbered = table.is_timed and table.times.dtype.kind in "iuf"
    labels = [table.sequences, table.times if is_numbered else None]
    names = {str(i.name): i for i in labels if i is not None and i.name in table.columns}
    is_label = {name: isinstance(table.columns[name], pd.Categorical) for name in names}
    filled = {name: read_column(pd.Series(i), is_label[name]) for name, i in names.items()}
    if table.skipped is not None and (name := str(table.times.name)) in filled:
        # The steps that a long hole skips have other times than the row after them.
        rows = np.where(table.skipped > 0, -1, np.arange(len(table)))
        filled[name] = pick(filled[name], rows)
    return table.with_columns(filled)


def following_rows(table: Table, counts: np.ndarray | int, grid: Grid | None = None) -> Table:
    """Return ``counts`` empty rows for each sequence, at the times that follow its last."""
    starts, lengths, times = table.starts, table.lengths, table.times
    counts = np.broadcast_to(counts, len(starts))
    gaps = np.diff(times)[table.positions[1:] > 0] if times.dtype.kind in "iu" else None
    if grid is not None and table.is_timed and grid.suits(times):
        lasts = (starts + lengths - 1).repeat(counts)
        later = grid.following(times, lasts, spans(np.ones_like(starts), counts))
    elif gaps is not None and (gaps == 1).all():
        later = pd.Index(spans(times.to_numpy()[starts + lengths - 1] + 1, counts))
    elif not table.is_timed:
        later = pd.Index(spans(lengths, counts))
    else:
        later = _following_times(table, counts)
    sequences = None if table.sequences is None else table.sequences[starts].repeat(counts)
    return with_labels_filled(blank_rows(table, later.rename(times.name), sequences))


def _following_times(table: Table, counts: np.ndarray) -> pd.Index:
    starts, lengths, times = table.starts, table.lengths, table.times
    longest, codes = times[starts[lengths.argmax()] :][: lengths.max()], pd.factorize(times)[0]
    # The sequences of a panel mostly share their times, which are then continued only once.
    known: dict[tuple, pd.Index] = {}
    runs = []
    for first, length, count in zip(starts, lengths, counts, strict=True):
        key = codes[first : first + length].tobytes(), count
        if key not in known:
            # A sequence of one row has no gap of its own, and takes the longest sequence's.
            own = times[first:][:length] if length > 1 else longest + (times[first] - longest[-1])
            known[key] = following_times(own, count)
        runs.append(known[key])
    return runs[0].append(runs[1:])


def _join_columns(pieces: Sequence[Column]) -> Column:
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    return pd.Categorical(np.concatenate([piece.astype(object) for piece in pieces]))


def append_rows(table: Table, later: Table) -> tuple[Table, np.ndarray]:
    """Return the table with each sequence continued by ``later``, and which rows came from that."""
    columns = {name: _join_columns([v, later.columns[name]]) for name, v in table.columns.items()}
    times = table.times.append(later.times).rename(table.times.name)
    order, skipped = np.arange(len(times)), None
    if table.skipped is not None or later.skipped is not None:
        pieces = (0 * t.positions if t.skipped is None else t.skipped for t in (table, later))
        skipped = np.concatenate([*pieces])
    joined = replace(
        table,
        columns=columns,
        times=times,
        positions=order,
        skipped=skipped,
        inserted=table.inserted + later.inserted,
        empty_end=None,
    )
    if table.sequences is None:
        return joined, order >= len(table)
    sequences = table.sequences.append(later.sequences)
    order = np.argsort(pd.factorize(sequences)[0], kind="stable")
    return take_rows(replace(joined, sequences=sequences), order), order >= len(table)
