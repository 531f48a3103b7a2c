"""The reverse pass: gradients of the one-step terms, which are also the smoothed probabilities."""

import math

import numpy as np

from pymc_nhms.kernels.compiler import LARGEST_UNROLLED, Size, kernel, stack_memory, subroutine
from pymc_nhms.kernels.linear import ONE_ROW, add_products
from pymc_nhms.kernels.logspace import log_arrivals, log_filtered_at, log_moves_at
from pymc_nhms.kernels.successors import predecessor, successor
from pymc_nhms.kernels.weights import exp_nonpositive, weight_at
from pymc_nhms.kernels.wide import multiply, widened

# Steps taken together: an odd number of cache lines, so that rows do not evict one another.
_TILE = 8 * 33


@subroutine(reorder=True)
def _scaled_steps(
    regimes: Size,
    histories: Size,
    transition: np.ndarray,
    wide: np.ndarray,
    inverses: np.ndarray,
    d_terms: np.ndarray,
    normalise: bool,
    d_emission: np.ndarray,
    d_transition: np.ndarray,
    first: int,
    t: int,
) -> int:
    """Run back from step t through scaled steps, as far as ``first``, and return the next step.

    It follows :func:`_begin_tile`, and leaves constant transitions' gradient to :func:`_add_flows`.
    """
    n_regimes, n_histories = len(regimes), len(histories)
    n_states, first = n_regimes * n_histories, max(first, 1)
    smoothed, ratio = stack_memory(n_states), stack_memory(n_states)
    for i in range(n_states):
        smoothed[i] = d_emission[i, t]
    while t >= first and inverses[0, np.uintp(t - first)] > 0.0:
        for i in range(n_states):
            ratio[i] = smoothed[i] * inverses[i, np.uintp(t - first)]
        change = d_terms[t - 1] - d_terms[t]
        if n_regimes > LARGEST_UNROLLED and len(wide):
            multiply(ratio, wide, smoothed)
        else:
            for h in range(n_regimes):
                for m in range(n_histories):
                    i, onward = h * n_histories + m, m * n_regimes
                    reach = weight_at(transition, i, 0, t) * ratio[onward]
                    for j in range(1, n_regimes):
                        reach += weight_at(transition, i, j, t) * ratio[onward + j]
                    smoothed[i] = reach
                    if transition.ndim == 3:
                        source, centre = d_emission[i, t - 1], reach if normalise else 0.0
                        for j in range(n_regimes):
                            flow = source * transition[i, j, t]
                            d_transition[i, j, t] = flow * (ratio[onward + j] - centre)
        for i in range(n_states):
            smoothed[i] = d_emission[i, t - 1] * (smoothed[i] + change)
            d_emission[i, t - 1] = smoothed[i]
        t -= 1
    return t


@subroutine
def _begin_tile(
    predicted: np.ndarray,
    filtered: np.ndarray,
    first: int,
    stop: int,
    inverses: np.ndarray,
    d_emission: np.ndarray,
) -> None:
    """Do for the steps ``first`` to ``stop`` what needs no recursion, and bring them into cache.

    ``inverses`` gets those of the predicted weights, or zeros where the step was not scaled.
    ``d_emission`` gets the filtered law that each step leaves from, for the recursion to multiply.
    """
    for i in range(len(predicted)):
        weights, results = predicted[i][first:stop], inverses[i]
        for t in range(len(weights)):
            results[t] = 1.0 / weights[t] if weights[t] > 0.0 else 0.0
        weights, results = filtered[i][first - 1 : stop - 1], d_emission[i][first - 1 : stop - 1]
        for t in range(len(weights)):
            results[t] = weights[t]


@subroutine
def _add_flows(
    transition: np.ndarray,
    filtered: np.ndarray,
    d_emission: np.ndarray,
    inverses: np.ndarray,
    first: int,
    stop: int,
    normalise: bool,
    totals: np.ndarray,
    d_transition: np.ndarray,
) -> None:
    """Add the scaled steps' share to the gradient of constant transitions; uses up ``inverses``.

    It is a product of matrices, and much faster here than within the recursion.
    """
    n_states, n_regimes = transition.shape
    for i in range(n_states):
        smoothed, ratios = d_emission[i][first:stop], inverses[i]
        for t in range(len(smoothed)):
            ratios[t] *= smoothed[t]
        for j in range(n_regimes):
            totals[i, j] = 0.0
    # In a chain of order 1, all the states lead to the same ones.
    alike = n_states if n_states == n_regimes else 1
    for i in range(0, n_states, alike):
        sources = filtered[i : i + alike]
        reached = inverses[successor(i, n_regimes, n_states) :][:n_regimes]
        add_products(ONE_ROW, sources, first - 1, reached, stop - first, totals[i:])
    for i in range(n_states):
        outflow = 0.0
        for j in range(n_regimes if normalise else 0):
            outflow += transition[i, j] * totals[i, j]
        for j in range(n_regimes):
            d_transition[i, j] += transition[i, j] * (totals[i, j] - outflow)


