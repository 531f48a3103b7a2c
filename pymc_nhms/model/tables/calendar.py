"""The spacing of a sequence's times: whether it is even, its grid, and the times that follow."""

import datetime as dt
from typing import Any

import numpy as np
import pandas as pd

_RECENT = 20


def following_times(times: pd.Index, count: int, freq: Any = None) -> pd.Index:
    """Return the ``count`` times after those of one sequence, at ``freq`` or their usual gap.

    Raises OverflowError if they are dates that would pass the end of the calendar.
    """
    last = times[-1]
    if isinstance(times, pd.PeriodIndex):
        return pd.period_range(last + 1, periods=count)
    if not isinstance(times, pd.DatetimeIndex):
        gap = _usual_gap(times, 1) if freq is None else freq
        gap = pd.Timedelta(gap) if isinstance(gap, str) else gap
        return pd.Index(last + np.arange(1, count + 1) * gap)
    step = pd.tseries.frequencies.to_offset(freq or _frequency(times))
    years = count * ((last + 2 * step - (last + step)) / pd.Timedelta(days=365))
    if last.year + years > (2250 if times.unit == "ns" else 9000):
        raise OverflowError(f"{count:,} steps after {last} pass the end of the calendar.")
    return pd.date_range(last + step, periods=count, freq=step)


def _usual_gap(times: pd.Index, default: Any) -> Any:
    gaps = (times[1:] - times[:-1]).sort_values()
    return gaps[(len(gaps) - 1) // 2] if len(gaps) else default


def _frequency(times: pd.DatetimeIndex) -> Any:
    """Return the calendar's step, through holidays and dropped rows too."""
    gap = _usual_gap(times, pd.Timedelta(days=1))
    if gap == pd.Timedelta(days=1) and len(times) > 5 and (times.day_of_week < 5).all():
        return "B"
    if (inferred := pd.DatetimeIndex(times[-_RECENT:], freq="infer").freq) is not None:
        return inferred
    months = int(_usual_gap(12 * times.year + times.month, 0))
    if months and times.is_month_end.all():
        return pd.offsets.MonthEnd(months)
    return pd.DateOffset(months=months) if months and times.day.nunique() == 1 else gap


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
    if is_dated != isinstance(freq, str | pd.offsets.BaseOffset | dt.timedelta):
        raise ValueError("freq must be a pandas frequency, such as 'D', for dates, else a number.")
    if isinstance(first, pd.Period):
        ordinals = time_grid(first.ordinal, last.ordinal, first.freq.n, limit)
        return pd.PeriodIndex.from_ordinals(ordinals, freq=first.freq)
    step = pd.tseries.frequencies.to_offset(freq) if is_dated else freq
    # The second step, since the first only rolls forward if ``first`` is off the grid.
    stride = (first + 2 * step) - (first + step)
    if not first + stride > first or (last - first) / stride > limit:
        raise ValueError(f"freq={freq!r} must be positive and give at most {limit:,} steps.")
    if isinstance(first, pd.Timestamp):
        return pd.date_range(first, last, freq=freq)
    return pd.Index(first + stride * np.arange(round((last - first) / stride) + 1))
