"""Ops that call the model's own compiled pieces, which leaves PyTensor little to compile."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify
from pytensor.tensor import TensorVariable

from pymc_nhms.model.effects import Effects
from pymc_nhms.model.generate import Generator
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.problem import Problem


class Callback(Op):
    """An Op of one problem, on the coefficients of ``effects.layout``."""

    def __init__(self, problem: Problem, effects: Effects) -> None:
        self.problem = effects.conditional_problem(problem)
        self.source = effects.source


@numba_funcify.register(Callback)
def _in_object_mode(op: Callback, node: Apply, **_: Any) -> Callable:
    # Object mode is meant here, so PyTensor's warning that it is slow does not apply.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node)


class Loglik(Callback):
    """From coefficients to the log-likelihood and its gradient, as a fit computes them."""

    def __init__(self, problem: Problem, effects: Effects) -> None:
        super().__init__(problem, effects)
        # Each has buffers of its own, so there come to be as many as there are threads.
        self._idle: list[Likelihood] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}

    def make_node(self, coefs: TensorVariable) -> Apply:
        return Apply(self, [coefs], [pt.dscalar(), coefs.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [(), shapes[0]]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        return [cotangents[0] * outputs[1]]

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list]) -> None:
        try:
            likelihood = self._idle.pop()
        except IndexError:
            likelihood = Likelihood(self.problem)
        with np.errstate(all="ignore"):
            outputs[0][0] = np.array(likelihood.value(inputs[0][self.source]))
            outputs[1][0] = np.bincount(self.source, likelihood.gradient(), len(inputs[0]))
        self._idle.append(likelihood)


class Simulate(Callback):
    """From a seed and coefficients to responses (T, responses), drawn recursively.

    A path that overflows, as one drawn from a prior can, is NaN throughout.
    """

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the responses."""
        return len(self.problem.steps), len(self.problem.spec.needs.responses)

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
