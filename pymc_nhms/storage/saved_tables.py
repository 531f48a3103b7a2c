"""A table as arrays, with the grid of times that was settled on it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.grid import MOST_STEPS, Grid, Unit
from pymc_nhms.data.tables.table import Table, positions_in
from pymc_nhms.limits import MAX_ROWS, check_count
from pymc_nhms.storage.arrays import Array
from pymc_nhms.storage.plain import decode, encode

_COLUMN, _END = "column_", "end_"
_SIZES: dict[Unit, Any] = {
    "number": int | float, "elapsed": pd.Timedelta, "clock": pd.Timedelta, "months": int,
    "offset": pd.offsets.BaseOffset,
}  # fmt: skip


def table_arrays(table: Table) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return a table's arrays, and what else it takes to rebuild it."""
    arrays = _places(table) | {_COLUMN + name: v for name, v in table.columns.items()}
    arrays |= {} if table.skipped is None else {"skipped": table.skipped}
    labels = {
        "is_timed": bool(table.is_timed),
        "time": encode(table.times.name),
        "grid": describe_grid(table.grid),
        "inserted": table.inserted,
    }
    if table.sequences is not None:
        labels["sequence"] = encode(table.sequences.name)
    end = {} if table.empty_end is None else _places(table.empty_end)
    ends = {_END + name: Array(("end_row",), values) for name, values in end.items()}
    return {name: Array(("row",), values) for name, values in arrays.items()} | ends, labels


def describe_grid(grid: Grid | None) -> dict[str, Any] | None:
    """Return a grid as JSON."""
    return None if grid is None else {name: encode(value) for name, value in vars(grid).items()}


def _build_grid(unit: Unit, size: Any, margin: int) -> Grid:
    size = decode(size)
    if not isinstance(size, _SIZES[unit]):
        raise ValueError("its grid of times is malformed")
    return Grid(unit, size, min(check_count("margin", margin, 0), MAX_ROWS))


def _places(table: Table) -> dict[str, Any]:
    return {"time": table.times} | (
        {} if table.sequences is None else {"sequence": table.sequences}
    )


def build_table(arrays: Mapping[str, Array], labels: Mapping[str, Any]) -> Table:
    """Undo :func:`table_arrays`."""
    values = {name: array.values for name, array in arrays.items() if not name.startswith(_END)}
    end = {k.removeprefix(_END): array.values for k, array in arrays.items() if k.startswith(_END)}
    skipped = values.get("skipped")
    if skipped is not None and (skipped.dtype != np.int64 or (skipped // MOST_STEPS).any()):
        raise ValueError("its table is malformed")
    return replace(
        _rows(values, labels),
        grid=labels["grid"] and _build_grid(**labels["grid"]),
        skipped=skipped,
        inserted=int(labels["inserted"]),
        empty_end=_rows(end, labels) if end else None,
    )


def _rows(values: Mapping[str, Any], labels: Mapping[str, Any]) -> Table:
    times, sequences = pd.Index(values["time"]).rename(decode(labels["time"])), None
    columns = {k.removeprefix(_COLUMN): v for k, v in values.items() if k.startswith(_COLUMN)}
    is_column = [isinstance(v, pd.Categorical) or v.dtype == float for v in columns.values()]
    if not all(is_column) or any(v.shape != times.shape for v in values.values()):
        raise ValueError("its table is malformed")
    if "sequence" in labels:
        sequences = pd.Index(values["sequence"]).rename(decode(labels["sequence"]))
    positions = positions_in(sequences, len(times))
    return Table(columns, times, sequences, positions, bool(labels["is_timed"]))
