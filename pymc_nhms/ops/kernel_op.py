"""An Op whose one Numba function serves both the Numba backend and ``perform``."""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
from pytensor.graph.basic import Apply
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
