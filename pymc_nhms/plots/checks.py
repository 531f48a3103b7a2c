"""Residual checks and validation envelopes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_nhms.limits import check_count
from pymc_nhms.plots import style
from pymc_nhms.plots.regimes import checked, chosen_response
from pymc_nhms.plots.timeline import Timeline, rows_of
from pymc_nhms.results.switching_result import SwitchingResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Z = special.ndtri(0.975)
_BAND: dict[str, Any] = {"color": style.ACCENT, "alpha": 0.2, "linewidth": 0}
# For each built-in statistic: the labels of its two axes, in which {} is the response.
_LABELS = {
    "quantiles": ("probability", "quantile of {}"),
    "autocorrelation": ("lag", "autocorrelation of {}"),
    "spells_below": ("steps below the threshold", "share of spells as long"),
    "spells_above": ("steps above the threshold", "share of spells as long"),
    "upcrossings": ("level of {}", "up-crossings per step"),
}


def residuals(
    result: SwitchingResult,
    response: str | None = None,
    *,
    lags: int = 20,
    sequence: Any = None,
    seed: Any = 0,
    ax: Any = None,
) -> np.ndarray:
    """Plot pseudo-residuals through time, against normal quantiles, and by autocorrelation.

    Under the model, 95% of the points of each panel lie within its band.

    Parameters
    ----------
    result
        A fit or a posterior.
    response
        By default the first.
    lags
        The longest lag of the autocorrelation. Pairs never span two sequences.
    sequence
        One sequence, or a list. By default all of them.
    seed
        For the randomised residuals of discrete responses.
    ax
        Three axes. By default those of a new figure.
    """
    source, lags = checked(result), check_count("lags", lags)
    name = chosen_response(source, response)
    table, values = source.table, np.full(len(source.table), np.nan)
    values[source.rows] = result.residuals(seed=seed)[name]
    index = table.labels(np.arange(len(table)))
    rows = rows_of(index, sequence)
    axes = style.panels(ax, 3, (3.1, 2.6), 3, width_ratios=[1.5, 1, 1])
    x = Timeline(axes[0], index[rows]).x
    axes[0].axhspan(-_Z, _Z, **_BAND)
    _dots(axes[0], x, values[rows])
    style.label(axes[0].yaxis, f"residual of {name}")
    _normal_quantiles(axes[1], np.sort(values[rows & ~np.isnan(values)]))
    _autocorrelation(axes[2], values[rows], table.positions[rows], lags)
    return axes


def _dots(ax: "Axes", x: np.ndarray, y: np.ndarray) -> None:
    is_many = len(x) > 2000
    ax.plot(x, y, "o", color=style.INK, markersize=1 if is_many else 2.2, markeredgewidth=0,
            rasterized=is_many)  # fmt: skip


def _normal_quantiles(ax: "Axes", ordered: np.ndarray) -> None:
    count = len(ordered)
    expected = special.ndtri((np.arange(count) + 0.5) / count)
    # The k-th of n uniform values is Beta(k, n + 1 - k). A few hundred ranks trace the band.
    ranks = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], 300)))
    band = special.ndtri(special.betaincinv(ranks + 1, count - ranks, [[0.025], [0.975]]))
    ax.fill_between(expected[ranks], *band, **_BAND)
    ax.plot(expected[[0, -1]], expected[[0, -1]], color=style.ACCENT, linewidth=0.8)
    _dots(ax, expected, ordered)
    ax.set(xlabel="normal quantile", ylabel="sorted residual")


def _autocorrelation(ax: "Axes", values: np.ndarray, positions: np.ndarray, most: int) -> None:
    scores = (values - np.nanmean(values)) / np.nanstd(values)
    lags = np.arange(1, max(min(most, positions.max()), 1) + 1)
    products = (np.where(positions >= lag, scores * np.roll(scores, lag), np.nan) for lag in lags)
    totals, pairs = np.array([(np.nansum(p), np.isfinite(p).sum()) for p in products]).T
    pairs = np.where(pairs > 0, pairs, np.nan)
    ax.bar(lags, 2 * _Z / np.sqrt(pairs), 1, -_Z / np.sqrt(pairs), snap=False, **_BAND)
    ax.axhline(0, color=style.ACCENT, linewidth=0.8)
    ax.vlines(lags, 0, totals / pairs, style.INK, linewidth=0.8)
    ax.plot(lags, totals / pairs, "o", color=style.INK, markersize=2.2)
    ax.use_sticky_edges = False
    ax.locator_params("x", integer=True, nbins=5)
    ax.set(xlabel="lag", ylabel="autocorrelation")


def validation(
    table: pd.DataFrame,
    statistic: str | None = None,
    *,
    response: str | None = None,
    ax: Any = None,
) -> Any:
    """Plot statistics of the data within the envelopes of their simulated values.

    Parameters
    ----------
    table
        What ``validate`` returned.
    statistic
        By default each of the table's, in a panel of its own.
    response
        By default the first. Correlations are shown for all pairs.
    ax
        One axes for each panel. By default those of a new figure.

    Returns
    -------
    The axes, or an array of them if there are several panels.
    """
    if not isinstance(table, pd.DataFrame) or table.index.names != ["statistic", "response", "at"]:
        raise ValueError("Pass the table of a validation, as in plots.validation(fit.validate()).")
    rows = table.reset_index()
    name = style.choose("response", response, [r for r in rows["response"].unique() if r] or [""])
    rows = rows[rows["response"].isin([name, ""]) | (rows["statistic"] == "correlation")]
    names = list(rows["statistic"].unique())
    names = names if statistic is None else [style.choose("statistic", statistic, names)]
    axes = style.panels(ax, len(names), (3.0, 2.5) if len(names) > 1 else (4.4, 3.0), 3)
    for panel, title in zip(axes, names, strict=True):
        own = rows[rows["statistic"] == title]
        is_pairs = title == "correlation" and (own["response"] != "").all()
        (_against_observed if is_pairs else _envelope)(panel, own)
    keyed = next((panel for panel in axes if panel.get_legend_handles_labels()[0]), None)
    if keyed is not None:
        keyed.legend(frameon=False, fontsize="small")
    return axes[0] if len(axes) == 1 else axes


def _envelope(ax: "Axes", rows: pd.DataFrame) -> None:
    title, name = rows[["statistic", "response"]].iloc[0]
    x = rows["at"].infer_objects()
    if pd.api.types.is_numeric_dtype(x) and len(x) > 1:
        ax.fill_between(x, rows["lower"], rows["upper"], label="envelope", **_BAND)
        ax.plot(x, rows["median"], color=style.ACCENT, label="simulated median")
        ax.locator_params("x", integer=bool((x % 1 == 0).all()), nbins=6)
    else:
        labels, x = [style.literal(label, 12) for label in x], pd.Series(range(len(x)))
        ax.bar(x, rows["upper"] - rows["lower"], 0.5, rows["lower"], label="envelope", **_BAND)
        ax.hlines(rows["median"], x - 0.25, x + 0.25, style.ACCENT, label="simulated median")
        ax.set_xticks(x, labels, rotation=90 * (len(x) > 4))
        ax.use_sticky_edges = False
        ax.set_xlim(-0.75, len(x) - 0.25)
    ax.plot(x, rows["observed"], "o", color=style.INK, markersize=3, label="observed")
    labels = (
        [text.format(name) for text in _LABELS[title]] if name and title in _LABELS else ["", title]
    )
    style.label(ax.xaxis, labels[0])
    style.label(ax.yaxis, labels[1])
    shares = rows[["observed", "median"]].to_numpy()
    if name and title.startswith("spells") and (shares > 0).any():
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter("")
        ax.set_ylim(shares[shares > 0].min() / 2, 1.2)


def _against_observed(ax: "Axes", rows: pd.DataFrame) -> None:
    ax.vlines(rows["observed"], rows["lower"], rows["upper"], style.ACCENT, alpha=0.4, linewidth=1)
    ax.plot(rows["observed"], rows["median"], "o", color=style.ACCENT, markersize=3)
    ends = np.nanquantile(rows[["observed", "lower", "upper"]], [0, 1])
    ax.plot(ends, ends, color=style.FAINT, linewidth=0.8, zorder=0)
    ax.set(xlabel="observed correlation", ylabel="simulated correlation")
