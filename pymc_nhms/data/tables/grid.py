"""A regular grid of times: how many steps lie between two rows, and the times of other steps."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.dates import as_dates, in_zone, like, wall_clock
from pymc_nhms.limits import MAX_ROWS

DAY, HOUR = pd.Timedelta(1, "D"), pd.Timedelta(1, "h")
# Decimal times are rounded, as months are in 1990.083 and 1990.167.
_ROUNDING = 0.02
MOST_STEPS = 2**53
_DAYS_OF_MONTH = (
    pd.offsets.MonthBegin(), pd.offsets.MonthEnd(), pd.offsets.BMonthBegin(), pd.offsets.BMonthEnd()
)  # fmt: skip
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_TICKED = pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex

type Unit = Literal["number", "elapsed", "clock", "months", "offset"]


@dataclass(frozen=True)
class Grid:
    """Steps of one ``size``, counted from each sequence's own first time.

    By ``unit``, the size is a number, a duration as it elapses or as the wall clock shows it, a
    number of months, or any other pandas offset. A long hole gets rows for ``margin`` steps at
    each end. With no margin, holes are not steps at all, and the grid only labels later rows.
    """

    unit: Unit
    size: Any
    margin: int = 50

    def __str__(self) -> str:
        if self.unit == "months":
            return f"{self.size} month(s)"
        if self.unit == "number":
            return f"{self.size:g}"
        if self.unit != "offset" and not self.size % DAY:
            return f"{self.size.days} day(s)"
        offset = pd.tseries.frequencies.to_offset(self.size)
        return f"{offset.n}{offset.base.freqstr}"

    def suits(self, times: pd.Index) -> bool:
        """Tell whether ``times`` are of the kind that this grid measures."""
        if self.unit == "number":
            return times.dtype.kind in "iuf"
        if isinstance(times, pd.TimedeltaIndex):
            return self.unit in ("elapsed", "clock")
        return isinstance(as_dates(times), pd.DatetimeIndex)

    def distances(self, times: pd.Index, rows: np.ndarray) -> np.ndarray:
        """Return the steps to each of ``rows`` from the row before, or 0 if no whole number."""
        slack = _ROUNDING if times.dtype.kind == "f" else 1e-6
        if self.unit == "offset":
            steps = _offsets_between(pd.DatetimeIndex(as_dates(times)), rows, self.size)
        elif self.unit in ("number", "months"):
            steps = gaps(times, rows, self.unit) / self.size
        else:
            steps = gaps(times, rows, self.unit) / (self.size / np.timedelta64(1, "s"))
            if self.size >= DAY and not self.size % DAY:
                # Daily times move by an hour when the clocks change, in UTC or in the local zone.
                slack += HOUR / self.size
        whole = steps.round()
        return np.where((abs(steps - whole) <= slack) & (whole < MOST_STEPS), whole, 0).astype(int)

    def missing(self, times: pd.Index, positions: np.ndarray) -> np.ndarray:
        """Return how many steps are missing just before each row. All must lie on the grid."""
        if not self.suits(times):
            raise ValueError(
                f"{times.name!r} holds {times.dtype} times, but the model's step is {self}. Give "
                "times of the kind that it was built on."
            )
        missing = np.zeros(len(times), int)
        if has_one_gap(times, positions) and self._is_step(times[1] - times[0]):
            return missing
        rows = np.flatnonzero(positions)
        missing[rows] = self.distances(times, rows) - 1
        if missing.min() < 0:
            row = missing.argmin()
            raise ValueError(
                f"{times.name!r} has the value {times[row]}, which is no whole number of steps of "
                f"{self} after {times[row - 1]}. Correct it, or build the model with another "
                "freq=: False counts each row as one step."
            )
        return missing

    def missing_between(self, earlier: Any, later: Any, name: str) -> int:
        """Return how many steps are missing between two times of the column ``name``."""
        gap = later - earlier
        if self._is_step(gap):
            return 0
        return int(self.missing(pd.Index([earlier, earlier + gap], name=name), np.arange(2))[1])

    def _is_step(self, gap: Any) -> bool:
        return self.unit != "months" and self.size == gap

    def after(self, times: pd.Index, rows: np.ndarray, steps: np.ndarray) -> pd.Index:
        """Return the times that come ``steps`` after those of ``rows``, or before if negative."""
        if self.unit == "number":
            return pd.Index(times.to_numpy()[rows] + steps * self.size, name=times.name)
        dates: Any = as_dates(times)
        if isinstance(dates, pd.TimedeltaIndex):
            return dates[rows] + _durations(steps, self.size, dates.unit)
        if self.unit == "elapsed":
            later = dates[rows] + _durations(steps, self.size, dates.unit)
        elif self.unit == "clock":
            later = wall_clock(dates[rows]) + _durations(steps, self.size, dates.unit)
            later = in_zone(later, dates)
        elif self.unit == "months":
            later = in_zone(_months_after(wall_clock(dates), rows, steps * self.size), dates)
        else:
            later = _offsets_after(dates[rows], steps, self.size)
        return like(later, times).rename(times.name)

    def following(self, times: pd.Index, rows: np.ndarray, steps: np.ndarray) -> pd.Index:
        """Return :meth:`after`, or raise OverflowError if dates would pass the calendar's end."""
        if self.unit != "number" and isinstance(dates := as_dates(times), pd.DatetimeIndex):
            self._check_calendar(dates[rows], steps)
        return self.after(times, rows, steps)

    def _check_calendar(self, dates: pd.DatetimeIndex, steps: np.ndarray) -> None:
        step = self.size * 31 * DAY if self.unit == "months" else self.size
        first = pd.Timestamp(2001, 1, 1) + step
        last = 2260 if dates.unit == "ns" else 9000
        years = dates.year + steps * ((first + step - first) / (365 * DAY))
        if len(years) and dates.year.max() < 9999 and years.max() > last:
            raise OverflowError(f"{steps.max():,} steps of {self} pass the end of the calendar.")


