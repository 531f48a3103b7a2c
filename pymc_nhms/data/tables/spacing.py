"""Which grid a table's times lie on: the one that ``freq=`` names, or the one that they show."""

import contextlib
import datetime as dt
import re
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.dates import as_dates, counts_within_years, wall_clock
from pymc_nhms.data.tables.grid import DAY, Grid, Unit, gaps, has_one_gap
from pymc_nhms.limits import MAX_ROWS

# Times are regular if this share of their gaps are one step, and the others a whole number.
_SHARE_OF_SINGLE_STEPS = 0.4
# With fewer days, two days of the week may be absent by chance.
_DAYS_THAT_SHOW_A_WEEK = 28
# The first or last trading day of a month wanders by up to this many days.
_LONG_WEEKEND = 4
# Where all gaps are equal, these show the grid: daily ones span a year's changes of the clock.
_ENOUGH_ROWS = 400
_MONTHS = {"Month": 1, "Quarter": 3, "HalfYear": 6, "Year": 12}


def choose_grid(times: pd.Index, positions: np.ndarray, freq: Any) -> Grid | None:
    """Interpret ``freq=`` for times in order. None means that each row is one step."""
    if freq is False:
        return None
    if positions[1:_ENOUGH_ROWS].all() and has_one_gap(times, positions):
        times, positions = times[:_ENOUGH_ROWS], positions[:_ENOUGH_ROWS]
    rows = np.flatnonzero(positions)
    if freq is None:
        grid = _shown_grid(times, rows)
        return None if grid is None or _skips_weekends(times, rows, grid) else grid
    grid = named_grid(freq)
    if not grid.suits(times):
        raise ValueError("freq must be a pandas frequency, such as 'D', for dates, else a number.")
    steps = grid.distances(times, rows)
    if steps.sum(dtype=float) > MAX_ROWS and not _is_regular(np.maximum(steps, 1)):
        raise ValueError(
            f"freq={freq!r} is far shorter than the time between most rows. It must then give at "
            f"most {MAX_ROWS:,} steps."
        )
    if (
        isinstance(times, pd.PeriodIndex)
        and grid.after(times, rows[:1] - 1, np.ones(1, int)).isin(times[rows[:1] - 1]).any()
    ):
        raise ValueError(f"freq={freq!r} is shorter than the periods in {times.name!r}.")
    return grid


def named_grid(freq: Any) -> Grid:
    """Return the grid of a number, a duration, or a pandas frequency of dates or of periods."""
    unit, size = _unit_and_size(freq)
    length = size.n if unit == "offset" else size
    if not 0 * length < length or length == np.inf:
        raise ValueError(f"freq={freq!r} must be positive.")
    return Grid(unit, size)


def _unit_and_size(freq: Any) -> tuple[Unit, Any]:
    if isinstance(freq, dt.timedelta | np.timedelta64):
        return "elapsed", pd.Timedelta(freq)
    if isinstance(freq, Real) and not isinstance(freq, bool):
        return "number", int(freq) if isinstance(freq, Integral) else float(freq)
    offset = _offset(freq)
    if isinstance(offset, pd.offsets.Day | pd.offsets.Week):
        return "clock", offset.n * DAY * (7 if isinstance(offset, pd.offsets.Week) else 1)
    if isinstance(offset, pd.offsets.Tick):
        return "elapsed", pd.Timedelta(offset)
    if named := re.fullmatch(r"(?:B|Business)?(\w+)(?:Begin|End)", type(offset).__name__):
        if named[1] in _MONTHS:
            return "months", offset.n * _MONTHS[named[1]]
    elif type(offset) is pd.DateOffset:
        parts = offset.kwds or {"days": 1}
        if parts.keys() <= {"years", "months"}:
            return "months", offset.n * (12 * parts.get("years", 0) + parts.get("months", 0))
        if parts.keys() <= {"weeks", "days"}:
            return "clock", offset.n * pd.Timedelta(**parts)
    return "offset", offset


