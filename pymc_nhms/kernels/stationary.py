"""The stationary law and its gradient, by state reduction (Grassmann, Taksar and Heyman, 1985).

The method never subtracts, so in log space it stays accurate however sticky the regimes are.
"""

import math

import numpy as np

from pymc_nhms.kernels.compiler import subroutine
from pymc_nhms.kernels.logspace import log_add, log_normalise
from pymc_nhms.kernels.successors import successor


@subroutine
def log_stationary(
    moves: np.ndarray, reduced: np.ndarray, leaving: np.ndarray, law: np.ndarray
) -> None:
    """Fill ``law`` (S,) from the log probabilities ``moves`` (S, K).

    ``reduced`` (S, S) and ``leaving`` (S,) keep the working for the gradient. A reducible chain
    gets the law of one of its closed classes, with -inf elsewhere.
    """
    n_states, n_regimes = moves.shape
    for i in range(n_states):
        law[i] = leaving[i] = -math.inf
        for j in range(n_states):
            reduced[i, j] = -math.inf
        for j in range(n_regimes):
            reduced[i, successor(i, n_regimes, n_states) + j] = moves[i, j]
    root = 0
    for n in range(n_states - 1, 0, -1):
        for j in range(n):
            leaving[n] = log_add(leaving[n], reduced[n, j])
        if leaving[n] == -math.inf:
            root = n
            break
        for i in range(n):
            if reduced[i, n] != -math.inf:
                for j in range(n):
                    if j != i:
                        detour = reduced[i, n] + reduced[n, j] - leaving[n]
                        reduced[i, j] = log_add(reduced[i, j], detour)
    law[root] = 0.0
    for n in range(root + 1, n_states):
        for i in range(n):
            law[n] = log_add(law[n], law[i] + reduced[i, n] - leaving[n])
    log_normalise(law)


@subroutine
def _share(part: float, whole: float) -> float:
    return 0.0 if part == -math.inf else math.exp(part - whole)


@subroutine
def log_stationary_pullback(
    moves: np.ndarray,
    reduced: np.ndarray,
    leaving: np.ndarray,
    law: np.ndarray,
    d_law: np.ndarray,
    d_reduced: np.ndarray,
    d_moves: np.ndarray,
) -> None:
    """Fill ``d_moves`` after ``log_stationary``, from a ``d_law`` that sums to 0 and is used up."""
    n_states, n_regimes = moves.shape
    for i in range(n_states):
        for j in range(n_states):
            d_reduced[i, j] = 0.0
    for n in range(n_states - 1, 0, -1):
        if leaving[n] == -math.inf:
            break
        for i in range(n):
            d_reduced[i, n] = d_law[n] * _share(law[i] + reduced[i, n] - leaving[n], law[n])
            d_law[i] += d_reduced[i, n]
    for n in range(1, n_states):
        if leaving[n] == -math.inf:
            continue
        d_leaving = -d_law[n]
        for i in range(n):
            if reduced[i, n] != -math.inf:
                for j in range(n):
                    if j != i:
                        detour = reduced[i, n] + reduced[n, j] - leaving[n]
                        d_detour = d_reduced[i, j] * _share(detour, reduced[i, j])
                        d_reduced[i, n] += d_detour
                        d_reduced[n, j] += d_detour
                        d_leaving -= d_detour
        for j in range(n):
            d_reduced[n, j] += d_leaving * _share(reduced[n, j], leaving[n])
    for i in range(n_states):
        for j in range(n_regimes):
            onward = successor(i, n_regimes, n_states) + j
            d_moves[i, j] = d_reduced[i, onward] * _share(moves[i, j], reduced[i, onward])
