"""The kinds of table that users bring, as a pandas DataFrame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas or Polars table, a named Series, a Dataset or a dict of arrays as one."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, xr.Dataset):
        return data.to_dataframe()
    if hasattr(data, "get_columns"):
        return pd.DataFrame({column.name: _from_polars(column) for column in data.get_columns()})
    if not isinstance(data, pd.Series | Mapping):
        raise ValueError(
            "data must be a pandas or Polars DataFrame or a dict of arrays, not "
            f"{type(data).__name__}."
        )
    try:
        return pd.DataFrame(data)
    except ValueError:
        shapes = {name: np.shape(values) for name, values in data.items()}
        raise ValueError(
            f"data must hold columns of one length, not the shapes {shapes}."
        ) from None


def _from_polars(column: Any) -> Any:
    """Convert without PyArrow, keeping the zones, large integers and levels that NumPy loses."""
    values, kind = column.to_numpy(), type(column.dtype).__name__
    if kind == "Datetime" and column.dtype.time_zone:
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(column.dtype.time_zone)
    if column.dtype.is_integer() and column.null_count():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if kind == "Enum":
        return pd.Categorical(values, column.dtype.categories.to_list())
    return values if values.ndim == 1 else list(values)
