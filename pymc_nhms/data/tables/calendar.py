"""The times that follow a sequence's, where no grid says what they are."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.dates import as_dates, like
from pymc_nhms.data.tables.spacing import named_grid

_RECENT = 20


def following_times(times: pd.Index, count: int) -> pd.Index:
    """Return the ``count`` times after those of one sequence, at their usual gap.

    Raises OverflowError if they are dates that would pass the end of the calendar.
    """
    steps = np.arange(1, count + 1)
    if isinstance(times, pd.PeriodIndex) and len(times) == 1:
        return pd.period_range(times[0] + 1, periods=count)
    dates = as_dates(times) if isinstance(times, pd.PeriodIndex) else times
    if not isinstance(dates, pd.DatetimeIndex):
        return pd.Index(times[-1] + steps * _usual_gap(times, 1))
    last = np.full(count, len(dates) - 1)
    return like(named_grid(_frequency(dates)).following(dates, last, steps), times)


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
    is_monthly = times.is_month_end.all() or times.day.nunique() == 1
    return pd.DateOffset(months=months) if months and is_monthly else gap
