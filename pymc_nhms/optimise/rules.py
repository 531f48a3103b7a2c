"""The tests for a collapsed regime and for a threshold limit."""

import numpy as np

VANISHED = 1e-7  # of the width of the data
NARROW = 0.1  # of the widest regime
ROWS_FOR_NARROW = 5  # per emission parameter
FEWEST_VALUES = 0.5  # for a width to mean anything
STEEPER = 4
_SHEER = 50.0  # the standard deviation of a logit over the steps
_UNDECIDED = 2.0  # a logit, on either side of 0
_FEWEST_UNDECIDED = 3


def collapse(
    spreads: np.ndarray, rows: np.ndarray, parameters: np.ndarray, values: np.ndarray | None = None
) -> tuple[str, bool]:
    """Say how a regime has collapsed ("" if none has), and whether a great gain could excuse it.

    ``spreads`` (K, n) are the widths of n responses, relative to their data. Each regime has
    ``rows`` expected rows, and spends ``parameters`` of its own on one response. Where some rows
    say nothing of a width, as dry days and missing values do, ``values`` (K, n) counts the others.
    """
    # A regime that is always dry at a station has an arbitrary width there.
    matters = np.ones(spreads.shape, bool) if values is None else values > FEWEST_VALUES
    vanished = (matters & ~(spreads >= VANISHED)).any(axis=1)
    if vanished.any():
        return f"the scale of regime {vanished.argmax()} runs to zero", False
    # The slack lets a regime have exactly as many rows as parameters.
    starved = rows < parameters - 0.01
    if starved.any():
        k = starved.argmax()
        return f"regime {k} has {rows[k]:.1f} rows for its {parameters[k]:g} parameters", False
    values = np.broadcast_to(rows[:, None], spreads.shape) if values is None else values
    is_narrow = matters & (spreads < NARROW * spreads.max(axis=0, where=matters, initial=0))
    for k, response in np.argwhere(is_narrow & (values < ROWS_FOR_NARROW * parameters[:, None])):
        return f"regime {k} is very narrow and has only {values[k, response]:.1f} rows", True
    return "", False


def crosses_zero(logits: np.ndarray) -> np.ndarray:
    """Mark the logits (n, T) that change sign. The others describe a rare move, not a threshold."""
    return (logits.min(axis=1) < 0) & (logits.max(axis=1) > 0)


def is_sheer(logits: np.ndarray, rows: float) -> bool:
    """Tell whether a logit (n, T) is so steep that hardly any of a regime's ``rows`` are undecided.

    With several moves, some can run to a threshold while the rest stay finite.
    """
    undecided = rows * (np.abs(logits) < _UNDECIDED).mean(axis=1)
    return bool(((logits.std(axis=1) > _SHEER) & (undecided < _FEWEST_UNDECIDED)).any())
