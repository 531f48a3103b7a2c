"""The data and their regimes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.limits import check_count
from pymc_nhms.parameters.blocks import REGIME
from pymc_nhms.plots import style
from pymc_nhms.plots.timeline import Timeline, dataset_index, rows_of
from pymc_nhms.prediction.responses import kind_of
from pymc_nhms.prediction.source import Source
from pymc_nhms.results.switching_result import SwitchingResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHADE = 0.3
_MOST_ARROWS, _MOST_BARS = 400, 5000


@dataclass(frozen=True)
class Track:
    """One response, row by row. ``path`` is -1 on rows that have no regime."""

    name: str
    index: pd.Index
    values: np.ndarray
    levels: pd.Index | None
    path: np.ndarray
    regimes: int

    @classmethod
    def of(
        cls, source: SwitchingResult | xr.Dataset, response: str | None, sequence: Any
    ) -> "Track":
        """Take it from a fit or a posterior, or from the first draw of a simulation."""
        if isinstance(source, xr.Dataset):
            first = source.isel(draw=0, missing_dims="ignore")
            name = style.choose("response", response, [v for v in first if v != REGIME])
            index, column = dataset_index(first["time"]), first[name].values
            path, regimes = first[REGIME].values, int(source[REGIME].max()) + 1
        else:
            data = checked(source)
            table, regimes, name = data.table, data.regimes, chosen_response(data, response)
            index, column = table.labels(np.arange(len(table))), table.columns[name]
            path = np.full(len(table), -1)
            path[data.rows] = source.viterbi()
        values, levels = as_numbers(column)
        rows = rows_of(index, sequence)
        return cls(name, index[rows], values[rows], levels, path[rows], regimes)

    def label(self, axis: Any, suffix: str = "") -> None:
        """Name the response on an axis, and its levels if it has any."""
        style.label(axis, self.name + suffix)
        if self.levels is not None:
            axis.set_ticks(range(len(self.levels)), [style.literal(v, 16) for v in self.levels])


def checked(result: Any) -> Source:
    """Return the source of ``result``, which must be a fit or a posterior."""
    if not isinstance(result, SwitchingResult):
        raise ValueError(f"Pass a fit or a posterior, not {type(result).__name__}.")
    return result.source


def chosen_response(source: Source, response: str | None) -> str:
    """Return the name of a response, by default the first."""
    if not source.responses:
        raise ValueError(
            "This plot needs observations, which a potential does not show. plots.probabilities "
            "draws its regimes."
        )
    return style.choose("response", response, source.responses)


def as_numbers(column: Any) -> tuple[np.ndarray, pd.Index | None]:
    """Return a column as floats and, if it holds labels, the levels that those number."""
    if pd.api.types.is_numeric_dtype(column):
        return np.asarray(column, float), None
    labels = pd.Categorical(column)
    return np.where(labels.codes < 0, np.nan, labels.codes), labels.categories


def series(
    result: SwitchingResult | xr.Dataset,
    response: str | None = None,
    *,
    sequence: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a response through time, shaded by the most probable path of regimes.

    Parameters
    ----------
    result
        A fit or a posterior. Or a simulation, whose first draw is shown with its own regimes.
    response
        By default the first.
    sequence
        One sequence, or a list. By default all of them, end to end.
    ax
        Where to draw. By default on a new figure.
    """
    from matplotlib.collections import PolyCollection

    track = Track.of(result, response, sequence)
    ax = ax or style.new_axes(style.WIDE)
    timeline = Timeline(ax, track.index)
    firsts = np.flatnonzero(np.diff(track.path, prepend=-2))
    left, right = timeline.edges[firsts], timeline.edges[np.append(firsts[1:], -1)]
    corners = np.stack(np.broadcast_arrays(np.c_[left, left, right, right], [0, 1, 1, 0]), -1)
    regime = track.path[firsts]
    spells = PolyCollection(
        corners[regime >= 0],  # type: ignore[arg-type]
        facecolors=style.colours(track.regimes)[regime[regime >= 0]],
        alpha=_SHADE, linewidths=0, transform=ax.get_xaxis_transform(),
    )  # fmt: skip
    ax.add_collection(spells, autolim=False)
    # A line would suggest values between labels, or sweep across the circle at its cut.
    kind = "amounts" if isinstance(result, xr.Dataset) else kind_of(result.source, track.name)
    if kind != "amounts" or track.levels is not None:
        ax.plot(timeline.x, track.values, "o", color=style.INK, markersize=2, markeredgewidth=0)
    else:
        timeline.line(track.values, color=style.INK)
    track.label(ax.yaxis)
    style.regime_legend(ax, track.regimes, _SHADE)
    return ax


