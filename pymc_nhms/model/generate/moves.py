"""Drawing states forwards, given the logits of each move."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import kernel, subroutine
from pymc_nhms.kernels.paths import pick


@subroutine
def _exponentiate(logits: np.ndarray, row: int, column: int, weights: np.ndarray) -> None:
    top = -math.inf
    for j in range(logits.shape[1]):
        top = max(top, logits[row, j, column])
    for j in range(logits.shape[1]):
        gap = logits[row, j, column] - top
        weights[row, j] = 1.0 if gap == 0 else math.exp(gap)


@kernel
def draw_moves(
    logits: np.ndarray, n_states: int, steps: np.ndarray, uniforms: np.ndarray, states: np.ndarray
) -> None:
    """Fill the rising ``steps`` (n,) of ``states`` (draws, T), each from the step before it.

    ``logits`` is (rows, K, draws * n or 1), and ``uniforms`` (draws, n).
    """
    n_rows, n_regimes, n_columns = logits.shape
    weights = np.empty((n_rows, n_regimes))
    for row in range(n_rows):
        _exponentiate(logits, row, 0, weights)
    # Looked up, since a division would take longer than the rest of a step.
    rows = np.arange(n_states) % n_rows
    shifted = np.arange(n_states) * n_regimes % n_states
    for draw in range(len(states)):
        for place, t in enumerate(steps):
            before = states[draw, t - 1]
            row = rows[before]
            if n_columns > 1:
                _exponentiate(logits, row, draw * len(steps) + place, weights)
            states[draw, t] = shifted[before] + pick(weights[row], uniforms[draw, place])
