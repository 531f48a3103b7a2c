"""Running a graph as a list of NumPy calls, with a fifth of the overhead of PyTensor's own."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import FunctionGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.utils import import_func_from_string

from pymc_nhms.components.linear_terms import collect_terms
from pymc_nhms.distributions.graphs import INLINE

# PyTensor would loop over these in Python.
_ON_ARRAYS = {
    ps.Second: lambda shape, value: np.broadcast_arrays(shape, value)[1],
    ps.Softplus: partial(np.logaddexp, 0.0),
    ps.TriGamma: ps.tri_gamma.impl,
    ps.PolyGamma: ps.polygamma.impl,
}


def in_two_parts(
    first: Sequence[Variable], second: Sequence[Variable], outputs: Sequence[Variable]
) -> Callable[..., Callable[..., list]]:
    """Return ``f`` for ``f(*first)(*second)``, which does once all that needs only ``first``."""
    graph = FunctionGraph([*first, *second], collect_terms(outputs, second))
    INLINE.rewrite(graph)
    MergeOptimizer().rewrite(graph)
    first, second = graph.inputs[: len(first)], graph.inputs[len(first) :]
    late, used = set(second), list(graph.outputs)
    for node in graph.toposort():
        if late.intersection(node.inputs):
            late.update(node.outputs)
            used.extend(node.inputs)
    handed_on = list(dict.fromkeys(variable for variable in used if variable not in late))
    begin = _straight_line(first, handed_on)
    finish = _straight_line([*handed_on, *second], graph.outputs)
    return lambda *arrays: partial(finish, *begin(*arrays))


def _straight_line(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[..., list]:
    """Write and compile the Python source, which frees each array after its last use."""
    names = {variable: f"x{place}" for place, variable in enumerate(inputs)}
    lines, scope = [f"def run({', '.join(names.values())}):"], dict[str, Any]()

    def name(variable: Variable) -> str:
        if variable not in names:
            names[variable] = f"x{len(names)}"
            if variable.owner is None:
                scope[names[variable]] = _value_of(variable)
        return names[variable]

    nodes = list(toposort(outputs, blockers=inputs))
    last_use = {variable: node for node in nodes for variable in node.inputs}
    for place, node in enumerate(nodes):
        scope[f"f{place}"] = _function_of(node)
        results, arguments = (", ".join(map(name, side)) for side in (node.outputs, node.inputs))
        line = f"{results} = f{place}({arguments})"
        if variables := [v for v in node.inputs if names[v] not in scope]:
            spent = {names[v] for v in variables if last_use[v] is node and v not in outputs}
            lines.extend([line, *(f"del {own}" for own in spent)])
        else:
            exec(line, scope)
    lines.append(f"return [{', '.join(map(name, outputs))}]")
    exec("\n    ".join(lines), scope)
    return scope["run"]


def _value_of(variable: Variable) -> Any:
    return variable.get_value() if hasattr(variable, "get_value") else variable.data


def _function_of(node: Apply) -> Callable:
    op = node.op
    if isinstance(op, HasInnerGraph):
        raise NotImplementedError(f"{op} needs a compiler")
    if isinstance(op, Sum):
        return partial(np.add.reduce, axis=op.axis)
    if isinstance(op, DimShuffle) and op.input_ndim:
        order = [*op.shuffle, *op.drop]
        index = (
            *(None if axis == "x" else slice(None) for axis in op.new_order),
            *[0] * len(op.drop),
        )
        return lambda array: array.transpose(order)[index]
    if isinstance(op, Elemwise) and type(op.scalar_op) in _ON_ARRAYS:
        return _ON_ARRAYS[type(op.scalar_op)]
    # NumPy's rules for small types differ from PyTensor's.
    if (
        isinstance(op, Elemwise)
        and op.nfunc_spec
        and any(v.dtype == "float64" for v in node.inputs)
    ):
        function, count = import_func_from_string(op.nfunc_spec[0]), op.nfunc_spec[1]
        return function if len(node.inputs) == count else lambda *arrays: reduce(function, arrays)
    op.prepare_node(node, None, None, "py")

    def perform(*arrays: Any) -> Any:
        cells: list[list] = [[None] for _ in node.outputs]
        op.perform(node, [np.asarray(a) if isinstance(a, np.generic) else a for a in arrays], cells)
        return [cell[0] for cell in cells] if cells[1:] else cells[0][0]

    return perform
