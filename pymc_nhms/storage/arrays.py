"""Labelled arrays of any pandas type as NetCDF groups, which hold only numbers and text.

What NetCDF cannot say (time zones, periods, labels, odd names) goes into a JSON *recipe*.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.storage.plain import decode, encode

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_NULLABLE = re.compile(r"U?Int\d+|Float\d+|boolean|string|str")


class Array(NamedTuple):
    """``values`` is a NumPy array or, with one dimension, anything that pandas can index."""

    dims: tuple[str, ...]
    values: Any


def safe_name(name: str) -> str:
    """Spell a name with only the characters that every NetCDF reader takes."""
    escaped = re.sub(r"[^A-Za-z0-9_]", lambda found: f"-{ord(found[0]):x}-", name)
    return escaped if re.match("[A-Za-z]", escaped) else f"x--{escaped}"


def pack(arrays: Mapping[str, Array]) -> tuple[xr.Dataset, dict[str, Any]]:
    """Return a group and its recipe."""
    variables, recipe = {}, {}
    for name, (dims, values) in arrays.items():
        shape = np.shape(values)
        stored, how = _store(values.ravel() if isinstance(values, np.ndarray) else values)
        attrs = {"units": how.pop("units")} if "units" in how else {}
        variables[safe_name(name)] = tuple(map(safe_name, dims)), stored.reshape(shape), attrs
        recipe[name] = {"dims": list(dims), **how}
    return xr.Dataset(variables), recipe


def unpack(group: xr.Dataset, recipe: Mapping[str, Any]) -> dict[str, Array]:
    """Undo :func:`pack`."""
    arrays = {}
    for name, how in recipe.items():
        stored = group[safe_name(name)].values
        values = _restore(stored.ravel(), how)
        values = values if stored.ndim == 1 else np.asarray(values).reshape(stored.shape)
        arrays[name] = Array(tuple(how["dims"]), values)
    return arrays


def _store(values: Any) -> tuple[np.ndarray, dict[str, Any]]:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        stored = np.asarray(values, np.int8 if dtype.kind == "b" else dtype)
        return stored, {"kind": "booleans" if dtype.kind == "b" else "numbers"}
    if isinstance(dtype, pd.CategoricalDtype):
        labels = pd.Categorical(values)
        how = {"levels": encode(labels.categories), "ordered": bool(labels.ordered)}
        return labels.codes, {"kind": "categories", **how}
    index: Any = pd.Index(values, tupleize_cols=False)
    if isinstance(index, pd.DatetimeIndex):
        how = {"unit": index.unit, "zone": encode(index.tz)}
        return index.asi8, {
            "kind": "dates",
            "units": f"{_UNITS[index.unit]} since 1970-01-01",
            **how,
        }
    if isinstance(index, pd.TimedeltaIndex):
        return index.asi8, {"kind": "durations", "units": _UNITS[index.unit], "unit": index.unit}
    if isinstance(index, pd.PeriodIndex):
        return index.asi8, {"kind": "periods", "freq": index.freqstr}
    codes, levels = pd.factorize(index)
    how = {"dtype": str(dtype) if _NULLABLE.fullmatch(str(dtype)) else None}
    if len(levels) == len(codes) and all(isinstance(v, str) and v.isprintable() for v in levels):
        return np.array(levels, object), {"kind": "text", **how}
    return codes, {"kind": "labels", "levels": encode(levels), **how}


def _restore(stored: np.ndarray, how: Mapping[str, Any]) -> Any:
    kind = how["kind"]
    if kind in {"numbers", "booleans"} and stored.dtype.kind in "iuf":
        return stored.astype(bool) if kind == "booleans" else stored
    if kind == "dates":
        dates = pd.DatetimeIndex(stored.astype(f"M8[{how['unit']}]"))
        zone = decode(how["zone"])
        return dates if zone is None else dates.tz_localize("UTC").tz_convert(zone)
    if kind == "durations":
        return pd.TimedeltaIndex(stored.astype(f"m8[{how['unit']}]"))
    if kind == "periods":
        return pd.PeriodIndex.from_ordinals(stored, freq=how["freq"])
    if kind == "categories":
        levels = pd.Index(decode(how["levels"]), tupleize_cols=False)
        return pd.Categorical.from_codes(stored, levels, ordered=how["ordered"])
    if kind == "labels":
        stored = np.fromiter([*decode(how["levels"]), np.nan], object)[stored]
    elif kind != "text":
        raise ValueError(f"it holds an array of the unknown kind {kind!r}")
    dtype = how["dtype"] if _NULLABLE.fullmatch(str(how["dtype"])) else object
    return pd.Index(stored, dtype, tupleize_cols=False)


def pack_dataset(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """Return a group and its recipe for a Dataset, with its coordinates and attributes."""
    stacked = [d for d in dataset.dims if isinstance(dataset.indexes.get(d), pd.MultiIndex)]
    levels = {dim: list(dataset.indexes[dim].names) for dim in stacked}
    arrays = {}
    for name, variable in dataset.variables.items():
        index = dataset.indexes.get(name)
        if name not in stacked:
            # Only the index knows a coordinate's time zone or period.
            values = variable.data if index is None else index.get_level_values(name)
            arrays[str(name)] = Array(tuple(map(str, variable.dims)), values)
    group, recipe = pack(arrays)
    coords = [str(name) for name in dataset.coords if name not in stacked]
    attrs = {name: v.attrs for name, v in dataset.variables.items() if v.attrs}
    extras = {"coords": coords, "stacked": levels, "attrs": dataset.attrs, "array_attrs": attrs}
    return group.set_coords([safe_name(name) for name in coords]), {
        "arrays": recipe,
        **{key: encode(value) for key, value in extras.items()},
    }


def unpack_dataset(group: xr.Dataset, recipe: Mapping[str, Any]) -> xr.Dataset:
    """Undo :func:`pack_dataset`."""
    attrs, arrays = decode(recipe["array_attrs"]), unpack(group, recipe["arrays"])
    variables = {name: (*array, attrs.get(name)) for name, array in arrays.items()}
    coords = {name: variables.pop(name) for name in recipe["coords"]}
    stacked = {}
    for dim, names in decode(recipe["stacked"]).items():
        index = pd.MultiIndex.from_arrays([coords.pop(name)[1] for name in names], names=names)
        stacked[dim] = xr.Coordinates.from_pandas_multiindex(index, dim)
    dataset = xr.Dataset(variables, coords, decode(recipe["attrs"]))
    return functools.reduce(xr.Dataset.assign_coords, stacked.values(), dataset)