def has_one_gap(times: pd.Index, positions: np.ndarray) -> bool:
    """Tell whether all rows are as far apart as the first two: the usual case, and a quick one."""
    if len(times) < 2 or not positions[1]:
        return False
    spans = np.diff(times.asi8 if isinstance(times, _TICKED) else times)
    return bool(((spans == spans[0]) | (positions[1:] == 0)).all())


def gaps(times: pd.Index, rows: np.ndarray, unit: Unit) -> np.ndarray:
    """Return the time to each of ``rows`` from the row before, with durations in seconds."""
    values: Any = times if unit == "number" else as_dates(times)
    if unit in ("clock", "months") and isinstance(values, pd.DatetimeIndex):
        values = wall_clock(values)
    if unit == "months":
        return np.diff(values.to_numpy().astype("M8[M]").astype(int))[rows - 1]
    if values.dtype.kind == "f":
        return np.diff(values)[rows - 1]
    ticks = values.to_numpy(np.int64) if unit == "number" else values.asi8
    spans = np.diff(ticks)[rows - 1]
    # Nanoseconds wrap round after 292 years.
    spans = np.where((spans < 0) & (ticks[rows] > ticks[rows - 1]), spans + 2.0**64, spans)
    return spans if unit == "number" else spans / _TICKS_PER_SECOND[values.unit]


def _durations(steps: np.ndarray, size: pd.Timedelta, unit: Any) -> np.ndarray:
    """Multiply in the times' own unit if it will do, since a finer one holds fewer years."""
    own = size.as_unit(unit)
    return steps * (own if own == size else size).to_timedelta64()


def _months_after(clock: pd.DatetimeIndex, rows: np.ndarray, months: np.ndarray) -> pd.Index:
    """Move ``rows`` on by ``months``, to the day of the month that all the dates keep to."""
    days = clock.normalize()
    firsts = pd.DatetimeIndex((days.to_numpy("M8[M]")[rows] + months).astype(days.dtype))
    day, hours = np.timedelta64(1, "D"), clock[rows] - days[rows]
    for offset in _DAYS_OF_MONTH:
        if ((days - day) + offset == days).all():
            return (firsts - day) + offset + hours
    wanted = np.where(days.is_month_end, days.day.max(), days.day)[rows]
    return firsts + (np.minimum(wanted, firsts.days_in_month) - 1) * day + hours


def _working_days(offset: Any) -> np.busdaycalendar | None:
    if type(offset) is pd.offsets.CustomBusinessDay:
        return offset.calendar
    return np.busdaycalendar() if type(offset) is pd.offsets.BusinessDay else None


def _offsets_between(dates: pd.DatetimeIndex, rows: np.ndarray, offset: Any) -> np.ndarray:
    """Return the number of offsets to each of ``rows``, or NaN where one does not lead there."""
    if (calendar := _working_days(offset)) is not None:
        days = wall_clock(dates).to_numpy("M8[D]")
        counts = np.busday_count(days[0], days, busdaycal=calendar)
        places = np.where(np.is_busday(days, busdaycal=calendar), counts, np.nan)
    else:
        first = dates.min() + offset.base
        if (dates.max() - first) / (first + offset.base - first) > MAX_ROWS:
            raise ValueError(f"freq={offset.freqstr!r} must give at most {MAX_ROWS:,} steps.")
        places = pd.date_range(dates.min(), dates.max(), freq=offset.base).get_indexer(dates)
        places = np.where(places < 0, np.nan, places)
    return np.diff(places)[rows - 1] / offset.n


def _offsets_after(dates: pd.DatetimeIndex, steps: np.ndarray, offset: Any) -> pd.Index:
    if (calendar := _working_days(offset)) is None:
        later = [date + int(count) * offset for date, count in zip(dates, steps, strict=True)]
        return pd.DatetimeIndex(later, dtype=dates.dtype)
    clock = wall_clock(dates)
    days = clock.to_numpy("M8[D]")
    later_days = np.busday_offset(days, steps * offset.n, "backward", busdaycal=calendar)
    return in_zone(clock + (later_days - days), dates)
