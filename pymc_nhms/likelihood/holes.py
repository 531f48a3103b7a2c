"""The moves across long holes, whose steps a table counts in ``skipped`` and has no rows for."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable
from pytensor.tensor.special import log_softmax

from pymc_nhms.kernels.powers import raise_moves, raise_moves_pullback
from pymc_nhms.likelihood.stage import Stage
from pymc_nhms.specification.problem import Problem

# Stands for the log of zero in a graph, where -inf would make the gradient NaN.
_NEVER = -1e200


def across(logits: np.ndarray, skipped: np.ndarray) -> np.ndarray:
    """Return the logits (K, K, steps) of getting to each step, after ``skipped`` unseen ones.

    ``logits`` are those of one move: (K, K, steps), or (K, K, 1) if constant.
    """
    result, places = np.empty((*logits.shape[:2], len(skipped))), np.flatnonzero(skipped)
    result[...] = logits
    result[:, :, places] = raise_moves(result.take(places, axis=2), skipped[places] + 1)
    return result


class _AcrossHoles:
    """A transition's stage, whose value is taken :func:`across` the holes."""

    def __init__(self, stage: Stage, skipped: np.ndarray) -> None:
        self._stage, self._skipped, self._places = stage, skipped, np.flatnonzero(skipped)

    def value(self) -> np.ndarray:
        logits = self._stage.value()
        self._once, self._is_constant = (
            logits.take(self._places, 2, mode="clip"),
            logits.shape[2] == 1,
        )
        return across(logits, self._skipped)

    def pull(self, cotangent: np.ndarray) -> None:
        moves, at_holes = self._skipped[self._places] + 1, cotangent.take(self._places, axis=2)
        cotangent[:, :, self._places] = raise_moves_pullback(self._once, moves, at_holes)
        self._stage.pull(cotangent.sum(axis=2, keepdims=True) if self._is_constant else cotangent)


def across_holes(stage: Stage, problem: Problem, steps: slice | np.ndarray) -> Stage | _AcrossHoles:
    """Return the stage of the transitions on ``steps``. With long holes, it has logits for each."""
    return stage if problem.skipped is None else _AcrossHoles(stage, problem.skipped[steps])


def across_graph(logits: TensorVariable, skipped: np.ndarray) -> TensorVariable:
    """Return :func:`across` as a graph."""
    logits = pt.broadcast_to(logits, (logits.shape[0], logits.shape[1], len(skipped)))
    places = np.flatnonzero(skipped)
    once, moves = log_softmax(pt.maximum(logits[:, :, places], _NEVER), axis=1), skipped[places] + 1
    bits = moves >> np.arange(int(moves.max()).bit_length())[::-1, None] & 1

    def double(bit: TensorVariable, power: TensorVariable, once: TensorVariable) -> TensorVariable:
        power = _product(power, power)
        return pt.where(bit, _product(power, once), power)

    none = pt.where(pt.eye(once.shape[0])[:, :, None], 0.0, pt.full_like(once, _NEVER))
    powers = pytensor.scan(double, pt.as_tensor(bits), none, once, return_updates=False)
    return logits[:, :, places].set(powers[-1])


def _product(left: TensorVariable, right: TensorVariable) -> TensorVariable:
    ways = left[:, :, None] + right[None]
    top = disconnected_grad(ways.max(axis=1))
    return log_softmax(top + pt.log(pt.exp(ways - top[:, None]).sum(axis=1)), axis=1)
