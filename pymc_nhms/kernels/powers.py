"""The move across many steps at once: a power of the transition matrix, by squaring in logs.

The logits may be complex, for :mod:`pymc_nhms.kernels.complex_step`.
"""

import math

import numpy as np

from pymc_nhms.kernels.compiler import kernel, subroutine

# A squaring and a multiplication for each bit of the exponent.
_MOST_PRODUCTS = 128


@subroutine
def _normalise(matrix: np.ndarray) -> None:
    size = len(matrix)
    for i in range(size):
        top, total = -math.inf, 0.0
        for j in range(size):
            top = max(top, matrix[i, j].real)
        for j in range(size):
            total += np.exp(matrix[i, j] - top)
        for j in range(size):
            matrix[i, j] = (matrix[i, j] - top) - np.log(total)


@subroutine
def _multiply(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    size = len(left)
    for i in range(size):
        for j in range(size):
            top, total = -math.inf, 0.0
            for k in range(size):
                top = max(top, (left[i, k] + right[k, j]).real)
            for k in range(size):
                total += np.exp(left[i, k] + right[k, j] - top)
            product[i, j] = top if top == -math.inf else top + np.log(total)
    # Otherwise each squaring would double the rounding error in the rows' sums.
    _normalise(product)


@subroutine
def _power(logits: np.ndarray, exponent: int, powers: np.ndarray, factors: np.ndarray) -> int:
    """Make each ``powers[n]`` the one before times ``powers[factors[n]]``; return the last n."""
    for i, j in np.ndindex(logits.shape):
        powers[0, i, j] = logits[i, j]
    _normalise(powers[0])
    last, bits = 0, 0
    while exponent >> (bits + 1):
        bits += 1
    for bit in range(bits - 1, -1, -1):
        for is_odd in range(1 + ((exponent >> bit) & 1)):
            last += 1
            factors[last] = 0 if is_odd else last - 1
            _multiply(powers[last - 1], powers[factors[last]], powers[last])
    return last


@kernel
def raise_moves(logits: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Return the log probabilities of ``exponents`` (n,) moves by ``logits`` (K, K, n)."""
    size, result = len(logits), np.empty_like(logits)
    powers = np.empty((_MOST_PRODUCTS, size, size), logits.dtype)
    factors = np.empty(_MOST_PRODUCTS, np.int64)
    for n, exponent in enumerate(exponents):
        last = _power(logits[:, :, n], exponent, powers, factors)
        for i, j in np.ndindex(size, size):
            result[i, j, n] = powers[last, i, j]
    return result


@kernel
def raise_moves_pullback(
    logits: np.ndarray, exponents: np.ndarray, d_result: np.ndarray
) -> np.ndarray:
    """Return the cotangent of ``logits``, given that of the result of :func:`raise_moves`."""
    size, d_logits = len(logits), np.empty_like(logits)
    powers = np.empty((_MOST_PRODUCTS, size, size), logits.dtype)
    d_powers, factors = np.empty_like(powers), np.empty(_MOST_PRODUCTS, np.int64)
    for n, exponent in enumerate(exponents):
        last = _power(logits[:, :, n], exponent, powers, factors)
        d_powers[:last].fill(0.0)
        for i, j in np.ndindex(size, size):
            d_powers[last, i, j] = d_result[i, j, n]
        for p in range(last, -1, -1):
            for i in range(size):
                total = d_powers[p, i].sum()
                for j in range(size):
                    d_powers[p, i, j] -= total * np.exp(powers[p, i, j])
                    if p == 0:
                        d_logits[i, j, n] = d_powers[0, i, j]
                    elif powers[p, i, j].real != -math.inf:
                        for k in range(size):
                            way = powers[p - 1, i, k] + powers[factors[p], k, j]
                            share = d_powers[p, i, j] * np.exp(way - powers[p, i, j])
                            d_powers[p - 1, i, k] += share
                            d_powers[factors[p], k, j] += share
    return d_logits
