"""Rows for the steps that a table lacks: its holes, and the empty rows at its end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_nhms.data.tables.editing import append_rows, blank_rows, spans
from pymc_nhms.data.tables.table import Table, latest_marked, pick
from pymc_nhms.limits import MAX_ROWS

# Holes that add no more than this many rows, or than the table has, are not worth shortening.
_FEW_ROWS = 1_000


def fill_holes(
    table: Table, carried: Sequence[str] = (), is_whole: np.ndarray | bool = False
) -> tuple[Table, np.ndarray]:
    """Insert empty rows for the steps of its grid that ``table`` lacks.

    A long hole gets rows only at its ends, unless it comes before a row that ``is_whole`` marks.
    The columns in ``carried`` keep their value through a hole. Also returns for each row the old
    one that it is, or that it comes before.
    """
    grid, old = table.grid, np.arange(len(table))
    if grid is None or not grid.margin:
        return table, old
    missing = grid.missing(table.times, table.positions)
    skipped = np.zeros(len(table), int) if table.skipped is None else table.skipped
    missing = missing if table.skipped is None else missing - skipped
    if not missing.any():
        return table, old
    is_cheap = missing.sum(dtype=float) <= max(len(table), _FEW_ROWS)
    added = np.where(is_whole | is_cheap, missing, np.minimum(missing, 2 * grid.margin))
    if (total := len(table) + added.sum(dtype=float)) > MAX_ROWS:
        raise ValueError(
            f"With its missing steps of {grid}, the table has {total:,.0f} rows; the limit is "
            f"{MAX_ROWS:,}. Name the stretches in sequence=, or give another freq=."
        )

    ends, places = old.repeat(added + 1), spans(0 * old, added + 1)
    is_old, left_out = places == added[ends], (missing - added)[ends]
    # Past the steps that are left out, times are counted back from the hole's end.
    is_early = (places < grid.margin) | (left_out == 0)
    steps = np.where(is_early, places + 1, places - added[ends])[~is_old]
    times = table.times.append(grid.after(table.times, (ends - is_early)[~is_old], steps))
    source = np.where(is_old, ends, -1)
    skipped = np.where(is_old, skipped[ends], left_out * (places == grid.margin))
    filled = replace(
        table,
        columns={
            name: column[ends - ~is_old] if name in carried else pick(column, source)
            for name, column in table.columns.items()
        },
        times=times[np.where(is_old, ends, len(table) + np.cumsum(~is_old) - 1)],
        sequences=None if table.sequences is None else table.sequences[ends],
        positions=np.arange(len(ends)) - latest_marked(table.positions[ends] == 0),
        skipped=skipped if skipped.any() else None,
        inserted=table.inserted + int(missing.sum()),
    )
    return filled, ends


def with_empty_end(table: Table, carried: Sequence[str] = ()) -> Table:
    """Put back the empty rows at the end of each sequence, after which later rows come."""
    if (end := table.empty_end) is None:
        return table
    table, is_empty = append_rows(table, blank_rows(table, end.times, end.sequences))
    kept = {name: table.columns[name][latest_marked(~is_empty)] for name in carried}
    return fill_holes(table.with_columns(kept), carried, is_empty)[0]
