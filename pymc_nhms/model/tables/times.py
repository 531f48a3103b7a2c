"""The column that orders the rows: reading it, and its spacing."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pymc_nhms.model.tables.columns import strip_text

_DAY_AND_MONTH = r"^(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{2,4})\b"
_QUARTER = r"\d{4}-?[Qq][1-4]"


def read_times(values: pd.Series) -> pd.Index:
    """Return numbers, dates or periods, never text, which would sort wrongly."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.dtype.categories.dtype)
    kind = types.infer_dtype(values)
    if kind in {"integer", "floating", "mixed-integer-float", "decimal"}:
        numbers = values.to_numpy(np.int64 if kind == "integer" else float)
        if not np.isfinite(numbers).all():
            raise ValueError(f"The time column {values.name!r} holds an infinite value.")
        is_whole = kind != "integer" and (numbers % 1 == 0).all() and abs(numbers).max() < 2**53
        return pd.Index(numbers.astype(np.int64) if is_whole else numbers, name=values.name)
    if kind in {"period", "timedelta", "timedelta64"}:
        return pd.Index(values.infer_objects())
    day_first = False
    if kind == "string":
        values = strip_text(values)
        if values.str.fullmatch(_QUARTER).all():
            return pd.PeriodIndex(values, freq="Q", name=values.name)
        day_first = _is_day_first(values)
    try:
        return pd.DatetimeIndex(pd.to_datetime(values, format="mixed", dayfirst=day_first))
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(
            f"The time column {values.name!r} holds neither numbers nor dates ({error}). Convert "
            "it with pandas.to_numeric or pandas.to_datetime."
        ) from None


def _is_day_first(texts: pd.Series) -> bool:
    fields = texts.str.extract(_DAY_AND_MONTH).dropna()
    if fields.empty:
        return False
    day_first, month_first = (fields[[0, 1]].astype(int) > 12).any()
    if day_first == month_first or len(fields) < len(texts) or (fields[2].str.len() < 4).any():
        raise ValueError(
            f"In the time column {texts.name!r}, the day, month and year of dates such as "
            f"{texts[fields.index[0]]!r} could be read in more than one way. Convert it with "
            "pandas.to_datetime(column, format=...)."
        )
    return bool(day_first)


def _ticks(times: pd.Index) -> np.ndarray:
    """Return times as numbers that are evenly spaced if the times are, by the calendar."""
    if not isinstance(times, pd.DatetimeIndex):
        return getattr(times, "asi8", times.to_numpy())
    clock = times.tz_localize(None)
    if (clock != clock.normalize()).any():
        return times.to_numpy("datetime64[us]").astype(np.int64)
    is_monthly = clock.is_month_end.all() or clock.day.nunique() == 1
    return clock.to_numpy("datetime64[M]" if is_monthly else "datetime64[D]").astype(np.int64)


def is_uneven(times: pd.Index, positions: np.ndarray) -> bool:
    """Tell whether the gaps between the rows of a sequence differ."""
    gaps = np.diff(_ticks(times))[positions[1:] > 0]
    return len(gaps) > 0 and not np.allclose(gaps, gaps[0], rtol=1e-6, atol=0)


def time_grid(first: Any, last: Any, freq: Any, limit: int) -> pd.Index:
    """Return every time from ``first`` to ``last`` in steps of ``freq``."""
    is_dated = isinstance(first, pd.Timestamp | pd.Period | pd.Timedelta)
    if is_dated != isinstance(freq, str | pd.offsets.BaseOffset | pd.Timedelta):
        raise ValueError("freq must be a pandas frequency, such as 'D', for dates, else a number.")
    step = pd.tseries.frequencies.to_offset(freq) if is_dated else freq
    if isinstance(first, pd.Period):
        return pd.period_range(first, last, freq=first.freq)
    # The second step, since the first only rolls forward if ``first`` is off the grid.
    stride = (first + 2 * step) - (first + step)
    if not first + stride > first or (last - first) / stride > limit:
        raise ValueError(f"freq={freq!r} must be positive and give at most {limit:,} steps.")
    if isinstance(first, pd.Timestamp):
        return pd.date_range(first, last, freq=freq)
    return pd.Index(first + stride * np.arange(round((last - first) / stride) + 1))
