"""Between logs and weights, in loops that LLVM can vectorise (libm's exp and log it cannot)."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import kernel, reinterpret, subroutine

_LOG2_HIGH = 6.93147180369123816490e-01
_LOG2_LOW = 1.90821492927058770002e-10
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOWEST = float(np.finfo(np.float64).min)


@subroutine
def exp_nonpositive(x: float) -> float:
    """Return exp(x) for x <= 0, to rounding error; 0 where it would be subnormal."""
    rounded = x * (1 / math.log(2.0)) + _ROUNDER
    twos = rounded - _ROUNDER
    rest = x - twos * _LOG2_HIGH - twos * _LOG2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    value = series * reinterpret((reinterpret(rounded) + 1023) << 52)
    return 0.0 if x < -708.0 else value


@subroutine
def log_normal_number(x: float) -> float:
    """Return log(x) for a finite positive x that is not subnormal."""
    bits = reinterpret(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = reinterpret(bits - (exponent << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return float(np.int32(exponent)) * math.log(2.0) + series * ratio


@subroutine
def _exponentiate(logs: np.ndarray, weights: np.ndarray, top: np.ndarray) -> None:
    """Fill ``weights`` with exp(logs - top), where ``top`` receives each column's maximum."""
    rows, columns = logs.shape
    for t in range(columns):
        top[t] = max(logs[0, t], _LOWEST)
    for row in range(1, rows):
        for t in range(columns):
            top[t] = max(logs[row, t], top[t])
    for row in range(rows):
        for t in range(columns):
            weights[row, t] = exp_nonpositive(logs[row, t] - top[t])


@subroutine
def _normalise(weights: np.ndarray, total: np.ndarray) -> None:
    rows, columns = weights.shape
    for t in range(columns):
        total[t] = weights[0, t]
    for row in range(1, rows):
        for t in range(columns):
            total[t] += weights[row, t]
    for t in range(columns):
        # A column of zeros stays one; any other sums to at least 1.
        total[t] = 1.0 / max(total[t], 1.0)
    for row in range(rows):
        for t in range(columns):
            weights[row, t] *= total[t]


@kernel
def exponentiate(
    log_emission: np.ndarray,
    log_transition: np.ndarray,
    normalise: bool,
    emission: np.ndarray,
    transition: np.ndarray,
    shift: np.ndarray,
) -> None:
    """Fill ``emission`` and ``transition`` with weights of at most 1.

    ``shift`` (T,) receives the log of what each step's weights were divided by. With
    ``normalise``, the rows of ``log_transition`` are logits, and become probabilities.
    """
    states, regimes = log_transition.shape[:2]
    columns = log_transition.size // (states * regimes)
    logs = log_transition.reshape(states * regimes, columns)
    weights = transition.reshape(states * regimes, columns)
    _exponentiate(log_emission, emission, shift)
    top = np.empty(columns)
    if normalise:
        for i in range(states):
            rows = slice(i * regimes, (i + 1) * regimes)
            _exponentiate(logs[rows], weights[rows], top)
            _normalise(weights[rows], top)
    else:
        _exponentiate(logs, weights, top)
        for t in range(len(shift)):
            shift[t] += top[0 if columns == 1 else t]


@subroutine
def add_logs(values: np.ndarray, total: np.ndarray) -> None:
    """Add log(values) to ``total``."""
    for t in range(len(values)):
        total[t] += log_normal_number(values[t])


@subroutine
def weight_at(transition: np.ndarray, i: int, j: int, t: int) -> float:
    """Read a constant or a per-step transition array; the choice is made when compiling."""
    if transition.ndim == 2:
        return transition[i, j]
    return transition[i, j, t]
