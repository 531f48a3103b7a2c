"""The matrix exponentials of ``kernels/exponential.py``."""

from collections.abc import Callable

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nhms.kernels.exponential import exponentials, exponentials_pullback
from pymc_nhms.ops.kernel_op import KernelOp, own


class _OfRates(KernelOp):
    __props__ = ()

    def make_node(self, rates: TensorVariable, *others: TensorVariable) -> Apply:
        if any(x.dtype != "float64" or x.ndim != 3 for x in (rates, *others)):
            raise ValueError("rates must be (K, K, T), in double precision")
        return Apply(self, [rates, *others], [rates.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:1]


class Exponentials(_OfRates):
    """From rates (K, K, T), each times its step's length, to the transition matrices."""

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        return [ExponentialsPullback()(inputs[0], cotangents[0])]

    def function(self) -> Callable:
        def run(rates: np.ndarray) -> np.ndarray:
            if rates.shape[0] != rates.shape[1]:
                raise ValueError("a matrix of rates must be square")
            matrices = np.empty(rates.shape)
            exponentials(own(rates), matrices)
            return matrices

        return run


class ExponentialsPullback(_OfRates):
    """From the rates and the matrices' cotangent to that of the rates."""

    def function(self) -> Callable:
        def run(rates: np.ndarray, d_matrices: np.ndarray) -> np.ndarray:
            if rates.shape[0] != rates.shape[1] or d_matrices.shape != rates.shape:
                raise ValueError("a matrix of rates must be square, as its cotangent")
            d_rates = np.empty(rates.shape)
            exponentials_pullback(own(rates), own(d_matrices), d_rates)
            return d_rates

        return run
