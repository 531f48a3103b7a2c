"""Rows along a horizontal axis: by their times or, for several sequences, end to end."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_nhms.plots.style import FAINT, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MOST_DIVIDERS, _LABEL_WIDTH, _LETTERS_PER_INCH = 60, 14, 12


class Timeline:
    """Labels the horizontal axis of ``ax`` for the rows of ``index``, as a decoding has it.

    ``x`` (T,) places the rows, ``edges`` (T + 1,) bounds them, and ``starts`` holds the first row
    of each sequence.
    """

    def __init__(self, ax: "Axes", index: pd.Index) -> None:
        self.ax, self.starts = ax, np.zeros(1, int)
        self._inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
        if isinstance(index, pd.MultiIndex):
            self.starts = np.flatnonzero(np.diff(index.codes[0], prepend=-1))
        if len(self.starts) > 1:
            self.x = self._end_to_end(index.get_level_values(0))
        else:
            self.x = self._by_time(index.get_level_values(-1))
        half = np.diff(self.x) / 2 if len(self.x) > 1 else np.array([0.5])
        self.edges = np.append(
            self.x - np.append(half[0], half)[: len(self.x)], self.x[-1] + half[-1]
        )
        ax.set_xlim(self.edges[0], self.edges[-1])

    def line(self, values: np.ndarray, **style: Any) -> "Line2D":
        """Draw ``values`` (T,), broken between sequences, with a dot where one stands alone."""
        x, y = (np.insert(v.astype(float), self.starts[1:], np.nan) for v in (self.x, values))
        missing = np.pad(np.isnan(y), 1, constant_values=True)
        alone = np.flatnonzero(missing[:-2] & ~missing[1:-1] & missing[2:]).tolist()
        style = {"linewidth": 1.1 if len(x) < 500 else 0.6, "markersize": 2.5} | style
        return self.ax.plot(x, y, marker="o" if alone else "", markevery=alone, **style)[0]

    def _by_time(self, times: pd.Index) -> np.ndarray:
        from matplotlib import dates, ticker

        axis, name = self.ax.xaxis, "time" if times.name is None else times.name
        times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
        if isinstance(times, pd.DatetimeIndex):
            locator = dates.AutoDateLocator(
                times.tz, minticks=3, maxticks=max(int(1.6 * self._inches), 7)
            )
            axis.axis_date(times.tz)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, times.tz))
            x = dates.date2num((times if times.tz is None else times.tz_convert(None)).to_numpy())
        elif isinstance(times, pd.TimedeltaIndex):
            span = times[-1] - times[0]
            units = (u for u in ("days", "hours", "minutes") if span >= pd.Timedelta(3, u))
            unit = next(units, "seconds")
            x, name = (times / pd.Timedelta(1, unit)).to_numpy(), f"{name} ({unit})"
        else:
            if not (
                times.dtype.kind in "iuf" and times.is_monotonic_increasing and times.is_unique
            ):
                times, name = pd.RangeIndex(len(times)), "step"
            whole = times.dtype.kind != "f"
            axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole))
            axis.set_major_formatter(ticker.ScalarFormatter(useOffset=False))
            x = times.to_numpy(float)
        self.ax.set_xlabel(literal(name, 60))
        return x

    def _end_to_end(self, sequences: pd.Index) -> np.ndarray:
        ax, stops = self.ax, np.append(self.starts[1:], len(sequences))
        if len(self.starts) <= _MOST_DIVIDERS:
            across = ax.get_xaxis_transform()
            ax.vlines(self.starts[1:] - 0.5, 0, 1, FAINT, linewidth=0.7, transform=across)
        names = sequences[self.starts].astype(str)
        letters = min(names.str.len().max(), _LABEL_WIDTH) + 3
        # Labels are chosen from the left, each far enough from the last not to touch it.
        gap = len(sequences) * letters / (_LETTERS_PER_INCH * self._inches)
        centres, named = (self.starts + stops - 1) / 2, [0]
        while (following := np.searchsorted(centres, centres[named[-1]] + gap)) < len(centres):
            named.append(int(following))
        ax.set_xticks(centres[named], [literal(name, _LABEL_WIDTH) for name in names[named]])
        ax.set_xlabel(literal(sequences.name, 60))
        return np.arange(len(sequences), dtype=float)


def rows_of(index: pd.Index, sequence: Any) -> np.ndarray:
    """Mark the rows of one sequence or of a list of them; all rows for None."""
    if sequence is None:
        return np.ones(len(index), bool)
    if not isinstance(index, pd.MultiIndex):
        raise ValueError("sequence= is for models of several sequences, and this has one series.")
    labels = index.get_level_values(0)
    wanted = list(sequence) if pd.api.types.is_list_like(sequence) else [sequence]
    if not wanted or not pd.Index(wanted).isin(labels).all():
        raise ValueError(f"sequence={sequence!r} is not among {labels.unique()[:12].tolist()}.")
    return labels.isin(wanted)


def dataset_index(time: Any) -> pd.Index:
    """Return the labels of a simulation's ``time`` coordinate, as a decoding would have them."""
    times = time.to_index()
    if "sequence" not in time.coords:
        return times
    return pd.MultiIndex.from_arrays([time["sequence"].values, times], names=["sequence", "time"])
