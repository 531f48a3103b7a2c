"""The times that follow those of a sequence."""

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
