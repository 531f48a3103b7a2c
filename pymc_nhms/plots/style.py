"""What the plots share: axes, colours, legends and labels."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDE, SQUARE, STANDARD = (7.5, 3.0), (4.6, 3.8), (6.0, 3.6)
INK, FAINT, ACCENT = "#222222", "#999999", "#0072B2"
# Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
_PALETTE = (ACCENT, "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555")
_LEGEND_ROWS = 10


def new_axes(size: tuple[float, float], rows: int = 1, columns: int = 1, **options: Any) -> Any:
    """Return the axes of a new figure."""
    from matplotlib import pyplot as plt

    with plt.rc_context({"axes.spines.top": False, "axes.spines.right": False}):
        return plt.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]


def colours(count: int) -> np.ndarray:
    """Return a colour (count, 4) for each regime."""
    from matplotlib import colormaps, colors

    if count <= len(_PALETTE):
        return colors.to_rgba_array(_PALETTE[:count])
    return colormaps["turbo"](np.linspace(0.05, 0.95, count))


def literal(text: object, width: int = 32) -> str:
    """Return a user's text wrapped, and escaped so that Matplotlib does not take it for maths."""
    from matplotlib import rcParams

    wrapped = textwrap.fill(str(text), width, max_lines=3, placeholder="…")
    return wrapped.replace("$", r"\$") if rcParams["text.parse_math"] else wrapped


def side_legend(ax: "Axes", handles: Sequence, labels: Sequence, title: str | None = None) -> None:
    """Put a legend to the right of the axes, where it covers no data."""
    ax.legend(
        handles, [literal(label, 24) for label in labels], title=title, loc="upper left",
        bbox_to_anchor=(1, 1), frameon=False, ncols=-(-len(handles) // _LEGEND_ROWS),
        handlelength=1.4, columnspacing=1, fontsize="small", title_fontsize="small",
        alignment="left",
    )  # fmt: skip


def regime_legend(ax: "Axes", regimes: int, alpha: float = 1.0) -> None:
    """Add the key to the regimes' colours."""
    from matplotlib.patches import Patch

    patches = [Patch(facecolor=colour, alpha=alpha) for colour in colours(regimes)]
    side_legend(ax, patches, range(regimes), "Regime")


def choose(kind: str, wanted: Any, available: Sequence) -> Any:
    """Return ``wanted``, which must be ``available``, or by default the first that is."""
    if wanted is None:
        return available[0]
    if wanted not in list(available):
        raise ValueError(f"There is no {kind} {wanted!r}. Choose from {list(available[:12])}.")
    return wanted
