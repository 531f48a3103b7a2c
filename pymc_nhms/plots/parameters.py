"""Estimates by method, and rainfall by station and regime."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.plots import style
from pymc_nhms.plots.regimes import checked, chosen_response
from pymc_nhms.results.switching_result import SwitchingResult

_MOST_ROWS, _LONGEST = 120, 3
_MARKERS = "osD^vP*X"


def estimates(
    table: pd.DataFrame, variables: str | Sequence[str] | None = None, *, ax: Any = None
) -> Any:
    """Plot estimates and intervals side by side, with a panel for each variable.

    An interval that would dwarf the others is cut, and ends in an arrowhead.

    Parameters
    ----------
    table
        What :func:`compare_estimates` returned.
    variables
        Names as in ``fit.params``, such as ``"y_sigma"``. By default all.
    ax
        One axes for each variable. By default those of a new figure.

    Returns
    -------
    The axes, or an array of them if there are several panels.
    """
    if not isinstance(table, pd.DataFrame) or table.columns.nlevels != 2:
        raise ValueError(
            "Pass a table of estimates, as in plots.estimates(compare_estimates(...))."
        )
    owners = table.index.str.replace(r"\[\d.*|\[[^\[]*\]$", "", regex=True)
    wanted = [variables] if isinstance(variables, str) else variables or owners.unique()
    groups = [table[owners == style.choose("variable", name, owners.unique())] for name in wanted]
    if (total := sum(map(len, groups))) > _MOST_ROWS:
        raise ValueError(
            f"{total:,} parameters are too many for one figure. Pass some rows of the table, or "
            f"variables= from {owners.unique().tolist()}."
        )
    methods = table.columns.unique(0)
    heights = [0.3 + len(group) * (0.14 + 0.07 * len(methods)) for group in groups]
    size = 6.6, float(np.mean(heights)) + 0.2
    axes = style.panels(ax, len(groups), size, 1, height_ratios=heights)
    shifts = (np.arange(len(methods)) - (len(methods) - 1) / 2) * 0.7 / len(methods)
    for panel, group in zip(axes, groups, strict=True):
        rows, handles, (left, right) = np.arange(len(group)), [], _limits(group)
        for n, (method, colour) in enumerate(
            zip(methods, style.colours(len(methods)), strict=True)
        ):
            own, y = group[method], rows + shifts[n]
            ends = own[["lower", "upper"]].clip(left, right).to_numpy().T
            panel.hlines(y, *ends, [colour], linewidth=1.3)
            for end, is_cut, head in zip(
                ends, (own.lower < left, own.upper > right), "<>", strict=True
            ):
                panel.plot(end[is_cut], y[is_cut], head, color=colour, markersize=4)
            marker = _MARKERS[n % len(_MARKERS)]
            handles += panel.plot(own["estimate"], y, marker, color=colour, markersize=4)
        panel.set_yticks(rows, [style.literal(name, 48) for name in group.index], fontsize="small")
        panel.set_ylim(len(group) - 0.5, -0.5)
        panel.grid(axis="x", color="#e5e5e5", linewidth=0.6)
        panel.set_axisbelow(True)
    style.side_legend(axes[0], handles, methods)
    return axes[0] if len(axes) == 1 else axes


def _limits(table: pd.DataFrame) -> tuple[float, float]:
    """Return where to cut intervals so much longer than their row's shortest as to hide it."""
    centre, lower, upper = (table.xs(c, axis=1, level=1) for c in ("estimate", "lower", "upper"))
    reach = _LONGEST * (upper - lower).min(axis=1).fillna(0)
    return (centre.min(axis=1) - reach).min(), (centre.max(axis=1) + reach).max()


def rainfall(result: SwitchingResult, *, ax: Any = None) -> np.ndarray:
    """Show for each station and regime the share of wet days, and the mean amount on those.

    Both are averages of the data, weighted by the smoothed probability of the regime. So they also
    describe models whose parameters depend on covariates. ``ax`` takes two axes.
    """
    source = checked(result)
    chosen_response(source, None)
    weights, y = result.smoothed().to_numpy(), source.shown(np.hstack(source.scored_values())[0])
    y, seen = np.nan_to_num(y), ~np.isnan(y)
    is_station = ((y >= 0) | ~seen).all(axis=1) & ((y == 0) & seen).any(axis=1)
    if not is_station.any():
        raise ValueError("This plot is for amounts that are zero on dry days, as in HurdleGamma.")
    stations = pd.Index(source.responses, name=None)[is_station]
    y, seen = y[is_station], seen[is_station]
    days, wet_days, totals = (values @ weights for values in (seen, seen & (y > 0), seen * y))
    size = 1.9 + 0.36 * min(weights.shape[1], 8), 0.9 + 0.3 * min(len(stations), 30)
    axes = style.panels(ax, 2, size, 2, sharey=True)
    with np.errstate(invalid="ignore"):
        tables = {"share of wet days": wet_days / days, "mean wet amount": totals / wet_days}
    for panel, (title, values), top in zip(axes, tables.items(), (1, None), strict=True):
        style.heat_map(panel, pd.DataFrame(values, stations).rename_axis(columns="regime"), top)
        panel.set_title(title, fontsize="medium")
    return axes
