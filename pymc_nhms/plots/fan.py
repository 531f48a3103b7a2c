"""The forecast fan."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.estimation.summary import check_level
from pymc_nhms.limits import check_count
from pymc_nhms.plots import style
from pymc_nhms.plots.regimes import checked, chosen_response
from pymc_nhms.plots.timeline import Timeline, dataset_index, rows_of
from pymc_nhms.prediction.responses import kind_of
from pymc_nhms.prediction.simulated_data import variable_name
from pymc_nhms.results.switching_result import SwitchingResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LAYER = 0.22


def forecast(
    result: SwitchingResult,
    draws: xr.Dataset,
    response: str | None = None,
    *,
    levels: Sequence[float] = (0.5, 0.8, 0.95),
    history: int | None = None,
    sequence: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the end of the data, then the median and central intervals of a forecast.

    Parameters
    ----------
    result, draws
        A fit or a posterior, and what its ``forecast`` returned.
    response, sequence
        By default the first.
    levels
        The probabilities of the intervals.
    history
        How many observed rows to show. By default three times the horizon, and at least 40.
    ax
        Where to draw. By default on a new figure.
    """
    from matplotlib.patches import Patch

    source = checked(result)
    table, name = source.table, chosen_response(source, response)
    if not isinstance(draws, xr.Dataset) or "draw" not in draws.dims:
        raise ValueError("Pass the draws too, as in plots.forecast(fit, fit.forecast(10)).")
    if kind_of(source, name) == "labels":
        raise ValueError(f"{name!r} holds labels, which have no intervals to draw.")
    past, future = table.labels(np.arange(len(table))), dataset_index(draws["time"])
    if isinstance(future, pd.MultiIndex):
        sequence = style.choose("sequence", sequence, future.unique(0))
    ahead = rows_of(future, sequence)
    count = max(3 * ahead.sum(), 40) if history is None else check_count("history", history)
    behind = np.flatnonzero(rows_of(past, sequence))[-count:]
    observed = np.asarray(table.columns[name])[behind]
    paths = draws[variable_name(name)].transpose("draw", "time").values[:, ahead]
    if kind_of(source, name) == "angles":
        paths = _unwound(paths, observed)
    # The fan opens from the last observation.
    paths = np.c_[np.full(len(paths), observed[-1]), paths]

    ax = ax or style.new_axes(style.WIDE)
    times = table.times[behind].append(future.get_level_values(-1)[ahead])
    timeline = Timeline(ax, times.rename(table.times.name))
    x, levels = timeline.x[len(behind) - 1 :], sorted(np.atleast_1d(levels))
    for tail in map(check_level, levels):
        band = np.quantile(paths, [tail, 1 - tail], axis=0)
        ax.fill_between(x, *band, color=style.ACCENT, alpha=_LAYER, linewidth=0)
    data = timeline.line(np.append(observed, np.full(ahead.sum(), np.nan)), color=style.INK)
    (median,) = ax.plot(x, np.median(paths, axis=0), color=style.ACCENT)
    depths = range(len(levels), 0, -1)
    patches = [Patch(facecolor=style.ACCENT, alpha=1 - (1 - _LAYER) ** n) for n in depths]
    labels = ["observed", "median", *(f"{100 * level:g}%" for level in levels)]
    title = None if sequence is None else style.literal(sequence, 20)
    style.side_legend(ax, [data, median, *patches], labels, title)
    style.label(ax.yaxis, name)
    return ax


def _unwound(angles: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Put each step's draws within half a turn of their mean direction, so that they have order."""
    means = np.angle(np.exp(1j * angles).mean(axis=0))
    centres = np.unwrap(np.append(np.nan_to_num(observed[-1]), means))[1:]
    return centres + np.angle(np.exp(1j * (angles - centres)))
