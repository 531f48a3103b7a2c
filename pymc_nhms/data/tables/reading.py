"""From a table as a user brings it to a :class:`Table`."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.columns import missing_column, read_column, read_labels, strip_text
from pymc_nhms.data.tables.frames import as_frame
from pymc_nhms.data.tables.regime_sets import encoded
from pymc_nhms.data.tables.table import Column, Table, positions_in
from pymc_nhms.data.tables.times import holds_times, read_times
from pymc_nhms.limits import MAX_ROWS

# Gradients hold the cube of a scale, and its inverse.
_SMALLEST_SCALE, _LARGEST_VALUE = 1e-100, 1e100


def read_table(
    data: Any,
    names: Iterable[str],
    *,
    sequence: str | None = None,
    time: str | None = None,
    optional: Iterable[str] = (),
    factors: Collection[str] = (),
    known: str | None = None,
) -> Table:
    """Check and sort ``data``, and copy out the columns ``names``.

    Those that are also in ``optional`` may be absent, and then count as missing throughout. Where
    none are, empty rows at the end of a sequence are set aside. Those in ``factors`` only tell
    groups of rows apart. The column of ``known`` regimes may hold sets of them.
    """
    frame, optional = as_frame(data), set(optional)
    if len(frame) > MAX_ROWS:
        raise ValueError(f"The table has {len(frame):,} rows; the limit is {MAX_ROWS:,}.")
    names = list(names)
    _check_not_shifted(frame, names, time if sequence is None else None)
    given = {name: _column(frame, name, name in optional) for name in names}
    if known in given and given[known].dtype.kind == "O" and given[known].dtype != "category":
        given[known] = given[known].astype(object).map(partial(encoded, name=known))
    columns = {name: read_column(values, name in factors) for name, values in given.items()}
    levels = [n for n, name in enumerate(frame.index.names) if name is None or name != sequence]
    index = frame.index.get_level_values(max(levels, default=0))
    is_timed = time is not None or (bool(levels) and holds_times(index))
    times = pd.Series(index, name=index.name or "time") if time is None else _column(frame, time)
    keys = [strip_text(times)] if is_timed else []
    keys += [] if sequence is None else [read_labels(_column(frame, sequence))]

    is_empty = np.all([pd.isna(column) for column in columns.values()], axis=0)
    rows = _placed_rows(keys, np.broadcast_to(is_empty, len(frame)), index)
    labels = read_times(times.iloc[rows]) if is_timed else index[rows]
    codes, sequences = np.zeros(len(rows), np.int64), None
    if sequence is not None:
        codes, sequences = pd.factorize(keys[-1].iloc[rows], sort=True)
        sequences = pd.Index(sequences.to_numpy(), name=sequence)
    order = np.argsort(labels, kind="stable") if is_timed else np.arange(len(rows))
    order = order[np.argsort(codes[order], kind="stable")]
    rows, labels, codes = rows[order], labels[order], codes[order]
    is_repeat = np.zeros(len(rows), bool)
    if is_timed:
        is_repeat[1:] = (labels[1:] == labels[:-1]) & (codes[1:] == codes[:-1])
    last = _last_filled(np.ones(len(rows), bool) if optional else ~is_empty[rows], codes)
    is_kept = np.arange(len(rows)) <= last
    if not is_kept.any():
        raise ValueError(f"The table has no values in the columns {list(columns)}.")
    _check_distinct(labels, is_repeat & is_kept, sequences, codes)

    def part(marks: np.ndarray, columns: dict[str, Column]) -> Table:
        own, picked = (codes, rows) if marks.all() else (codes[marks], rows[marks])
        return Table(
            {name: column[picked] for name, column in columns.items()},
            labels if marks.all() else labels[marks],
            None if sequences is None else sequences[own],
            positions_in(None if sequences is None else own, len(own)),
            is_timed,
        )

    table, is_end = part(is_kept, columns), ~is_kept & ~is_repeat & (last >= 0)
    table = replace(table, empty_end=part(is_end, {})) if is_end.any() else table
    for name, values in table.columns.items():
        if isinstance(values, np.ndarray) and (wrong := abs(values) > _LARGEST_VALUE).any():
            value, place = values[wrong.argmax()], table.describe_row(int(wrong.argmax()))
            size = "infinite" if np.isinf(value) else f"{value:g}, too large to compute with,"
            remedy = "Correct it" if np.isinf(value) else "Rescale the column, correct the value"
            raise ValueError(f"Column {name!r} is {size} at {place}. {remedy}, or make it NaN.")
    return table


def check_scales(table: Table) -> None:
    """Refuse a column that is too near zero throughout for a model to take its units from."""
    for name, values in table.columns.items():
        size = np.nanmax(abs(values), initial=0.0) if isinstance(values, np.ndarray) else 0.0
        if 0 < size < _SMALLEST_SCALE:
            raise ValueError(
                f"Column {name!r} stays within {size:.2g} of zero, too small to compute with. "
                "Rescale it."
            )


def _check_not_shifted(frame: pd.DataFrame, names: list[str], time: str | None) -> None:
    """Refuse what read_csv makes of rows that end in a separator, under a header that does not.

    It takes the first column for an unnamed index, gives every other the name of the one before,
    and leaves the last name without values.
    """
    index, last = frame.index, frame.columns[-1] if frame.size else None
    if last is None or index.name is not None or last in names or str(last).startswith("Unnamed"):
        return
    if index.inferred_type == "integer":
        # The labels of a slice look much the same, but leave a first column of times in order.
        is_read = frame.columns[0] == time and index.min() >= len(index)
        times = frame.iloc[:, 0]
        is_read = is_read and not (times.is_monotonic_increasing or times.is_monotonic_decreasing)
    else:
        is_read = index.inferred_type in {"string", "floating"}
    if is_read and frame.iloc[:, -1].dtype == float and frame.iloc[:, -1].isna().all():
        raise ValueError(
            f"Column {last!r} is empty, and the index seems to hold the values of "
            f"{frame.columns[0]!r}. If the file's rows end in a separator, every column has the "
            f"wrong name: read it with index_col=False. Otherwise drop {last!r}."
        )


def _column(frame: pd.DataFrame, name: str, optional: bool = False) -> pd.Series:
    # Headers often keep the space that followed their comma.
    found = [i for i, column in enumerate(frame.columns) if column == name] or [
        i for i, column in enumerate(frame.columns) if str(column).strip() == name
    ]
    if len(found) > 1:
        raise ValueError(f"The table has {len(found)} columns named {name!r}. Rename all but one.")
    if found:
        return frame.iloc[:, found[0]].reset_index(drop=True).rename(name)
    if name in frame.index.names:
        return pd.Series(frame.index.get_level_values(name))
    if optional:
        return pd.Series(np.full(len(frame), np.nan), name=name)
    raise missing_column(name, frame.columns)


def _placed_rows(keys: list[pd.Series], is_empty: np.ndarray, index: pd.Index) -> np.ndarray:
    """Return the rows that have their time and sequence. Only an empty row may lack them."""
    placed = np.ones(len(index), bool)
    for key in keys:
        placed &= key.notna().to_numpy()
        lost = key.isna().to_numpy() & ~is_empty
        if lost.any():
            raise ValueError(
                f"Column {key.name!r} is missing on row {index[lost.argmax()]}, which holds data. "
                "Fill it in, or drop the row."
            )
    if not placed.any():
        raise ValueError("The table has no rows.")
    return np.flatnonzero(placed)


def _last_filled(is_filled: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return for each row the last filled one of its sequence, or -1."""
    last = np.full(codes[-1] + 1, -1)
    last[codes[is_filled]] = np.flatnonzero(is_filled)
    return last[codes]


def _check_distinct(
    times: pd.Index, repeated: np.ndarray, sequences: pd.Index | None, codes: np.ndarray
) -> None:
    if repeated.any():
        advice = "If the table holds several series, name their column in sequence=."
        raise ValueError(
            f"{times.name!r} has the value {times[repeated.argmax()]} twice"
            + (
                f". {advice}"
                if sequences is None
                else f" in one {sequences.name!r}, {sequences[codes[repeated.argmax()]]}. Drop one "
                "of the rows."
            )
        )
