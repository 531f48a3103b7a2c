"""How kernels are compiled, cached and specialised."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from pymc_nhms.kernels.caches import tolerate_damage

tolerate_damage()

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
SOURCE_KEY = int(sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12], 16)

LARGEST_UNROLLED = 8

type Size = tuple[int, ...] | np.ndarray


def _compile(function: Callable, reorder: bool, **options: Any) -> Any:
    # Numba watches only the function's own file, and would miss a change in what it calls.
    function.__qualname__ = f"{function.__name__}_{SOURCE_KEY:x}"
    flags = {"contract", "reassoc"} if reorder else {"contract"}
    return numba.njit(
        function, cache=True, fastmath=flags, error_model="numpy", no_cfunc_wrapper=True, **options
    )


def kernel(
    function: Callable | None = None, *, reorder: bool = False, allocates: bool = True
) -> Any:
    """Compile an entry point, cached on disk under the source of all the kernels.

    ``reorder`` lets LLVM reorder sums, which it must to vectorise them. A kernel that ``allocates``
    nothing counts no references, and takes half as long to call.
    """
    if function is None:
        return partial(kernel, reorder=reorder, allocates=allocates)
    return _compile(function, reorder, nogil=True, _nrt=allocates)


def subroutine(function: Callable | None = None, *, reorder: bool = False) -> Any:
    """Compile a function that only kernels call.

    It counts no references, so it may neither allocate an array nor return one. Callers write
    constants as ``np.intp(0)``: for a bare ``0``, Numba would compile it a second time.
    """
    if function is None:
        return partial(subroutine, reorder=reorder)
    return _compile(function, reorder, no_cpython_wrapper=True, _nrt=False)


def size_token(size: int) -> Size:
    """Return something of length ``size``: a tuple, whose length Numba knows, when it is small.

    One kernel thus gives both unrolled code for few regimes and a general loop for many.
    """
    return (0,) * size if size <= LARGEST_UNROLLED else np.empty(size)


@intrinsic
def stack_memory(typing_context: Any, size: Any) -> Any:
    """Reserve ``size`` floats on the caller's stack, where LLVM can keep them in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.alloca(context.get_data_type(numba.float64), size=arguments[0])

    return numba.types.CPointer(numba.float64)(numba.intp), generate


@intrinsic
def reinterpret(typing_context: Any, value: Any) -> Any:
    """Read the bits of a float64 as an int64, or the reverse."""
    target = numba.int64 if value == numba.float64 else numba.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(value), generate
