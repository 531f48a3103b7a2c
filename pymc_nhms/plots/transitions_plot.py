"""Transition probabilities."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.data.formulas import lagged
from pymc_nhms.parameters.blocks import REGIME, TO_REGIME
from pymc_nhms.plots import style
from pymc_nhms.plots.regimes import checked
from pymc_nhms.results.bootstrap_result import Bootstrap
from pymc_nhms.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DASHES = "-", "--"
_MOST_LEVELS = 12


def transitions(
    result: Result | Bootstrap,
    over: str | None = None,
    *,
    origin: int | None = None,
    at: Mapping[str, Any] | None = None,
    level: float | None = 0.95,
    ax: Any = None,
) -> Any:
    """Plot the probability of each move against a covariate, coloured by where it leads.

    Constant transitions are shown as their matrix.

    Parameters
    ----------
    result
        A fit, whose bands come from its standard errors; a bootstrap; or a posterior.
    over
        A column, or one lag of it, as in ``"lag(y, 2)"``. By default the first in the formula.
    origin
        Show only the moves from this regime.
    at
        Values for the other covariates, which are otherwise at their medians.
    level
        The probability of the bands, or None for no bands.
    ax
        Where to draw. Past two regimes each origin has a panel, so give one axes for each.

    Returns
    -------
    The axes, or an array of them if there are several panels.
    """
    if not isinstance(result, Result | Bootstrap):
        checked(result)
        raise ValueError(
            "plots.transitions needs a formula model, whose covariates it can vary. For a PyMC "
            "model, plot the draws of a pm.Deterministic that holds the probabilities."
        )
    spec = result.problem.spec
    if spec.regimes == 1:
        raise ValueError("A model with one regime has no moves to plot.")
    if over is None:
        over = _first_input(spec.transition.component)
    curves = result.transition_probabilities(over, at=at, level=0.95 if level is None else level)
    if over is None:
        return _matrix(curves["estimate"], ax or style.new_axes(style.SQUARE))
    dims = [dim for dim in curves["estimate"].dims if dim not in ("value", TO_REGIME)]
    histories = list(itertools.product(range(spec.regimes), repeat=len(dims)))
    if origin is not None:
        style.choose("regime", origin, range(spec.regimes))
        histories = [history for history in histories if history[-1] == origin]
    is_one_panel = len(histories) * (spec.regimes - 1) <= 2 or len(histories) == 1
    groups = [histories] if is_one_panel else [[history] for history in histories]
    axes = style.panels(ax, len(groups), (5.4, 3.1) if is_one_panel else (3.3, 2.3), 3)
    # Rare moves would lie flat along an axis that ran to 1.
    shown = curves[["estimate"] if level is None else ["estimate", "upper"]].to_dataarray()
    top = min(1.1 * float(shown.where(shown[REGIME] != shown[TO_REGIME]).max()), 1) or 1
    for panel, group in zip(axes, groups, strict=True):
        moves = [(h, j) for h in group for j in range(spec.regimes) if j != h[-1]]
        handles, labels = [], [f"{_named(history)} → {target}" for history, target in moves]
        for place, (history, target) in enumerate(moves):
            move = curves.isel(dict(zip([*dims, TO_REGIME], [*history, target], strict=True)))
            colour, dash = style.colours(spec.regimes)[target], _DASHES[group.index(history)]
            shift = 0.6 * ((place + 0.5) / len(moves) - 0.5)
            shade = 0.0 if level is None else min(0.2, 0.6 / len(moves))
            handles.append(_curve(panel, move, colour, dash, shade, shift))
        panel.set(ylabel="probability of the move", ylim=(-0.02 * top, 1.02 * top))
        style.label(panel.xaxis, curves.attrs["over"])
        style.side_legend(panel, handles, labels)
    return axes[0] if len(axes) == 1 else axes


def _first_input(transition: Any) -> str | None:
    terms = (term for formula in transition.formulas.values() for term in formula.terms)
    for name, lag in (pair for term in terms for factor in term for pair in sorted(factor.inputs)):
        return lagged(name, lag) if lag else name
    return None


def _named(history: tuple[int, ...]) -> str:
    return ", ".join(map(str, history))


def _curve(ax: "Axes", move: xr.Dataset, colour: Any, dash: str, shade: float, shift: float) -> Any:
    """Draw one move: as a curve or, for a few levels, as points moved aside by ``shift``."""
    x, estimate, *band = (move[name].values for name in ("value", "estimate", "lower", "upper"))
    if x.dtype.kind == "f" and len(x) > _MOST_LEVELS:
        if shade:
            ax.fill_between(x, band[0], band[1], color=colour, alpha=shade, linewidth=0)
        ax.set_xlim(x[0], x[-1])
        return ax.plot(x, estimate, color=colour, linestyle=dash)[0]
    labels = [f"{v:.4g}" if isinstance(v, float) else style.literal(v, 12) for v in x]
    ax.set_xticks(range(len(x)), labels)
    ax.set_xlim(-0.5, len(x) - 0.5)
    if shade:
        ax.vlines(np.arange(len(x)) + shift, band[0], band[1], [colour], linewidth=1.2)
    return ax.plot(np.arange(len(x)) + shift, estimate, "o", color=colour, markersize=4)[0]


def _matrix(estimate: xr.DataArray, ax: "Axes") -> "Axes":
    regimes = estimate.shape[-1]
    histories = itertools.product(range(regimes), repeat=estimate.ndim - 1)
    table = pd.DataFrame(estimate.values.reshape(-1, regimes), list(map(_named, histories)))
    style.heat_map(ax, table.rename_axis(index="from regime", columns="to regime"), top=1)
    return ax
