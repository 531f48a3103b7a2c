"""The forward pass: scaled wherever that is exact, in log space at the other steps."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import LARGEST_UNROLLED, Size, kernel, stack_memory, subroutine
from pymc_nhms.kernels.logspace import (
    SAFE_WEIGHT,
    SMALLEST_SCALE,
    log_arrivals,
    log_filtered_at,
    log_moves_at,
    log_normalise,
)
from pymc_nhms.kernels.weights import add_logs, exponentiate, total_of, weight_at
from pymc_nhms.kernels.wide import multiply, widened


@subroutine
def _scaled_steps(
    regimes: Size,
    histories: Size,
    transition: np.ndarray,
    wide: np.ndarray,
    predicted: np.ndarray,
    filtered: np.ndarray,
    scale: np.ndarray,
    first: int,
    stop: int,
) -> int:
    """Run from step ``first`` until ``stop`` or an unsafe step, and return where it ended.

    ``filtered`` holds emission weights on entry, and each step overwrites its own column.
    """
    n_regimes, n_histories = len(regimes), len(histories)
    n_states = n_regimes * n_histories
    current, ahead = stack_memory(n_states), stack_memory(n_states)
    t = max(first, 1)
    while t < stop:
        # The state is rescaled only here, so that no step waits for the previous one's division.
        for i in range(n_states):
            current[i] = filtered[i, t - 1]
        total = inverse = 1.0
        while t < stop and SMALLEST_SCALE < total < 1.0 / SMALLEST_SCALE:
            if n_regimes > LARGEST_UNROLLED and len(wide):
                multiply(current, wide, ahead)
            else:
                for m in range(n_histories):
                    for j in range(n_regimes):
                        ahead[m * n_regimes + j] = current[m] * weight_at(transition, m, j, t)
                    for h in range(1, n_regimes):
                        i = h * n_histories + m
                        for j in range(n_regimes):
                            ahead[m * n_regimes + j] += current[i] * weight_at(transition, i, j, t)
            total, least = 0.0, ahead[0]
            for i in range(n_states):
                current[i] = ahead[i] * filtered[i, t]
                total += current[i]
                least = min(least, ahead[i])
            scale[t] = total * inverse
            if not (scale[t] >= SAFE_WEIGHT and least * inverse >= SAFE_WEIGHT):
                return t
            for i in range(n_states):
                predicted[i, t] = ahead[i] * inverse
            inverse = 1.0 / total
            for i in range(n_states):
                filtered[i, t] = current[i] * inverse
            t += 1
    return stop


@kernel
def forward(
    regimes: Size,
    histories: Size,
    log_emission: np.ndarray,
    log_transition: np.ndarray,
    log_initial: np.ndarray,
    starts: np.ndarray,
    normalise: bool,
    before: np.ndarray,
    after: np.ndarray,
    transition: np.ndarray,
    predicted: np.ndarray,
    filtered: np.ndarray,
    terms: np.ndarray,
) -> float:
    """Filter T steps, and return the log-likelihood. Shapes are left to ``check_chain``.

    ``regimes`` and ``histories`` are the size tokens of K and S // K. With ``normalise``, the rows
    of ``log_transition`` and ``log_initial`` are logits. A long series may come in consecutive
    blocks: unless step 0 starts a sequence, it continues from the log filtered law ``before``.

    Fills ``after`` (S,) with the last log filtered law, ``terms`` (T,) with the one-step log
    likelihoods, and ``transition``, ``predicted`` and ``filtered`` for the reverse pass.
    """
    n_states, n_steps = log_emission.shape
    exponentiate(log_emission, log_transition, normalise, filtered, transition, terms)
    scale, wide = np.empty(n_steps), widened(transition, np.bool_(False))
    moves = np.empty((n_states, len(regimes)))
    arrivals, log_predicted = np.empty(len(regimes)), np.empty(n_states)
    t = started = np.intp(0)
    # ``after`` and ``moves`` are worked out again only when they are out of date.
    after_step, has_moves = np.intp(-1), False
    while t < n_steps:
        if started < len(starts) and starts[started] == t:
            for i in range(n_states):
                log_predicted[i] = log_initial[started, i]
            if normalise:
                log_normalise(log_predicted)
            started += 1
        else:
            if after_step != t - 1:
                log_filtered_at(log_emission, predicted, t - 1, after)
            if not has_moves:
                log_moves_at(log_transition, t, normalise, moves)
                has_moves = log_transition.ndim == 2
            for i in range(n_states):
                log_predicted[i] = log_arrivals(after if t > 0 else before, moves, i, arrivals)
        terms[t] = log_normalise(log_predicted)
        for i in range(n_states):
            predicted[i, t] = log_predicted[i]
        terms[t] += log_filtered_at(log_emission, predicted, t, after)
        scale[t], after_step = 1.0, t
        for i in range(n_states):
            filtered[i, t] = math.exp(after[i])
        stop = starts[started] if started < len(starts) else n_steps
        t = _scaled_steps(
            regimes, histories, transition, wide, predicted, filtered, scale, t + 1, stop
        )
    add_logs(scale, terms)
    log_filtered_at(log_emission, predicted, n_steps - 1, after)
    return total_of(terms)
