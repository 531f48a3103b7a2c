"""The law of each sequence's first state, and its gradient.

A sequence's rule is ``GIVEN`` (the softmax of its row of ``given``), ``STATIONARY`` (of the matrix
on its first step) or a state, from which that matrix takes one step.
"""

import math

import numpy as np

from pymc_nhms.kernels.compiler import kernel, subroutine
from pymc_nhms.kernels.logspace import log_moves_at, log_normalise
from pymc_nhms.kernels.stationary import log_stationary, log_stationary_pullback
from pymc_nhms.kernels.successors import successor

STATIONARY = -1
GIVEN = -2


@subroutine
def _repeats(logits: np.ndarray, rules: np.ndarray, sequence: int) -> bool:
    """Tell whether a sequence has the law of the one before, which spares a panel most work."""
    return logits.ndim == 2 and sequence > 0 and rules[sequence - 1] == rules[sequence] != GIVEN


@kernel
def start_laws(
    logits: np.ndarray, starts: np.ndarray, rules: np.ndarray, given: np.ndarray, laws: np.ndarray
) -> None:
    """Fill ``laws`` (n, S) with normalised log laws. ``logits`` is (S, K) or (S, K, T)."""
    n_states, n_regimes = logits.shape[:2]
    moves, reduced = np.empty((n_states, n_regimes)), np.empty((n_states, n_states))
    leaving = np.empty(n_states)
    for sequence in range(len(starts)):
        rule, law = rules[sequence], laws[sequence]
        if _repeats(logits, rules, sequence):
            for i in range(n_states):
                law[i] = laws[sequence - 1, i]
        elif rule == GIVEN:
            for i in range(n_states):
                law[i] = given[sequence, i]
            log_normalise(law)
        else:
            log_moves_at(logits, starts[sequence], np.bool_(True), moves)
            if rule == STATIONARY:
                log_stationary(moves, reduced, leaving, law)
            else:
                law.fill(-math.inf)
                for j in range(n_regimes):
                    law[successor(rule, n_regimes, n_states) + j] = moves[rule, j]


@kernel
def start_laws_pullback(
    logits: np.ndarray,
    starts: np.ndarray,
    rules: np.ndarray,
    laws: np.ndarray,
    d_laws: np.ndarray,
    d_logits: np.ndarray,
    d_given: np.ndarray,
) -> None:
    """Add to ``d_logits``, and fill ``d_given``, from the gradient ``d_laws`` of ``start_laws``."""
    n_states, n_regimes = logits.shape[:2]
    moves, d_moves = np.empty((n_states, n_regimes)), np.empty((n_states, n_regimes))
    reduced, d_reduced = np.empty((n_states, n_states)), np.empty((n_states, n_states))
    leaving, law, d_law = np.empty(n_states), np.empty(n_states), np.empty(n_states)
    d_law.fill(0.0)
    for sequence in range(len(starts)):
        rule, total = rules[sequence], 0.0
        for i in range(n_states):
            total += d_laws[sequence, i]
        for i in range(n_states):
            d_law[i] += d_laws[sequence, i] - total * math.exp(laws[sequence, i])
            d_given[sequence, i] = d_law[i] if rule == GIVEN else 0.0
        if sequence + 1 < len(starts) and _repeats(logits, rules, sequence + 1):
            continue
        if rule != GIVEN:
            log_moves_at(logits, starts[sequence], np.bool_(True), moves)
            if rule == STATIONARY:
                log_stationary(moves, reduced, leaving, law)
                log_stationary_pullback(moves, reduced, leaving, law, d_law, d_reduced, d_moves)
            else:
                d_moves.fill(0.0)
                for j in range(n_regimes):
                    d_moves[rule, j] = d_law[successor(rule, n_regimes, n_states) + j]
            for i in range(n_states):
                total = 0.0
                for j in range(n_regimes):
                    total += d_moves[i, j]
                for j in range(n_regimes):
                    d_logit = d_moves[i, j] - total * math.exp(moves[i, j])
                    if d_logits.ndim == 2:
                        d_logits[i, j] += d_logit
                    else:
                        d_logits[i, j, starts[sequence]] += d_logit
        d_law.fill(0.0)
