"""The linear recursion of ``kernels/recursion.py``, with derivatives of any order."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nhms.kernels.recursion import recur
from pymc_nhms.ops.kernel_op import KernelOp, own


class LinearRecursion(KernelOp):
    """From ``added`` and ``kept``, of one shape (..., T), to the totals that enter each step."""

    __props__ = ("backwards",)

    def __init__(self, backwards: bool = False) -> None:
        self.backwards = backwards

    def make_node(self, added: TensorVariable, kept: TensorVariable) -> Apply:
        return Apply(self, [added, kept], [added.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:1]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        d_added = LinearRecursion(not self.backwards)(cotangents[0], inputs[1])
        return [d_added, d_added * outputs[0]]

    def function(self) -> Callable:
        backwards = self.backwards

        def run(added: np.ndarray, kept: np.ndarray) -> np.ndarray:
            if added.shape != kept.shape:
                raise ValueError("a recursion's arrays must have one shape")
            totals, steps = np.empty(added.shape), added.shape[-1]
            recur(
                own(added).reshape(-1, steps), own(kept).reshape(-1, steps), np.bool_(backwards),
                totals.reshape(-1, steps),
            )  # fmt: skip
            return totals

        return run


def linear_recursion(added: TensorVariable, kept: TensorVariable) -> TensorVariable:
    """Return totals with ``totals[..., t + 1] = added[..., t] + kept[..., t] * totals[..., t]``."""
    if added.type.broadcastable != kept.type.broadcastable:
        added, kept = pt.broadcast_arrays(added, kept)
    return LinearRecursion()(added, kept)
