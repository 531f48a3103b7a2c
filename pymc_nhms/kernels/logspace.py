"""Single steps in log space, for wherever the scaled recursion could lose a state.

The forward pass keeps ``predicted`` (S, T). A column holds weights of at least ``SAFE_WEIGHT`` if
its step was scaled, and log probabilities, which are never positive, if it was taken here.
Either way it is accurate, so exact log filtered probabilities can always be rebuilt from it.
"""

import math

import numpy as np

from pymc_nhms.kernels.compiler import subroutine
from pymc_nhms.kernels.successors import predecessor
from pymc_nhms.kernels.weights import exp_nonpositive, weight_at

# The scaled recursion lets its state fall to SMALLEST_SCALE, and divides by at least SAFE_WEIGHT.
# So underflow (1e-308) loses under 1e-158 of a filtered probability: 1e-28 of a safe weight.
SAFE_WEIGHT = 1e-130
SMALLEST_SCALE = 1e-20


@subroutine
def log_add(a: float, b: float) -> float:
    """Return log(exp(a) + exp(b))."""
    if a == -math.inf:
        return b
    if b == -math.inf:
        return a
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@subroutine
def log_normalise(logs: np.ndarray) -> float:
    """Subtract from ``logs`` the log of their total, and return it. All -inf stays so."""
    top = -math.inf
    for value in logs:
        if not value <= top:
            top = value
    if top == -math.inf:
        return top
    total = 0.0
    for value in logs:
        if value != -math.inf:
            total += 1.0 if value == top else exp_nonpositive(value - top)
    log_total = 0.0 if total == 1.0 else math.log(total)
    for i in range(len(logs)):
        logs[i] = (logs[i] - top) - log_total
    return top + log_total


@subroutine
def is_scaled(predicted: np.ndarray, t: int) -> bool:
    """Tell whether step t was taken by the scaled recursion."""
    return predicted[0, t] > 0.0


@subroutine
def log_filtered_at(
    log_emission: np.ndarray, predicted: np.ndarray, t: int, log_filtered: np.ndarray
) -> float:
    """Fill ``log_filtered`` (S,) for step t, and return the log of its normaliser."""
    scaled = is_scaled(predicted, t)
    top = -math.inf
    for i in range(len(log_filtered)):
        top = max(top, log_emission[i, t])
    for i in range(len(log_filtered)):
        log_filtered[i] = math.log(predicted[i, t]) if scaled else predicted[i, t]
        if top != -math.inf:
            log_filtered[i] += log_emission[i, t] - top
    log_total = log_normalise(log_filtered) + top
    if log_total == -math.inf:
        # An impossible step: carry on from any law, so that the rest stays free of NaN.
        for i in range(len(log_filtered)):
            log_filtered[i] = -math.log(len(log_filtered))
    return log_total


@subroutine
def log_moves_at(log_transition: np.ndarray, t: int, normalise: bool, moves: np.ndarray) -> None:
    """Fill ``moves`` (S, K) with the log weights that lead into step t."""
    for i in range(moves.shape[0]):
        for j in range(moves.shape[1]):
            moves[i, j] = weight_at(log_transition, i, j, t)
        if normalise:
            log_normalise(moves[i])


@subroutine
def log_arrivals(
    log_filtered: np.ndarray, moves: np.ndarray, state: int, arrivals: np.ndarray
) -> float:
    """Fill ``arrivals`` (K,) with the log law of where ``state`` was reached from.

    Entry h belongs to the :func:`predecessor` h. Returns the log weight of ``state``.
    """
    states, regimes = moves.shape
    for h in range(regimes):
        i, j = predecessor(state, h, regimes, states)
        arrivals[h] = log_filtered[i] + moves[i, j]
    return log_normalise(arrivals)
