"""Ops that call the model's own compiled pieces, which leaves PyTensor little to compile."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify
from pytensor.tensor import TensorVariable

from pymc_nhms.model.effects import Effects
from pymc_nhms.model.generate import Generator
from pymc_nhms.model.problem import Problem


class Callback(Op):
    """An Op that always runs its ``perform``."""


_live: WeakValueDictionary[int, Callback] = WeakValueDictionary()


@dataclass(frozen=True)
class _Handle:
    """Stands for an Op inside Numba, which would otherwise pickle it, data and all."""

    key: int

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list]) -> None:
        _live[self.key].perform(node, inputs, outputs)


@numba_funcify.register(Callback)
def _in_object_mode(op: Callback, node: Apply, **_: Any) -> Callable:
    _live[id(op)] = op
    types_only = SimpleNamespace(outputs=[output.type() for output in node.outputs])
    # Object mode is meant here, so PyTensor's warning that it is slow does not apply.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(_Handle(id(op)), types_only)


class Differentiable(Callback):
    """From a vector to the value and the gradient that ``function`` returns for it."""

    def __init__(self, function: Callable[[np.ndarray], tuple[float, np.ndarray]]) -> None:
        self.function = function

    def make_node(self, vector: TensorVariable) -> Apply:
        return Apply(self, [vector], [pt.dscalar(), vector.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [(), shapes[0]]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        return [cotangents[0] * outputs[1]]

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list]) -> None:
        value, outputs[1][0] = self.function(np.array(inputs[0]))
        outputs[0][0] = np.array(value)


class Simulate(Callback):
    """From a seed and coefficients to responses (T, responses), drawn recursively.

    A path that overflows, as one drawn from a prior can, is NaN throughout.
    """

    def __init__(self, problem: Problem, effects: Effects) -> None:
        self.problem, self.source = effects.conditional_problem(problem), effects.source
        self.shape = len(problem.steps), len(problem.spec.needs.responses)

    def make_node(self, seed: TensorVariable, coefs: TensorVariable) -> Apply:
        return Apply(self, [seed, coefs], [pt.tensor(dtype="float64", shape=self.shape)])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [self.shape]

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list]) -> None:
        rng, names = np.random.default_rng(int(inputs[0])), self.problem.spec.needs.responses
        generator = Generator(self.problem, inputs[1][None, self.source], 1, rng)
        try:
            responses = generator.run().responses
        except ValueError:
            outputs[0][0] = np.full(self.shape, np.nan)
        else:
            outputs[0][0] = np.stack([responses[name][0] for name in names], axis=1, dtype=float)
