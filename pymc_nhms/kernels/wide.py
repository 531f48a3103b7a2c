"""One step of a chain with many regimes and constant transitions, as a vector times a matrix.

Up to 50 regimes it takes under half the time of BLAS. At 100, BLAS is a little faster.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from pymc_nhms.kernels.compiler import LARGEST_UNROLLED, kernel, stack_memory, subroutine

_LANES = 32


@intrinsic
def _add_multiple(typing_context: Any, totals: Any, factor: Any, row: Any) -> Any:
    """Add ``factor * row[:_LANES]`` to the floats that ``totals`` points to."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, index = ir.VectorType(ir.DoubleType(), _LANES), ir.IntType(32)
        data = context.make_array(row)(context, builder, arguments[2]).data
        target, source = (builder.bitcast(p, lanes.as_pointer()) for p in (arguments[0], data))
        first = builder.insert_element(lanes(None), arguments[1], index(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(index, _LANES)(None))
        products = builder.fmul(factors, builder.load(source, align=8), flags=["contract"])
        sums = builder.fadd(builder.load(target, align=8), products, flags=["contract"])
        builder.store(sums, target, align=8)

    return numba.void(totals, numba.float64, row), generate


@kernel
def widened(transition: np.ndarray, transpose: bool) -> np.ndarray:
    """Return the matrix for :func:`multiply`, or one without rows if the chain is not wide."""
    size = len(transition)
    if transition.ndim > 2 or size != transition.shape[1] or size <= LARGEST_UNROLLED:
        return np.empty((0, 0))
    width = -(-size // _LANES) * _LANES
    memory = np.zeros(size * width + 8)
    # Rows start on cache lines, so that no load straddles two.
    skipped = -np.int64(memory.ctypes.data) // 8 % 8
    matrix = memory[skipped : skipped + size * width].reshape(size, width)
    for i in range(size):
        for j in range(size):
            matrix[i, j] = transition[j, i] if transpose else transition[i, j]
    return matrix


@subroutine
def multiply(vector: Any, matrix: np.ndarray, result: Any) -> None:
    """Write ``vector @ matrix`` to ``result``. Both are pointers."""
    size, totals = len(matrix), stack_memory(_LANES)
    for first in range(0, size, _LANES):
        for j in range(_LANES):
            totals[j] = 0.0
        for i in range(size):
            _add_multiple(totals, vector[i], matrix[i][first:])
        for j in range(min(_LANES, size - first)):
            result[first + j] = totals[j]
