"""The reverse pass: gradients of the one-step terms, which are also the smoothed probabilities."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import Size, kernel, stack_memory, subroutine
from pymc_nhms.kernels.logspace import is_scaled, log_arrivals, log_filtered_at, log_moves_at
from pymc_nhms.kernels.weights import weight_at


@subroutine(reorder=True)
def _scaled_steps(
    regimes: Size,
    histories: Size,
    transition: np.ndarray,
    predicted: np.ndarray,
    filtered: np.ndarray,
    d_terms: np.ndarray,
    normalise: bool,
    d_emission: np.ndarray,
    d_transition: np.ndarray,
    t: int,
) -> int:
    """Run back from step t through the steps that were scaled, and return the first other."""
    n_regimes, n_histories = len(regimes), len(histories)
    n_states = n_regimes * n_histories
    smoothed, ratio = stack_memory(n_states), stack_memory(n_states)
    for i in range(n_states):
        smoothed[i] = d_emission[i, t]
    while t > 0 and is_scaled(predicted, t):
        for i in range(n_states):
            ratio[i] = smoothed[i] * (1.0 / predicted[i, t])
        change = d_terms[t - 1] - d_terms[t]
        for h in range(n_regimes):
            for m in range(n_histories):
                i, onward = h * n_histories + m, m * n_regimes
                reach = weight_at(transition, i, 0, t) * ratio[onward]
                for j in range(1, n_regimes):
                    reach += weight_at(transition, i, j, t) * ratio[onward + j]
                source = filtered[i, t - 1]
                smoothed[i] = source * reach + source * change
                d_emission[i, t - 1] = smoothed[i]
                centre = reach if normalise else 0.0
                for j in range(n_regimes):
                    flow = source * weight_at(transition, i, j, t) * (ratio[onward + j] - centre)
                    if d_transition.ndim == 2:
                        d_transition[i, j] += flow
                    else:
                        d_transition[i, j, t] = flow
        t -= 1
    return t


@subroutine
def _log_step(
    log_filtered: np.ndarray,
    moves: np.ndarray,
    smoothed: np.ndarray,
    normalise: bool,
    arrivals: np.ndarray,
    outflow: np.ndarray,
    flows: np.ndarray,
) -> None:
    """Send ``smoothed`` (S,) back over one step, into ``flows`` (S, K) and their row sums."""
    n_states, n_regimes = moves.shape
    for i in range(n_states):
        outflow[i] = 0.0
    for state in range(n_states):
        log_arrivals(log_filtered, moves, state, arrivals)
        for h in range(n_regimes):
            i = h * (n_states // n_regimes) + state // n_regimes
            flows[i, state % n_regimes] = math.exp(arrivals[h]) * smoothed[state]
            outflow[i] += flows[i, state % n_regimes]
    if normalise:
        for i in range(n_states):
            for j in range(n_regimes):
                flows[i, j] -= math.exp(moves[i, j]) * outflow[i]


@kernel
def backward(
    regimes: Size,
    histories: Size,
    log_emission: np.ndarray,
    log_transition: np.ndarray,
    starts: np.ndarray,
    normalise: bool,
    before: np.ndarray,
    transition: np.ndarray,
    predicted: np.ndarray,
    filtered: np.ndarray,
    d_terms: np.ndarray,
    carry: np.ndarray,
    d_emission: np.ndarray,
    d_transition: np.ndarray,
    d_initial: np.ndarray,
) -> None:
    """Fill the last three arrays with the gradient of ``d_terms @ terms``, after ``forward``.

    With ``d_terms`` all ones, ``d_emission`` holds the smoothed probabilities. ``carry`` (S,) links
    consecutive blocks: it brings the next block's gradient for its ``before`` (zeros if there is
    none), and takes away this block's.
    """
    n_states, n_steps = log_emission.shape
    n_regimes = len(regimes)
    moves, flows = np.empty((n_states, n_regimes)), np.empty((n_states, n_regimes))
    arrivals, log_filtered, smoothed = np.empty(n_regimes), np.empty(n_states), np.empty(n_states)
    if d_transition.ndim == 2:
        d_transition.fill(0.0)
    sequence, t = len(starts) - 1, n_steps - 1
    while t >= 0:
        change = d_terms[t]
        for i in range(n_states):
            change -= carry[i]
        for i in range(n_states):
            d_emission[i, t] = carry[i] + change * filtered[i, t]
        t = _scaled_steps(
            regimes, histories, transition, predicted, filtered, d_terms, normalise,
            d_emission, d_transition, t,
        )  # fmt: skip
        if sequence >= 0 and starts[sequence] == t:
            for i in range(n_states):
                centre = d_terms[t] * math.exp(predicted[i, t]) if normalise else 0.0
                d_initial[sequence, i] = d_emission[i, t] - centre
            carry.fill(0.0)
            flows.fill(0.0)
            sequence -= 1
        else:
            if t > 0:
                log_filtered_at(log_emission, predicted, t - 1, log_filtered)
            log_moves_at(log_transition, t, normalise, moves)
            for i in range(n_states):
                smoothed[i] = d_emission[i, t]
            source = log_filtered if t > 0 else before
            _log_step(source, moves, smoothed, normalise, arrivals, carry, flows)
        for i in range(n_states):
            for j in range(n_regimes):
                if d_transition.ndim == 2:
                    d_transition[i, j] += flows[i, j]
                else:
                    d_transition[i, j, t] = flows[i, j]
        t -= 1