@subroutine
def _take_carry(
    filtered: np.ndarray, d_terms: np.ndarray, carry: np.ndarray, t: int, d_emission: np.ndarray
) -> None:
    """Fill step t of ``d_emission``, from the gradient ``carry`` for its log filtered law."""
    change = d_terms[t]
    for i in range(len(carry)):
        change -= carry[i]
    for i in range(len(carry)):
        d_emission[i, t] = carry[i] + change * filtered[i, t]


@subroutine
def _log_step(
    log_filtered: np.ndarray,
    moves: np.ndarray,
    transition: np.ndarray,
    d_emission: np.ndarray,
    t: int,
    normalise: bool,
    flows: np.ndarray,
    arrivals: np.ndarray,
    outflow: np.ndarray,
    d_transition: np.ndarray,
) -> None:
    """Send the gradient back over step t, into ``d_transition`` and each state's ``outflow``."""
    n_states, n_regimes = moves.shape
    for i in range(n_states):
        outflow[i] = 0.0
    for state in range(n_states):
        log_arrivals(log_filtered, moves, state, arrivals)
        for h in range(n_regimes):
            i, j = predecessor(state, h, n_regimes, n_states)
            flows[i, j] = exp_nonpositive(arrivals[h]) * d_emission[state, t]
            outflow[i] += flows[i, j]
    for i in range(n_states):
        for j in range(n_regimes):
            flow = flows[i, j] - (weight_at(transition, i, j, t) * outflow[i] if normalise else 0.0)
            if d_transition.ndim == 2:
                d_transition[i, j] += flow
            else:
                d_transition[i, j, t] = flow


@subroutine
def _first_step(
    predicted: np.ndarray,
    d_terms: np.ndarray,
    d_emission: np.ndarray,
    t: int,
    normalise: bool,
    outflow: np.ndarray,
    d_transition: np.ndarray,
    d_law: np.ndarray,
) -> None:
    """End at step t, the first of a sequence: nothing flows further back."""
    for i in range(len(d_law)):
        d_law[i] = d_emission[i, t] - (d_terms[t] * math.exp(predicted[i, t]) if normalise else 0.0)
        outflow[i] = 0.0
        if d_transition.ndim == 3:
            for j in range(d_transition.shape[1]):
                d_transition[i, j, t] = 0.0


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
    n_regimes, wide = len(regimes), widened(transition, np.bool_(True))
    moves, flows = np.empty((n_states, n_regimes)), np.empty((n_states, n_regimes))
    log_filtered, arrivals = np.empty(n_states), np.empty(n_regimes)
    inverses = np.empty((n_states, min(_TILE, n_steps)))
    if d_transition.ndim == 2:
        d_transition.fill(0.0)
    sequence, t, has_moves = len(starts) - 1, n_steps - 1, False
    _take_carry(filtered, d_terms, carry, t, d_emission)
    while t >= 0:
        # Step 0 is never scaled, so no tile holds it.
        first, stop = max(t // _TILE * _TILE, 1), t + 1
        _begin_tile(predicted, filtered, first, stop, inverses, d_emission)
        while t >= first or t == 0:
            t = _scaled_steps(
                regimes, histories, transition, wide, inverses, d_terms, normalise, d_emission,
                d_transition, first, t,
            )  # fmt: skip
            if 0 < t < first:
                break
            if sequence >= 0 and starts[sequence] == t:
                d_law, sequence = d_initial[sequence], sequence - 1
                _first_step(
                    predicted, d_terms, d_emission, t, normalise, carry, d_transition, d_law
                )
            else:
                if t > 0:
                    log_filtered_at(log_emission, predicted, t - 1, log_filtered)
                if not has_moves:
                    log_moves_at(log_transition, t, normalise, moves)
                    has_moves = log_transition.ndim == 2
                _log_step(
                    log_filtered if t > 0 else before, moves, transition, d_emission, t, normalise,
                    flows, arrivals, carry, d_transition,
                )  # fmt: skip
            t -= 1
            if t >= 0:
                _take_carry(filtered, d_terms, carry, t, d_emission)
        if d_transition.ndim == 2:
            _add_flows(
                transition, filtered, d_emission, inverses, first, stop, normalise, flows,
                d_transition,
            )  # fmt: skip
