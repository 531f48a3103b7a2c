"""Ops whose one function serves both the Numba backend and ``perform``."""

from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pymc_nhms.kernels.compiler import SOURCE_KEY
from pymc_nhms.ops.linking import BARE

# PyTensor's cache key ignores the code, so the version has to follow it.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
CACHE_VERSION = SOURCE_KEY + int(sha256(_SOURCES).hexdigest()[:12], 16)


def own(array: np.ndarray) -> np.ndarray:
    """Return ``array`` in C order, copied only if it has another."""
    return np.ascontiguousarray(array)


@numba.extending.overload(own, strict=False, jit_options=BARE)
def _own(array: Any) -> Callable:
    # Numba would compile the copy for every type of array, also for those that never need it.
    return (lambda array: array) if array.layout == "C" else own


class KernelOp(Op):
    """Subclasses give ``function``: plain Python that calls kernels, and that Numba can compile."""

    def function(self) -> Callable:
        """Return the function from input arrays to the output array, or a tuple of several."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list]) -> None:
        results = _function_of(self)(*inputs)
        for storage, result in zip(outputs, results if outputs[1:] else [results], strict=True):
            storage[0] = result


@cache
def _function_of(op: KernelOp) -> Callable:
    return op.function()


@register_funcify_default_op_cache_key(KernelOp)
def _numba_function(op: KernelOp, **_: Any) -> tuple[Callable, int]:
    return numba_njit(op.function()), CACHE_VERSION


class SecondOrderOp(Op):
    """The pullback of a pullback. Subclasses give ``products``, which Numba calls in Python.

    Samplers never need it, so it saves compile time rather than the interpreter's microseconds.
    """

    def products(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the outputs, from arrays that kernels can take."""
        raise NotImplementedError

    def run(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Call :meth:`products` on any arrays, and return arrays in C order."""
        arrays = (np.require(x, requirements=["C_CONTIGUOUS", "WRITEABLE"]) for x in inputs)
        return tuple(map(own, self.products(*arrays)))

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list]) -> None:
        for storage, result in zip(outputs, self.run(inputs), strict=True):
            storage[0] = result


@register_funcify_default_op_cache_key(SecondOrderOp)
def _object_mode(op: SecondOrderOp, node: Apply, **_: Any) -> tuple[Callable, int]:
    types = numba.types.Tuple([numba.types.Array(numba.float64, x.ndim, "C") for x in node.outputs])

    def run(inputs: tuple) -> tuple:
        return op.run(inputs)

    def call_python(*inputs: np.ndarray) -> tuple:
        with numba.objmode(results=types):
            results = run(inputs)
        return results  # noqa: RET504  (Numba takes no return within the block)

    return numba_njit(call_python), CACHE_VERSION


def or_zeros(cotangents: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """Return the ``cotangents``, with zeros for the ``outputs`` that nothing uses."""
    return [
        output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
        for cotangent, output in zip(cotangents, outputs, strict=True)
    ]


def one_direction(rates: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Return ``rates`` with an axis of directions, and without the NaN that a log of 0 gives."""
    if rates.shape != log_weights.shape:
        raise ValueError("a cotangent must have the shape of its gradient")
    return np.where(log_weights == -np.inf, 0.0, rates)[None]
