"""Between logs and weights, in loops that LLVM can vectorise (libm's exp and log it cannot)."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import kernel, reinterpret, subroutine

_LOG2_HIGH = 6.93147180369123816490e-01
_LOG2_LOW = 1.90821492927058770002e-10
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Steps taken together, so that the passes over them stay in the first-level cache.
_TILE = 256
_LOWEST = float(np.finfo(np.float64).min)


@subroutine
def exp_nonpositive(x: float) -> float:
    """Return exp(x) for x <= 0, to rounding error; 0 where it would be subnormal."""
    rounded = x * (1 / math.log(2.0)) + _ROUNDER
    twos = rounded - _ROUNDER
    rest = x - twos * _LOG2_HIGH - twos * _LOG2_LOW
    # Short chains of multiplications, which the processor runs side by side.
    c, square = _EXP_SERIES, rest * rest
    low = (c[1] + c[2] * rest) + (c[3] + c[4] * rest) * square
    middle = (c[5] + c[6] * rest) + (c[7] + c[8] * rest) * square
    high = (c[9] + c[10] * rest) + (c[11] + c[12] * rest) * square
    series = 1.0 + rest * (low + (middle + high * (square * square)) * (square * square))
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
def _exponentiate(
    logs: np.ndarray, weights: np.ndarray, top: np.ndarray, total: np.ndarray, normalise: bool
) -> None:
    """Fill ``weights`` with exp(logs - top), where ``top`` receives each column's maximum.

    With ``normalise`` the columns then sum to 1. ``total`` is room for one tile of them.
    """
    rows, columns = logs.shape
    for first in range(0, columns, len(total)):
        tile = slice(first, first + len(total))
        highest, values = top[tile], logs[0][tile]
        size = len(highest)
        for t in range(size):
            highest[t] = max(values[t], _LOWEST)
            total[t] = 0.0
        for row in range(1, rows):
            values = logs[row][tile]
            for t in range(size):
                highest[t] = max(values[t], highest[t])
        for row in range(rows):
            values, results = logs[row][tile], weights[row][tile]
            for t in range(size):
                results[t] = exp_nonpositive(values[t] - highest[t])
                total[t] += results[t]
        if normalise:
            for t in range(size):
                # A column of zeros stays one; any other sums to at least 1.
                total[t] = 1.0 / max(total[t], 1.0)
            for row in range(rows):
                results = weights[row][tile]
                for t in range(size):
                    results[t] *= total[t]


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
    top, total = np.empty(columns), np.empty(_TILE)
    _exponentiate(log_emission, emission, shift, total, np.bool_(False))
    group = regimes if normalise else states * regimes
    for first in range(0, states * regimes, group):
        rows = slice(first, first + group)
        _exponentiate(logs[rows], weights[rows], top, total, normalise)
    if not normalise:
        for t in range(len(shift)):
            shift[t] += top[0 if columns == 1 else t]


@subroutine
def add_logs(values: np.ndarray, terms: np.ndarray) -> None:
    """Add log(values) to ``terms``."""
    for t in range(len(values)):
        terms[t] += log_normal_number(values[t])


@kernel(reorder=True)
def total_of(terms: np.ndarray) -> float:
    """Return the sum."""
    total = 0.0
    for t in range(len(terms)):
        total += terms[t]
    return total


@subroutine
def weight_at(transition: np.ndarray, i: int, j: int, t: int) -> float:
    """Read a constant or a per-step transition array; the choice is made when compiling."""
    if transition.ndim == 2:
        return transition[i, j]
    return transition[i, j, t]
