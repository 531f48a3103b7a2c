"""The long run of a chain whose transition matrices repeat. Constant ones are a cycle of one.

``matrices`` are log probabilities (..., phases, histories, K), and phase t drives the move into t.
"""

import numpy as np

from pymc_nhms.chain.state_space import StateSpace
from pymc_nhms.kernels.first_state import STATIONARY, start_laws


def _log_stationary(matrices: np.ndarray) -> np.ndarray:
    """Return the log stationary laws (..., histories) of log matrices (..., histories, K)."""
    logits = np.ascontiguousarray(matrices.reshape(-1, *matrices.shape[-2:]).transpose(1, 2, 0))
    count = logits.shape[2]
    laws = np.empty((count, len(logits)))
    start_laws(logits, np.arange(count), np.full(count, STATIONARY), laws, laws)
    return laws.reshape(matrices.shape[:-1])


def log_flows(matrices: np.ndarray) -> np.ndarray:
    """Return the log probability of each history and move, under the periodically stationary law.

    The result has the shape of ``matrices``.
    """
    *batch, phases, histories, regimes = matrices.shape
    if phases == 1:
        return _log_stationary(matrices)[..., None] + matrices
    steps = np.zeros((phases, *batch, histories, histories))
    moves = np.moveaxis(np.exp(matrices), -3, 0)
    steps[..., np.arange(histories)[:, None], StateSpace(regimes, histories).successors] = moves
    for phase in range(1, phases):
        steps[phase] = steps[phase - 1] @ steps[phase]
    # A whole lap leaves the law at its end unchanged.
    after = (np.exp(_log_stationary(np.log(steps[-1])))[..., None, :] @ steps)[..., 0, :]
    return np.log(np.moveaxis(np.roll(after, 1, axis=0), 0, -2))[..., None] + matrices


def log_shares(matrices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each regime's log share (draws, values, K) of the phases with ``weights``.

    ``matrices`` is (draws, 1 or values, phases, histories, K), and ``weights`` (values, phases).
    """
    return _log_total(np.logaddexp.reduce(log_flows(matrices), axis=-2), weights)


def log_stays(matrices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the log of the expected steps after the first, of the stays that begin on the phases.

    The shapes are those of :func:`log_shares`.
    """
    histories, regimes = matrices.shape[-2:]
    space = StateSpace(regimes, histories)
    further = _log_further_steps(matrices)[..., space.successors]
    entries = np.where(space.regime[:, None] == np.arange(regimes), -np.inf, log_flows(matrices))
    begun = _log_total(np.logaddexp.reduce(entries, axis=-2), weights)
    stays = _log_total(np.logaddexp.reduce(entries + further, axis=-2), weights) - begun
    # The long run never enters a regime that is absorbing or transient, so all entries count alike.
    anyhow = _log_total(np.logaddexp.reduce(further, axis=-2), weights)
    anyhow -= np.log(histories * weights.sum(axis=1, keepdims=True))
    return np.where(np.isneginf(begun), anyhow, stays)


def _log_further_steps(matrices: np.ndarray) -> np.ndarray:
    """Return the log of the steps (..., phases, histories) that a stay is expected to go on for."""
    phases, histories, regimes = matrices.shape[-3:]
    space = StateSpace(regimes, histories)
    is_stay = space.regime[:, None] == np.arange(regimes)
    onward = space.successors[is_stay]
    # From the odds of staying, which keep their precision where its probability is near 1.
    leaving = np.logaddexp.reduce(np.where(is_stay, -np.inf, matrices), axis=-1)
    staying = -np.logaddexp(0, leaving - matrices[..., is_stay])
    # Once a stay fills the history, each lap repeats the one before: a geometric series.
    settled, depth = np.arange(histories), 0
    while (onward[settled] != settled).any():
        settled, depth = onward[settled], depth + 1
    lasting = staying[..., settled].cumsum(axis=-2)
    steps = np.logaddexp.reduce(lasting, axis=-2) - np.log(-np.expm1(lasting[..., -1, :]))
    further = np.empty(staying.shape)
    for phase in reversed(range(-depth, phases)):
        further[..., phase % phases, :] = steps
        steps = staying[..., phase % phases, :] + np.logaddexp(0, steps[..., onward])
    return further


def _log_total(logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Add up (draws, 1 or values, phases, K) over the phases, with weights (values, phases)."""
    top = logs.max(axis=2, keepdims=True)
    scaled = np.where(np.isfinite(top), np.exp(logs - top), 1.0)
    totals = weights @ scaled[:, 0] if logs.shape[1] == 1 else (weights[:, None] @ scaled)[:, :, 0]
    return np.log(totals) + top[:, :, 0]
