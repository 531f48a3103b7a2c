"""Observed against expected shares of the regimes through time."""

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from pymc_nhms.dynamics.prevalence import prevalence as shares_through_time
from pymc_nhms.plots.style import colours, label, new_axes, regime_legend
from pymc_nhms.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def prevalence(fit: Fit, elapsed: ArrayLike | None = None, *, ax: Any = None) -> "Axes":
    """Draw each regime's observed share of the sequences as points, and its expected as a line.

    Parameters
    ----------
    fit
        A fit with :class:`~pymc_nhms.Rates`.
    elapsed
        The times since each sequence's first step. By default 20, up to the longest follow-up.
    """
    times, observed, expected = shares_through_time(fit.problem, fit.coefs, elapsed)
    ax = new_axes((7, 4)) if ax is None else ax
    for seen, implied, colour in zip(observed, expected, colours(len(observed)), strict=True):
        ax.plot(times, implied, color=colour)
        ax.plot(times, seen, "o", color=colour, markersize=4)
    label(ax.xaxis, f"Time since the first row ({fit.problem.table.times.name})")
    ax.set(ylabel="Share: observed (points), expected (lines)", ylim=(-0.02, 1.02))
    regime_legend(ax, len(observed))
    return ax
