"""Drawing states forwards, given the logits of each move."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import kernel, subroutine


@subroutine
def _accumulate(logits: np.ndarray, row: int, column: int, totals: np.ndarray) -> None:
    """Fill a row of ``totals`` with the running sum of that row's weights."""
    top, total = -math.inf, 0.0
    for j in range(logits.shape[1]):
        top = max(top, logits[row, j, column])
    for j in range(logits.shape[1]):
        gap = logits[row, j, column] - top
        total += 1.0 if gap == 0 else math.exp(gap)
        totals[row, j] = total


@kernel
def draw_moves(
    logits: np.ndarray, n_states: int, steps: np.ndarray, uniforms: np.ndarray, states: np.ndarray
) -> None:
    """Fill the rising ``steps`` (n,) of ``states`` (draws, T), each from the step before it.

    ``logits`` is (rows, K, draws * n or 1), and ``uniforms`` (draws, n).
    """
    n_rows, n_regimes, n_columns = logits.shape
    totals = np.empty((n_rows, n_regimes))
    for row in range(n_rows):
        _accumulate(logits, row, 0, totals)
    # Looked up, since a division would take longer than the rest of a step.
    rows = np.arange(n_states) % n_rows
    shifted = np.arange(n_states) * n_regimes % n_states
    for draw in range(len(states)):
        for place in range(len(steps)):
            before = states[draw, steps[place] - 1]
            row, state = rows[before], shifted[before]
            if n_columns > 1:
                _accumulate(logits, row, draw * len(steps) + place, totals)
            target = uniforms[draw, place] * totals[row, n_regimes - 1]
            for j in range(n_regimes - 1):
                state += totals[row, j] <= target
            states[draw, steps[place]] = state
