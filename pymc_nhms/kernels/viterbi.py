"""The most probable path of states."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import Size, kernel, stack_memory
from pymc_nhms.kernels.weights import weight_at


@kernel
def viterbi(
    regimes: Size,
    histories: Size,
    log_emission: np.ndarray,
    log_transition: np.ndarray,
    log_initial: np.ndarray,
    starts: np.ndarray,
    path: np.ndarray,
) -> float:
    """Fill ``path`` (T,) with the heaviest, and return its log weight. Ties go to low states."""
    n_regimes, n_histories = len(regimes), len(histories)
    n_states, n_steps = n_regimes * n_histories, log_emission.shape[1]
    origin = np.empty((n_steps, n_states), np.uint16)
    score, ahead, total = stack_memory(n_states), stack_memory(n_states), 0.0
    for sequence in range(len(starts)):
        first = starts[sequence]
        stop = starts[sequence + 1] if sequence + 1 < len(starts) else n_steps
        for i in range(n_states):
            score[i] = log_initial[sequence, i] + log_emission[i, first]
        for t in range(max(first + 1, 1), stop):
            for m in range(n_histories):
                for j in range(n_regimes):
                    best, best_origin = -math.inf, 0
                    for h in range(n_regimes):
                        i = h * n_histories + m
                        candidate = score[i] + weight_at(log_transition, i, j, t)
                        best_origin = h if candidate > best else best_origin
                        best = max(best, candidate)
                    ahead[m * n_regimes + j] = best
                    origin[t, m * n_regimes + j] = best_origin
            for i in range(n_states):
                score[i] = ahead[i] + log_emission[i, t]
        state, top = 0, -math.inf
        for i in range(n_states):
            if score[i] > top:
                state, top = i, score[i]
        path[stop - 1] = state
        for t in range(stop - 1, max(first, 0), -1):
            state = path[t - 1] = int(origin[t, state]) * n_histories + state // n_regimes
        total += top
    return total
