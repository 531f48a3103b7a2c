"""An independent reference: sums over every path of states, in log space."""

import itertools

import numpy as np
from scipy.special import logsumexp


def path_weights(log_emission, log_transition, log_initial):
    """Return all paths of one sequence (paths, T) and their log weights after each step.

    Time is last: (S, T), (S, K) or (S, K, T), and (S,).
    """
    states, steps = log_emission.shape
    regimes = log_transition.shape[1]
    moves = np.broadcast_to(log_transition.reshape(states, regimes, -1), (states, regimes, steps))
    choices = np.array(list(itertools.product(range(states), *[range(regimes)] * (steps - 1))))
    paths, increments = choices.copy(), np.empty(choices.shape)
    increments[:, 0] = log_initial[paths[:, 0]]
    for t in range(1, steps):
        paths[:, t] = (paths[:, t - 1] * regimes + choices[:, t]) % states
        increments[:, t] = moves[paths[:, t - 1], choices[:, t], t]
    return paths, np.cumsum(increments + log_emission[paths, np.arange(steps)], axis=1)


def loglik(log_emission, log_transition, log_initial):
    return logsumexp(path_weights(log_emission, log_transition, log_initial)[1][:, -1])


def posterior(log_emission, log_transition, log_initial):
    """Return the smoothed probabilities of states (S, T) and of moves (S, K, T)."""
    states, steps = log_emission.shape
    regimes = log_transition.shape[1]
    paths, weights = path_weights(log_emission, log_transition, log_initial)
    chance = np.exp(weights[:, -1] - logsumexp(weights[:, -1]))
    smoothed, pairs = np.zeros((states, steps)), np.zeros((states, regimes, steps))
    for t in range(steps):
        np.add.at(smoothed[:, t], paths[:, t], chance)
        if t:
            np.add.at(pairs[:, :, t], (paths[:, t - 1], paths[:, t] % regimes), chance)
    return smoothed, pairs


def hessian_product(log_emission, log_transition, log_initial, v_emission, v_transition, v_initial):
    """Return the log-likelihood's rate of change along the ``v``, and its gradient's.

    These are the covariances of a path's rate with its states (S, T) and its moves (S, K, T).
    """
    (states, steps), regimes = log_emission.shape, log_transition.shape[1]
    paths, weights = path_weights(log_emission, log_transition, log_initial)
    rates = path_weights(v_emission, v_transition, v_initial)[1][:, -1]
    chance = np.exp(weights[:, -1] - logsumexp(weights[:, -1]))
    excess = chance * (rates - chance @ rates)
    by_state, by_move = np.zeros((states, steps)), np.zeros((states, regimes, steps))
    for t in range(steps):
        np.add.at(by_state[:, t], paths[:, t], excess)
        if t:
            np.add.at(by_move[:, :, t], (paths[:, t - 1], paths[:, t] % regimes), excess)
    return chance @ rates, by_state, by_move
