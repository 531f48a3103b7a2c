"""What the plots share: axes, colours, legends and labels."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

WIDE, SQUARE = (7.5, 3.0), (4.6, 3.8)
INK, FAINT, ACCENT = "#222222", "#999999", "#0072B2"
# Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
_PALETTE = (ACCENT, "#E69F00", "#009E73", "#CC79A7", "#444444", "#D55E00", "#56B4E9", "#F0E442")
_LEGEND_ROWS, _MOST_TICKS = 10, 40


def new_axes(size: tuple[float, float], rows: int = 1, columns: int = 1, **options: Any) -> Any:
    """Return the axes of a new figure."""
    from matplotlib import pyplot as plt

    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained", **options)
    for own in figure.axes:
        own.spines[["top", "right"]].set_visible(False)
    return axes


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


def label(axis: "Axis", text: str) -> None:
    """Name an axis with a user's text, in smaller letters if it is long."""
    written = axis.set_label_text(literal(text, 40 if axis is axis.axes.xaxis else 30))
    if len(text) > 26:
        written.set_fontsize("small")


def side_legend(ax: "Axes", handles: Sequence, labels: Sequence, title: str | None = None) -> None:
    """Put a legend to the right of the axes, where it covers no data."""
    ax.legend(
        handles, [literal(text, 24) for text in labels], title=title, loc="upper left",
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


def panels(ax: Any, count: int, size: tuple[float, float], columns: int, **options: Any) -> Any:
    """Return ``count`` axes in a flat array: the user's, or new ones of ``size`` each."""
    if ax is not None:
        axes = np.array(ax, object).ravel()
        if len(axes) != count:
            raise ValueError(f"This plot has {count} panel(s), but ax= holds {len(axes)}.")
        return axes
    rows = -(-count // columns)
    columns = -(-count // rows)
    whole = size[0] * columns + 0.6, size[1] * rows + 0.4
    axes = new_axes(whole, rows, columns, squeeze=False, **options).ravel()
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def heat_map(ax: "Axes", table: "pd.DataFrame", top: float | None = None) -> None:
    """Draw a table as cells shaded from 0 to ``top``, with their numbers if there is room."""
    values = table.to_numpy(float)
    image = ax.imshow(values, "Blues", vmin=0, vmax=top, aspect="auto", interpolation="nearest")
    for axis, labels in ((ax.yaxis, table.index), (ax.xaxis, table.columns)):
        shown = range(0, len(labels), -(-len(labels) // _MOST_TICKS))
        axis.set_ticks(shown, [literal(labels[place], 28) for place in shown])
        axis.set_label_text(labels.name or "")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if len(table) > _MOST_TICKS or table.shape[1] > 8:
        ax.figure.colorbar(image, ax=ax)
        return
    for (row, column), value in np.ndenumerate(values):
        text = "" if np.isnan(value) else f"{value:.2f}" if top else f"{value:#.3g}".rstrip(".")
        colour = "white" if value > 0.6 * image.get_clim()[1] else INK
        ax.text(column, row, text, color=colour, ha="center", va="center", fontsize="small")
