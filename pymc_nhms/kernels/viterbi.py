"""The most probable path of states."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import Size, kernel
from pymc_nhms.kernels.weights import weight_at


@kernel
def viterbi(
    regimes: Size,
    histories: Size,
    log_emission: np.ndarray,
    log_transition: np.ndarray,
    log_initial: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    """Return the path (T,) of the highest weight. Ties go to the lowest state."""
    n_regimes, n_histories = len(regimes), len(histories)
    n_states, n_steps = n_regimes * n_histories, log_emission.shape[1]
    origin = np.zeros((n_steps, n_states), np.int32)
    path = np.empty(n_steps, np.int64)
    score, ahead = np.empty(n_states), np.empty(n_states)
    for sequence in range(len(starts)):
        first = starts[sequence]
        stop = starts[sequence + 1] if sequence + 1 < len(starts) else n_steps
        for i in range(n_states):
            score[i] = log_initial[sequence, i] + log_emission[i, first]
        for t in range(max(first + 1, 1), stop):
            for m in range(n_histories):
                for j in range(n_regimes):
                    best, best_origin = -math.inf, m
                    for h in range(n_regimes):
                        i = h * n_histories + m
                        candidate = score[i] + weight_at(log_transition, i, j, t)
                        best_origin = i if candidate > best else best_origin
                        best = max(best, candidate)
                    ahead[m * n_regimes + j] = best
                    origin[t, m * n_regimes + j] = best_origin
            for i in range(n_states):
                score[i] = ahead[i] + log_emission[i, t]
        state = 0
        for i in range(n_states):
            if score[i] > score[state]:
                state = i
        for t in range(stop - 1, first - 1, -1):
            path[t] = state
            state = origin[t, state]
    return path
