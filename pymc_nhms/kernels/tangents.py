"""The derivatives of both passes along given directions, which make up Hessian-vector products.

Both recursions are linear. Their coefficients are the ``origins``: the probabilities that a state
was reached by each move, given the data before it. These follow from the forward pass's working,
in log space wherever that was, so nothing here can lose a regime.
"""

from collections.abc import Callable

import numpy as np

from pymc_nhms.kernels.compiler import Size, kernel, size_token, stack_memory, subroutine
from pymc_nhms.kernels.logspace import log_arrivals, log_filtered_at, log_moves_at
from pymc_nhms.kernels.successors import predecessor, successor
from pymc_nhms.kernels.weights import exp_nonpositive, weight_at

# On fewer steps, code for each number of regimes would not be worth its time to compile.
_SHORTEST_UNROLLED = 1000


@kernel
def _log_origins(
    log_emission: np.ndarray,
    log_transition: np.ndarray,
    normalise: bool,
    before: np.ndarray,
    predicted: np.ndarray,
    steps: np.ndarray,
    origins: np.ndarray,
) -> None:
    """Fill ``origins`` (steps, S, K) for the ``steps`` that were taken in log space."""
    n_states, n_regimes = log_transition.shape[:2]
    moves = np.empty((n_states, n_regimes))
    log_filtered, arrivals = np.empty(n_states), np.empty(n_regimes)
    for place in range(len(steps)):
        t = steps[place]
        if t > 0:
            log_filtered_at(log_emission, predicted, t - 1, log_filtered)
        log_moves_at(log_transition, t, normalise, moves)
        for state in range(n_states):
            log_arrivals(log_filtered if t > 0 else before, moves, state, arrivals)
            for h in range(n_regimes):
                i, j = predecessor(state, h, n_regimes, n_states)
                origins[place, i, j] = exp_nonpositive(arrivals[h])


@subroutine(reorder=True)
def _mean_rate(regimes: Size, transition: np.ndarray, v_moves: np.ndarray, i: int, t: int) -> float:
    """Return the rate of what normalising takes from the logits of leaving state i."""
    mean = 0.0
    for j in range(len(regimes)):
        mean += weight_at(transition, i, j, t) * weight_at(v_moves, i, j, t)
    return mean


@kernel(reorder=True, allocates=False)
def _push(
    regimes: Size,
    histories: Size,
    transition: np.ndarray,
    predicted: np.ndarray,
    filtered: np.ndarray,
    places: np.ndarray,
    origins: np.ndarray,
    normalise: bool,
    v_emission: np.ndarray,
    v_moves: np.ndarray,
    v_initial: np.ndarray,
    v_filtered: np.ndarray,
    v_terms: np.ndarray,
) -> None:
    """Fill ``v_terms``, and ``v_filtered`` (n, S, 1 + T) after its first column."""
    n_regimes = len(regimes)
    n_states = n_regimes * len(histories)
    current, ahead = stack_memory(n_states), stack_memory(n_states)
    for n in range(len(v_terms)):
        v_own, v_term = v_moves[n], 0.0
        for i in range(n_states):
            current[i] = v_filtered[n, i, 0]
        for t in range(len(places)):
            # ``current`` still holds the last term's rate, so that no step waits for that sum.
            place = places[t]
            excess, v_term = v_term if place >= 0 else 0.0, 0.0
            for i in range(n_states):
                ahead[i] = v_initial[n, -1 - place, i] if place < 0 else 0.0
            for i in range(n_states if place >= 0 else 0):
                onward = successor(i, n_regimes, n_states)
                mean = _mean_rate(regimes, transition, v_own, i, t) if normalise else 0.0
                for j in range(n_regimes):
                    if place:
                        weight = origins[place - 1, i, j]
                    else:
                        weight = filtered[i, t - 1] * weight_at(transition, i, j, t)
                    ahead[onward + j] += weight * (current[i] + (weight_at(v_own, i, j, t) - mean))
            for i in range(n_states):
                inverse = 1.0 if place else 1.0 / predicted[i, t]
                current[i] = ahead[i] * inverse + (v_emission[n, i, t] - excess)
                v_term += filtered[i, t] * current[i]
            v_terms[n, t] = v_term
            for i in range(n_states):
                v_filtered[n, i, t + 1] = current[i] - v_term