def _offset(freq: Any) -> Any:
    if isinstance(freq, pd.offsets.BaseOffset):
        return freq
    if isinstance(freq, str):
        # Periods call "M", "Q" and "Y" what dates call "ME", "QE" and "YE".
        with contextlib.suppress(ValueError):
            return pd.tseries.frequencies.to_offset(re.sub(r"^(\d*[MQY])\b", r"\1E", freq))
    raise ValueError(
        f"freq must be a pandas frequency such as 'D' or 'Q', a number or False, not {freq!r}."
    )


def _is_regular(steps: np.ndarray) -> bool:
    return bool(steps.all() and (steps == 1).mean() >= _SHARE_OF_SINGLE_STEPS)


def _shown_grid(times: pd.Index, rows: np.ndarray) -> Grid | None:
    """Return the grid that the times lie on, if most of its steps follow one another."""
    if not len(rows):
        return None
    dates = as_dates(times)
    if dates is times and counts_within_years(times):
        return None
    grids = (grid for grid in _candidates(dates, rows) if grid.size > 0 * grid.size)
    return next((grid for grid in grids if _is_regular(grid.distances(dates, rows))), None)


def _candidates(times: pd.Index, rows: np.ndarray) -> Iterator[Grid]:
    """Yield the grids whose step is the shortest gap, the most natural reading first."""
    if times.dtype.kind in "iuf":
        spans = gaps(times, rows, "number")
        if times.dtype.kind != "f":
            yield Grid("number", int(spans.min()))
        else:
            yield Grid("number", float(f"{spans[spans < 1.5 * spans.min()].mean():.13g}"))
        return
    shortest = _shortest(times, rows)
    if not isinstance(times, pd.DatetimeIndex):
        yield Grid("elapsed", shortest)
        return
    clock, drift = wall_clock(times), np.inf
    if shortest > 20 * DAY:
        drift = min(np.ptp(clock.day), np.ptp(clock.days_in_month - clock.day))
        months = Grid("months", int(gaps(times, rows, "months").min()))
    if drift == 0:
        yield months
    on_clock = _shortest(clock, rows)
    if (days := on_clock.round("D")) > 0 * DAY:
        is_fixed_in_utc = on_clock != days and shortest == days
        yield Grid("elapsed" if is_fixed_in_utc else "clock", days)
    yield Grid("elapsed", shortest)
    if times.tz is not None:
        yield Grid("clock", on_clock)
    if drift <= _LONG_WEEKEND:
        yield months


def _shortest(times: Any, rows: np.ndarray) -> pd.Timedelta:
    row = rows[gaps(times, rows, "elapsed").argmin()]
    return times[row] - times[row - 1]


def _skips_weekends(times: pd.Index, rows: np.ndarray, grid: Grid) -> bool:
    """Tell whether the holes in daily or finer times are those of a working week."""
    if grid.unit == "number":
        # Days may be numbered, as a spreadsheet's are.
        days = (times.to_numpy() - times.min()) / grid.size
        return _lacks_two_days(np.round(days).astype(int))
    dates = as_dates(times)
    if grid.unit == "months" or grid.size > DAY or not isinstance(dates, pd.DatetimeIndex):
        return False
    days = wall_clock(dates).to_numpy("M8[D]").astype(int)
    # Day 0 is a Thursday, so these weeks begin on Saturday.
    weeks, weekdays = np.divmod(days - 2, 7)
    if weekdays.min() < 2:
        return _lacks_two_days(days)
    return grid.size == DAY or bool((weeks[rows] > weeks[rows - 1]).any())


def _lacks_two_days(days: np.ndarray) -> bool:
    is_absent = np.bincount(days % 7, minlength=7) == 0
    is_weekend = is_absent & np.roll(is_absent, 1)
    return bool(is_weekend.any()) and len(np.unique(days)) >= _DAYS_THAT_SHOW_A_WEEK


def is_uneven(times: pd.Index, positions: np.ndarray) -> bool:
    """Tell whether the rows of a sequence are neither one step nor one weekday apart."""
    if has_one_gap(times, positions):
        return False
    rows = np.flatnonzero(positions)
    grids = [_shown_grid(times, rows), named_grid("B")]
    even = (
        g is not None and g.suits(times) and (g.distances(times, rows) == 1).all() for g in grids
    )
    return len(rows) > 0 and not any(even)
