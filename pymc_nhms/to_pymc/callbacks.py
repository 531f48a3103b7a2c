"""Ops that call the model's own compiled pieces, which leaves PyTensor little to compile."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import get_numba_type, numba_funcify, numba_njit
from pytensor.tensor import TensorVariable

from pymc_nhms.simulation import Generator
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.random_effects import Effects


class Callback(Op):
    """An Op that always runs its ``perform``."""


_live: WeakValueDictionary[int, Callback] = WeakValueDictionary()


def _perform(key: int, count: int, inputs: tuple) -> tuple:
    outputs: list[list] = [[None] for _ in range(count)]
    _live[key].perform(None, inputs, outputs)
    return tuple(output[0] for output in outputs)


@numba_funcify.register(Callback)
def _in_object_mode(op: Callback, node: Apply, **_: Any) -> Callable:
    """Do as PyTensor's fallback does, without its warning, and without pickling the Op's data."""
    key, count = id(op), len(node.outputs)
    _live[key] = op
    types = numba.types.Tuple([get_numba_type(output.type) for output in node.outputs])

    @numba_njit
    def call(*inputs: np.ndarray) -> Any:
        with numba.objmode(results=types):
            results = _perform(key, count, inputs)
        return results  # noqa: RET504 (Numba takes no return within objmode)

    return call if count > 1 else numba_njit(lambda *inputs: call(*inputs)[0])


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
        # With the length in the type, pm.observe would refuse another before we could say why.
        return Apply(self, [seed, coefs], [pt.tensor(dtype="float64", shape=(None, self.shape[1]))])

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
