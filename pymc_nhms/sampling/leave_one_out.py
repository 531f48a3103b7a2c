"""Exact leave-one-out terms of a chain whose weights do not read the responses.

Dividing a step's density out of its smoothed law would fail where that law has underflowed, as it
does for regimes far apart. So the evidence of the later steps is summed anew, in logs.
"""

import math

import numba
import numpy as np

from pymc_nhms.kernels.chain import Chain


def left_out_terms(chain: Chain) -> np.ndarray:
    """Return log p(step | all other steps) (T,)."""
    logits = np.atleast_3d(chain.log_transition)
    moves = np.exp(logits - logits.max(axis=1, keepdims=True))
    is_start = np.zeros(chain.log_emission.shape[1], bool)
    is_start[chain.starts] = True
    moves /= moves.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        joint = np.log(chain.predicted()) + _later(chain.log_emission, moves, is_start)
    return _log_sum(joint + chain.log_emission) - _log_sum(joint)


def _log_sum(logs: np.ndarray) -> np.ndarray:
    # SciPy's logsumexp costs several times as much on a short series.
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).sum(axis=0))


@numba.njit(cache=True, error_model="numpy")
def _later(emission: np.ndarray, moves: np.ndarray, is_start: np.ndarray) -> np.ndarray:
    """Return the log density (S, T) of a chain's later steps, given each state."""
    (states, steps), regimes = emission.shape, moves.shape[1]
    later = np.zeros((states, steps))
    for t in range(steps - 1, 0, -1):
        if is_start[t]:
            continue
        column = min(t, moves.shape[2] - 1)
        for i in range(states):
            first, top, total = i * regimes % states, -math.inf, 0.0
            for j in range(regimes):
                if moves[i, j, column] > 0:
                    top = max(top, emission[first + j, t] + later[first + j, t])
            for j in range(regimes):
                if moves[i, j, column] > 0 and top > -math.inf:
                    onward = emission[first + j, t] + later[first + j, t]
                    total += moves[i, j, column] * math.exp(onward - top)
            later[i, t - 1] = top + math.log(total) if total > 0 else -math.inf
    return later
