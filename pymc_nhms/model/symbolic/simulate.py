"""The simulator of ``generate.py`` as an Op, for PyMC's predictive draws."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_funcify, numba_njit
from pytensor.tensor import TensorVariable

from pymc_nhms.model.effects import Effects
from pymc_nhms.model.generate import Generator
from pymc_nhms.model.problem import Problem


class Simulate(Op):
    """From a seed and the coefficients of ``effects.layout`` to responses (T, responses).

    A path that overflows, as one drawn from a prior can, is NaN throughout.
    """

    def __init__(self, problem: Problem, effects: Effects) -> None:
        self.problem, self.effects = effects.conditional_problem(problem), effects
        self.shape = len(problem.steps), len(problem.spec.needs.responses)

    def make_node(self, seed: TensorVariable, coefs: TensorVariable) -> Apply:
        return Apply(self, [seed, coefs], [pt.tensor(dtype="float64", shape=self.shape)])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [self.shape]

    def draw(self, seed: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        """Return one path."""
        coefs, rng = self.effects.conditional_coefs(coefs[None]), np.random.default_rng(int(seed))
        generator = Generator(self.problem, coefs, 1, rng)
        try:
            responses = generator.run().responses
        except ValueError:
            return np.full(self.shape, np.nan)
        return np.column_stack([responses[n][0] for n in self.problem.spec.needs.responses]) * 1.0

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list]) -> None:
        outputs[0][0] = self.draw(*inputs)


@numba_funcify.register(Simulate)
def _numba_simulate(op: Simulate, **_: Any) -> Callable:
    # The simulator has compiled loops of its own, so calling back into Python costs nothing.
    def draw(seed: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        return op.draw(seed, coefs)

    @numba_njit
    def simulate(seed: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        with numba.objmode(path="float64[:, ::1]"):
            path = draw(seed, coefs)
        return path  # noqa: RET504 (Numba needs the name)

    return simulate
