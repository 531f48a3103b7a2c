"""Draws of whole paths of states, given the data, by sampling backwards."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import kernel, subroutine
from pymc_nhms.kernels.logspace import is_scaled, log_arrivals, log_filtered_at, log_moves_at
from pymc_nhms.kernels.weights import weight_at


@subroutine
def pick(weights: np.ndarray, uniform: float) -> int:
    """Turn a draw from [0, 1) into an index, in proportion to ``weights``, never of a zero."""
    total = 0.0
    for weight in weights:
        total += weight
    target, reached, index = uniform * total, 0.0, 0
    for i in range(len(weights) - 1):
        reached += weights[i]
        index += (reached <= target) & (reached < total)
    return index


@kernel
def draw_paths(
    log_emission: np.ndarray,
    log_transition: np.ndarray,
    starts: np.ndarray,
    normalise: bool,
    transition: np.ndarray,
    predicted: np.ndarray,
    filtered: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray:
    """Return one path for each row of ``uniforms`` (draws, T), after ``forward``."""
    n_states, n_steps = log_emission.shape
    n_regimes = log_transition.shape[1]
    n_histories = n_states // n_regimes
    paths = np.empty(uniforms.shape, np.int64)
    moves, law, arrivals = np.empty((n_states, n_regimes)), np.empty(n_states), np.empty(n_regimes)
    for draw in range(len(uniforms)):
        for sequence in range(len(starts)):
            last = (starts[sequence + 1] if sequence + 1 < len(starts) else n_steps) - 1
            for i in range(n_states):
                law[i] = filtered[i, last]
            state = paths[draw, last] = pick(law, uniforms[draw, last])
            for t in range(last, starts[sequence], -1):
                history, regime = (0, state) if n_histories == 1 else divmod(state, n_regimes)
                if is_scaled(predicted, t):
                    for h in range(n_regimes):
                        i = h * n_histories + history
                        arrivals[h] = filtered[i, t - 1] * weight_at(transition, i, regime, t)
                else:
                    log_filtered_at(log_emission, predicted, t - 1, law)
                    log_moves_at(log_transition, t, normalise, moves)
                    log_arrivals(law, moves, state, arrivals)
                    for h in range(n_regimes):
                        arrivals[h] = math.exp(arrivals[h])
                state = pick(arrivals, uniforms[draw, t - 1]) * n_histories + history
                paths[draw, t - 1] = state
    return paths
