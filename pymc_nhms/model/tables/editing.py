"""New tables from old ones, for simulating rows that were not observed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.model.tables.table import Column, Table
from pymc_nhms.model.tables.times import following_times


def _positions(sequences: pd.Index | None, length: int) -> np.ndarray:
    if sequences is None:
        return np.arange(length)
    codes = pd.factorize(sequences)[0]
    return np.arange(length) - np.searchsorted(codes, codes)


def take_rows(table: Table, rows: np.ndarray) -> Table:
    """Return the table of ``rows``, in which each sequence's must stand together."""
    sequences = None if table.sequences is None else table.sequences[rows]
    columns = {name: column[rows] for name, column in table.columns.items()}
    return Table(
        columns, table.times[rows], sequences, _positions(sequences, len(rows)), table.is_timed
    )


def blank_rows(table: Table, times: pd.Index, sequences: pd.Index | None) -> Table:
    """Return empty rows with the columns of ``table``."""
    nowhere = np.full(len(times), -1)
    columns = {
        name: pd.api.extensions.take(column, nowhere, allow_fill=True)
        for name, column in table.columns.items()
    }
    return Table(columns, times, sequences, _positions(sequences, len(times)), table.is_timed)


def following_rows(table: Table, counts: np.ndarray | int, freq: Any = None) -> Table:
    """Return ``counts`` empty rows for each sequence, at the times that follow its last."""
    starts = table.starts
    counts = np.broadcast_to(counts, len(starts))
    runs = []
    for first, stop, count in zip(starts, [*starts[1:], len(table)], counts, strict=True):
        own = table.times[first:stop]
        is_ordered = table.is_timed or (own.dtype.kind in "iu" and (np.diff(own) == 1).all())
        runs.append(following_times(own if is_ordered else pd.RangeIndex(len(own)), count, freq))
    sequences = None if table.sequences is None else table.sequences[starts].repeat(counts)
    return blank_rows(table, runs[0].append(runs[1:]).rename(table.times.name), sequences)


def _join_columns(pieces: Sequence[Column]) -> Column:
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    return pd.Categorical(np.concatenate([np.asarray(piece, object) for piece in pieces]))


def append_rows(table: Table, later: Table) -> tuple[Table, np.ndarray]:
    """Return the table with each sequence continued by ``later``, and which rows came from that."""
    columns = {name: _join_columns([v, later.columns[name]]) for name, v in table.columns.items()}
    order, sequences = np.arange(len(table) + len(later)), None
    if table.sequences is not None:
        sequences = table.sequences.append(later.sequences)
        order = np.argsort(pd.factorize(sequences)[0], kind="stable")
    joined = Table(columns, table.times.append(later.times), sequences, order, table.is_timed)
    return take_rows(joined, order), order >= len(table)
