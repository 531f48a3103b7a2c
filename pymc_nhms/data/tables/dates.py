"""Periods and numbers such as 20010131 as plain dates and back, and the time on the wall clock."""

import numpy as np
import pandas as pd

#: How whole numbers spell dates, by their number of digits.
_SPELLINGS = {
    6: "%Y%m", 7: "%Y%j", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"
}  # fmt: skip
_FIRST_YEAR, _LAST_YEAR = 1700, 2199


def _digits_after_year(times: pd.Index) -> int:
    """Return how many digits follow the year in numbers that all begin with one, or else 0."""
    if times.dtype.kind not in "iu":
        return 0
    digits = len(str(times[0])) - 4
    is_year = digits > 0 and times.min() // 10**digits >= _FIRST_YEAR
    return digits if is_year and times.max() // 10**digits <= _LAST_YEAR else 0


def as_dates(times: pd.Index) -> pd.Index:
    """Return the dates that periods begin on, or that whole numbers spell. Other times pass."""
    if isinstance(times, pd.PeriodIndex):
        days = times.asfreq("D", "start")
        is_whole_days = days[:1].asfreq(times.freq, "end").equals(times[:1])
        if is_whole_days and not (times[:1] + 1).asfreq("D", "start").equals(days[:1]):
            return pd.DatetimeIndex(days.asi8.astype("M8[D]").astype("M8[s]"))
        return times.to_timestamp()
    if (spelling := _SPELLINGS.get(4 + _digits_after_year(times))) is None:
        return times
    # A counter soon fails to be a date, so try a few rows before all.
    for some in times[:400], times:
        dates = pd.DatetimeIndex(pd.to_datetime(some.astype(str), format=spelling, errors="coerce"))
        if dates.hasnans or not like(dates, times).equals(some):
            return times
    return dates


def like(dates: pd.Index, times: pd.Index) -> pd.Index:
    """Undo :func:`as_dates`: return ``dates`` in the form of ``times``."""
    if not isinstance(dates, pd.DatetimeIndex) or isinstance(times, pd.DatetimeIndex):
        return dates
    if isinstance(times, pd.PeriodIndex):
        return dates.to_period(times.freq)
    return dates.strftime(_SPELLINGS[len(str(times[0]))]).astype(np.int64)


def counts_within_years(times: pd.Index) -> bool:
    """Tell whether numbers are years with a quarter, month or week, as 20014, 2001.4 or 200152."""
    if times.dtype.kind == "f" and _FIRST_YEAR <= times.min() <= times.max() <= _LAST_YEAR:
        hundredths = times.to_numpy() * 100
        if not np.allclose(hundredths, hundredths.round(), rtol=0, atol=1e-6):
            return False
        years, parts = np.divmod(hundredths.round().astype(int), 100)
        parts, most = (parts, 12) if (parts % 10).any() else (parts // 10, 4)
    elif (digits := _digits_after_year(times)) in (1, 2):
        (years, parts), most = np.divmod(times.to_numpy(), 10**digits), 4 if digits == 1 else 53
    else:
        return False
    return bool(np.ptp(years) and 1 <= parts.min() <= parts.max() <= most)


def wall_clock(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Return local times without their zone. A day whose midnight was skipped still begins at 0."""
    if dates.tz is None:
        return dates
    second = np.timedelta64(1, "s")
    unchanged = (dates - second).tz_localize(None) + second
    return unchanged.where(unchanged == unchanged.normalize(), dates.tz_localize(None))


def in_zone(clock: pd.DatetimeIndex, dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Undo :func:`wall_clock`: return ``clock`` in the zone of ``dates``."""
    return clock.tz_localize(dates.tz, np.ones(len(clock), bool), "shift_forward")