@kernel(reorder=True, allocates=False)
def _pull(
    regimes: Size,
    histories: Size,
    transition: np.ndarray,
    predicted: np.ndarray,
    filtered: np.ndarray,
    places: np.ndarray,
    origins: np.ndarray,
    normalise: bool,
    d_emission: np.ndarray,
    v_moves: np.ndarray,
    v_filtered: np.ndarray,
    v_terms: np.ndarray,
    carry: np.ndarray,
    h_emission: np.ndarray,
    h_transition: np.ndarray,
) -> None:
    """Turn ``v_emission`` into ``h_emission``, and add to ``h_transition``.

    ``carry`` (n, S) is the part of a step's ``h_emission`` that is owed to the steps after it.
    """
    n_regimes = len(regimes)
    n_states = n_regimes * len(histories)
    later, reach, ratio = stack_memory(n_states), stack_memory(n_states), stack_memory(n_states)
    flows = stack_memory(n_regimes)
    for n in range(len(v_terms)):
        v_own, h_own = v_moves[n], h_transition[n]
        for i in range(n_states):
            later[i] = carry[n, i]
        for t in range(len(places) - 1, -1, -1):
            place = places[t]
            for i in range(n_states):
                smoothed, inverse = d_emission[i, t], 1.0 if place else 1.0 / predicted[i, t]
                reach[i] = inverse * (later[i] + smoothed * (h_emission[n, i, t] - v_terms[n, t]))
                h_emission[n, i, t] = later[i] + smoothed * v_filtered[n, i, t + 1]
                ratio[i], later[i] = inverse * smoothed, 0.0
            for i in range(n_states if place >= 0 else 0):
                onward, v_source = successor(i, n_regimes, n_states), v_filtered[n, i, t]
                mean = _mean_rate(regimes, transition, v_own, i, t) if normalise else 0.0
                owed = outflow = 0.0
                for j in range(n_regimes):
                    if place:
                        weight = origins[place - 1, i, j]
                    else:
                        weight = filtered[i, t - 1] * weight_at(transition, i, j, t)
                    flow = weight * ratio[onward + j]
                    change = weight * reach[onward + j] + flow * (weight_at(v_own, i, j, t) - mean)
                    flows[j] = change + flow * v_source
                    owed, outflow = owed + change, outflow + flow
                later[i] = owed
                for j in range(n_regimes):
                    h_outflow = owed + outflow * (v_source + weight_at(v_own, i, j, t) - mean)
                    flow = flows[j] - normalise * weight_at(transition, i, j, t) * h_outflow
                    if transition.ndim == 2:
                        h_own[i, j] += flow
                    else:
                        h_own[i, j, t] = flow
        for i in range(n_states):
            carry[n, i] = later[i]


class Tangents:
    """Differentiates a forward pass, from its arguments and working, and the reverse pass too."""

    def __init__(
        self,
        log_emission: np.ndarray,
        log_transition: np.ndarray,
        starts: np.ndarray,
        normalise: bool,
        before: np.ndarray,
        transition: np.ndarray,
        predicted: np.ndarray,
        filtered: np.ndarray,
    ) -> None:
        (n_states, n_regimes), n_steps = transition.shape[:2], predicted.shape[1]
        # A step's place is 0 if it was scaled. It counts up those in logs, and down the starts.
        places = (predicted[0] <= 0).astype(np.int64)
        places[starts] = np.arange(-1, -1 - len(starts), -1)
        (steps,) = (places > 0).nonzero()
        origins = np.empty((len(steps), n_states, n_regimes))
        if len(steps):
            places[steps] = np.arange(1, 1 + len(steps))
            _log_origins(log_emission, log_transition, normalise, before, predicted, steps, origins)
        sizes = n_regimes, n_states // n_regimes
        tokens = map(np.empty if n_steps < _SHORTEST_UNROLLED else size_token, sizes)
        self._tape = *tokens, transition, predicted, filtered, places, origins, normalise
        self._starts, self._normalise = starts, normalise
        self._initial = np.exp(predicted[:, starts].T)

    def push(
        self,
        v_emission: np.ndarray,
        v_transition: np.ndarray,
        v_initial: np.ndarray,
        v_before: np.ndarray | float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray, Callable]:
        """Return ``v_terms``, the next block's ``v_before``, and the reverse pass as a function.

        That takes ``d_emission``, and ``carry`` (n, S) to link blocks as ``backward`` does. It
        returns the three inputs' products, and uses up ``v_emission``.
        """
        count, n_states, n_steps = v_emission.shape
        if self._normalise:
            v_initial = v_initial - (self._initial * v_initial).sum(2, keepdims=True)
        v_emission, v_moves, v_initial = map(
            np.ascontiguousarray, (v_emission, v_transition, v_initial)
        )
        v_filtered, v_terms = np.empty((count, n_states, 1 + n_steps)), np.empty((count, n_steps))
        v_filtered[:, :, 0] = v_before
        _push(*self._tape, v_emission, v_moves, v_initial, v_filtered, v_terms)

        def pull(d_emission: np.ndarray, carry: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
            h_emission, h_transition = v_emission, np.zeros(v_moves.shape)
            _pull(
                *self._tape, d_emission, v_moves, v_filtered, v_terms,
                np.zeros((count, n_states)) if carry is None else carry, h_emission, h_transition,
            )  # fmt: skip
            h_initial = h_emission[:, :, self._starts].mT
            if self._normalise:
                d_first_terms = d_emission[:, self._starts].sum(axis=0)[:, None]
                h_initial -= d_first_terms * self._initial * v_initial
            return h_emission, h_transition, h_initial

        return v_terms, v_filtered[:, :, -1], pull
