"""Calling a compiled kernel from a PyTensor graph by name.

Numba copies a callee's code into its caller and optimises it again, at each of the several levels
in which PyTensor wraps an Op. For our kernels that would be most of a model's compile time.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, overload

VECTOR, MATRIX, INTEGERS = np.empty(0), np.empty((0, 0)), np.empty(0, np.int64)
#: For functions that Python never calls, whose wrappers would take longer to compile than they.
BARE = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def linked(kernel: Any, *examples: Any) -> Callable:
    """Return a jitable stand-in for ``kernel``, for arguments of the types of ``examples``."""
    types = tuple(map(numba.typeof, examples))
    kernel.compile(types)
    compiled = kernel.overloads[types]
    # The same in every process, so that callers can be cached on disk.
    symbol = f"nhms_{kernel.__qualname__}_{sha256(str(types).encode()).hexdigest()[:12]}"
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    llvmlite.binding.add_symbol(symbol, address)
    result_type = compiled.signature.return_type

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention, values = context.call_conv, cgutils.unpack_tuple(builder, arguments[0])
        function_type = convention.get_function_type(result_type, types)
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        status, result = convention.call_function(builder, function, result_type, types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    @intrinsic
    def call(typing_context: Any, arguments: Any) -> Any:
        is_match = tuple(map(_writable, arguments)) == types
        return (result_type(arguments), generate) if is_match else None

    def stand_in(*arguments: Any) -> Any:
        return kernel(*arguments)

    @overload(stand_in, strict=False, jit_options=BARE)
    def _(*arguments: Any) -> Callable:
        return lambda *arguments: call(arguments)

    return stand_in


def _writable(kind: Any) -> Any:
    # Constants are read-only arrays, which have the same layout. Kernels leave inputs alone.
    return (
        kind.copy(readonly=False)
        if isinstance(kind, numba.types.Array)
        else numba.types.unliteral(kind)
    )
