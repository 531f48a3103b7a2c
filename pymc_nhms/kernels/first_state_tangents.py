"""The derivatives of the first states' laws and of their gradient, along given directions.

This takes the steps of :mod:`pymc_nhms.kernels.first_state` in complex numbers, for all directions
at once. It is in NumPy because compiling those kernels again would add a fifth to a first fit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_nhms.kernels.complex_step import rates_of, stepped
from pymc_nhms.kernels.first_state import GIVEN, STATIONARY
from pymc_nhms.kernels.successors import successor

# Stands for a total of -inf, so that taking it from its parts leaves them -inf.
_LOWEST = np.finfo(float).min


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """Return the log of the total along the first axis."""
    if len(logs) == 1:
        return logs[0]
    top = logs.real.max(axis=0, initial=_LOWEST)
    return np.log(np.exp(logs - top).sum(axis=0)) + top


def _log_share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part - np.maximum(whole, _LOWEST)


def _normalised(logs: np.ndarray) -> tuple[np.ndarray, Callable]:
    """Return the log softmax along the first axis, and its pullback."""
    result = _log_share(logs, _log_sum(logs))
    return result, lambda d_result: d_result - d_result.sum(axis=0) * np.exp(result)


def _stationary(moves: np.ndarray) -> tuple[np.ndarray, Callable]:
    """Return the log stationary weights of ``moves`` (to, from, ...), and their pullback."""
    reduced, size = moves.copy(), len(moves)
    leaving, law = np.zeros((2, *moves.shape[1:]), complex)
    for n in range(size - 1, 0, -1):
        leaving[n] = _log_sum(reduced[:n, n])
        if n > 1:
            detours = _log_share(reduced[:n, n, None], leaving[n]) + reduced[n, :n]
            reduced[:n, :n] = _log_sum(np.stack([reduced[:n, :n], detours]))
    for n in range(1, size):
        is_closed = leaving[n].real == -np.inf
        law[n] = np.where(is_closed, 0.0, _log_sum(law[:n] + reduced[n, :n]) - leaving[n])
        np.copyto(law[:n], -np.inf, where=is_closed)

    @np.errstate(all="ignore")
    def pull(d_law: np.ndarray) -> np.ndarray:
        d_reduced = np.zeros(reduced.shape, complex)
        for n in range(size - 1, 0, -1):
            arrivals = _log_share(law[:n] + reduced[n, :n], law[n] + leaving[n])
            d_reduced[n, :n] = d_law[n] * np.exp(arrivals)
            d_law[:n] += d_reduced[n, :n]
        for n in range(1, size):
            exits, d_exits = _log_share(reduced[:n, n], leaving[n]), np.zeros_like(law[:n])
            if n > 1:
                shares = np.exp(_log_share(exits[:, None] + reduced[n, :n], reduced[:n, :n]))
                d_detours = d_reduced[:n, :n] * shares
                d_reduced[n, :n] += d_detours.sum(axis=0)
                d_exits = d_detours.sum(axis=1)
            d_reduced[:n, n] += d_exits - (d_exits.sum(axis=0) + d_law[n]) * np.exp(exits)
        return d_reduced * np.exp(_log_share(moves, reduced))

    return law, pull


@np.errstate(all="ignore")
def push_start_laws(
    logits: np.ndarray,
    rules: np.ndarray,
    given: np.ndarray,
    v_logits: np.ndarray,
    v_given: np.ndarray,
) -> tuple[np.ndarray, Callable]:
    """Return ``v_laws``, and a function from ``d_laws`` and ``h_laws`` to the inputs' products.

    ``logits`` is (S, K, 1), or (S, K, sequences) with each one's first step.
    """
    n_states, n_regimes, columns = logits.shape
    states, is_given = np.arange(n_states), (rules == GIVEN)[:, None]
    edges = successor(states, n_regimes, n_states) + np.arange(n_regimes)[:, None], states
    moves, pull_moves = _normalised(stepped(logits, v_logits).transpose(2, 1, 3, 0))
    # The law under each rule: from each state, and last the stationary one.
    table = np.full((n_states, n_states + 1, *moves.shape[2:]), -np.inf, complex)
    table[edges], pull_stationary = moves, None
    if STATIONARY in rules:
        table[:, STATIONARY], pull_stationary = _stationary(table[:, :-1])
    chosen: Any = slice(None), rules, np.arange(len(rules)) % columns
    laws, pull_laws = _normalised(np.where(is_given, stepped(given, v_given).T, table[chosen]))

    def pull(d_laws: np.ndarray, h_laws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        d_chosen, d_table = pull_laws(stepped(d_laws, h_laws).T), np.zeros(table.shape, complex)
        np.add.at(d_table, chosen, d_chosen * ~is_given)
        if pull_stationary is not None:
            d_table[:, :-1] += pull_stationary(d_table[:, STATIONARY])
        d_logits = pull_moves(d_table[edges]).transpose(3, 1, 0, 2)
        return rates_of(d_logits), rates_of(d_chosen * is_given).T

    return rates_of(laws).T, pull
