"""The moves across long holes, whose steps a table counts in ``skipped`` and has no rows for."""

from collections.abc import Callable

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable
from pytensor.tensor.special import log_softmax

from pymc_nhms.kernels.complex_step import rates_of, stepped
from pymc_nhms.kernels.powers import raise_moves, raise_moves_pullback
from pymc_nhms.likelihood.stage import Directions, Stage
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
        self._moves = skipped[self._places] + 1

    def value(self) -> np.ndarray:
        logits = self._stage.value()
        self._once, self._is_constant = self._at_holes(logits), logits.shape[2] == 1
        return across(logits, self._skipped)

    def pull(self, cotangent: np.ndarray) -> None:
        self._d_powers = self._at_holes(cotangent)
        d_once = raise_moves_pullback(self._once, self._moves, self._d_powers)
        self._stage.pull(self._for_stage(cotangent, d_once))

    def push(self, along: Directions) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        v_logits, pull_stage = self._stage.push(along)
        once = stepped(self._once, self._at_holes(v_logits))
        v_value = np.empty((*v_logits.shape[:-1], len(self._skipped)))
        v_value[...] = v_logits
        v_value[..., self._places] = [rates_of(raise_moves(own, self._moves)) for own in once]

        def pull(h_value: np.ndarray) -> None:
            pairs = zip(once, stepped(self._d_powers, self._at_holes(h_value)), strict=True)
            d_once = np.array([raise_moves_pullback(own, self._moves, d) for own, d in pairs])
            pull_stage(self._for_stage(h_value, rates_of(d_once)))

        return v_value, pull

    def _at_holes(self, array: np.ndarray) -> np.ndarray:
        return array.take(self._places, -1, mode="clip")

    def _for_stage(self, cotangent: np.ndarray, at_holes: np.ndarray) -> np.ndarray:
        cotangent[..., self._places] = at_holes
        return cotangent.sum(axis=-1, keepdims=True) if self._is_constant else cotangent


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