def probabilities(
    result: SwitchingResult,
    kind: Literal["smoothed", "filtered", "predicted"] = "smoothed",
    *,
    sequence: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the regimes' probabilities through time, stacked with regime 0 at the bottom.

    ``kind`` says which data they are given. ``sequence`` and ``ax`` are as in :func:`series`.
    """
    kind = style.choose("kind", kind, ["smoothed", "filtered", "predicted"])
    source, laws = checked(result), getattr(result, kind)()
    # Rows without a regime stay blank, as they do in the plot of the series.
    stacked = np.zeros((laws.shape[1] + 1, len(source.table)))
    stacked[1:, source.rows] = laws.to_numpy().T.cumsum(axis=0)
    index = source.table.labels(np.arange(len(source.table)))
    rows = rows_of(index, sequence)
    ax = ax or style.new_axes(style.WIDE)
    edges = Timeline(ax, index[rows]).edges
    # Neighbours are averaged once there are far more rows than a page can show.
    firsts = np.arange(0, rows.sum(), -(-rows.sum() // _MOST_BARS))
    stacked = np.add.reduceat(stacked[:, rows], firsts, axis=1) / np.diff(firsts, append=rows.sum())
    edges, stacked = edges[np.append(firsts, -1)], np.pad(stacked, ((0, 0), (0, 1)), "edge")
    for low, high, colour in zip(stacked, stacked[1:], style.colours(laws.shape[1]), strict=False):
        ax.fill_between(edges, low, high, step="post", color=colour, alpha=0.8, linewidth=0)
    ax.set(ylim=(0, 1), ylabel=f"{kind} probability")
    style.regime_legend(ax, laws.shape[1], 0.8)
    return ax


def lag_plot(
    result: SwitchingResult | xr.Dataset,
    response: str | None = None,
    *,
    lag: int = 1,
    sequence: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a response against its value ``lag`` steps before, coloured by regime.

    Arrows join successive points, if there are at most 400, so that cycles show their direction.
    The other arguments are as in :func:`series`.
    """
    track, lag = Track.of(result, response, sequence), check_count("lag", lag)
    groups = track.index.codes[0] if isinstance(track.index, pd.MultiIndex) else track.path * 0
    earlier = pd.Series(track.values).groupby(groups).shift(lag).to_numpy()
    points = np.c_[earlier, track.values]
    is_point = ~np.isnan(points).any(axis=1)
    if not is_point.any():
        raise ValueError(f"No two values of {track.name!r} are lag={lag} steps apart.")
    ax = ax or style.new_axes(style.SQUARE)
    is_few = is_point.sum() <= _MOST_ARROWS
    if is_few and (tails := np.flatnonzero(is_point[:-1] & is_point[1:])).size:
        ax.quiver(
            *points[tails].T, *(points[tails + 1] - points[tails]).T, angles="xy", scale=1,
            scale_units="xy", color=style.FAINT, width=0.003, headwidth=6, headlength=9,
            headaxislength=8,
        )  # fmt: skip
    palette = np.vstack([style.colours(track.regimes), [0.8, 0.8, 0.8, 1]])
    ax.scatter(
        earlier[is_point], track.values[is_point], c=palette[track.path[is_point]], linewidths=0,
        s=12 if is_few else 5, alpha=1 if is_few else 0.5, rasterized=not is_few, zorder=2,
    )  # fmt: skip
    track.label(ax.xaxis, f" at t \N{MINUS SIGN} {lag}")
    track.label(ax.yaxis, " at t")
    style.regime_legend(ax, track.regimes)
    return ax
