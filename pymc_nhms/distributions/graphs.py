"""Reading and rearranging PyTensor graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import resolve_shapes
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

#: Spells out Ops with an inner graph, such as softmax, which would call a compiler in any mode.
INLINE = dfs_rewriter(
    node_rewriter([OpFromGraph])(lambda _, node: inline_ofg_node(node)), ignore_newtrees=False
)
#: Runs a graph on NumPy, with no wait for a compiler: right for whatever is not in a fit's loop.
NUMPY_MODE = (
    Mode(linker="py", optimizer="fast_compile")
    .including("local_second_to_alloc")  # NumPy has no `second`, which would loop in Python
    .register((INLINE, 48.0))
)


def is_distribution(variable: object) -> bool:
    """Tell whether something is the output of a PyMC distribution."""
    owner = getattr(variable, "owner", None)
    return owner is not None and isinstance(owner.op, RandomVariable | SymbolicRandomVariable)


def is_random(*variables: Variable) -> bool:
    """Tell whether any of the variables depends on a random draw."""
    return any(isinstance(root.type, RandomType) for root in graph_inputs(variables))


def current_value(variable: Variable) -> np.ndarray | None:
    """Return the value of a function of constants and ``pm.Data``, and None for anything else."""
    if isinstance(variable, Constant):
        return variable.data
    if is_random(variable) or any(True for _ in explicit_graph_inputs(variable)):
        return None
    # Not eval, which keeps one function on the variable for all threads.
    return np.asarray(pytensor.function([], variable, NUMPY_MODE)())


def current_shape(variable: TensorVariable) -> tuple[Any, ...]:
    """Return the shape under the present ``pm.Data`` and coords, with None where unknown."""
    if None not in variable.type.shape:
        return variable.type.shape
    lengths = map(current_value, resolve_shapes(tuple(variable.shape)))
    return tuple(None if length is None else int(length) for length in lengths)


def entries_read(outputs: Sequence[Variable], argument: TensorVariable) -> np.ndarray:
    """Mark the entries of ``argument``, whose shape is static, on which the outputs may depend."""
    read = np.zeros(argument.type.shape, bool)
    numbers = pt.constant(np.arange(read.size).reshape(read.shape))
    for node in toposort(outputs):
        if argument in node.inputs and not isinstance(node.op, Shape | Shape_i):
            places = None
            if isinstance(node.op, Subtensor | AdvancedSubtensor) and node.inputs[0] is argument:
                places = current_value(node.op(numbers, *node.inputs[1:]))
            read.flat[numbers.data if places is None else places] = True
    return read


def require(value: TensorVariable, condition: TensorVariable, message: str) -> TensorVariable:
    """Return ``value``, made to raise a ValueError when it is computed and ``condition`` fails."""
    return CheckAndRaise(ValueError, message)(value, pt.all(condition))


def hoist_checks(
    outputs: Sequence[Variable], inputs: Sequence[Variable]
) -> tuple[list[Variable], list[tuple[str, Variable]]]:
    """Take PyMC's parameter checks out of a graph; return it, and their messages and conditions.

    Left in place, each check would cost a pass over a whole array, and another in the gradient.
    """
    rebuilt: dict[Variable, Variable] = {}
    checks = []
    for node in toposort(outputs, blockers=inputs):
        operands = [rebuilt.get(operand, operand) for operand in node.inputs]
        if isinstance(node.op, CheckParameterValue):
            rebuilt[node.outputs[0]] = operands[0]
            checks += [(node.op.msg, pt.as_tensor(condition)) for condition in operands[1:]]
        elif any(operand in rebuilt for operand in node.inputs):
            results = node.clone_with_new_inputs(operands).outputs
            rebuilt.update(zip(node.outputs, results, strict=True))
    return [rebuilt.get(output, output) for output in outputs], checks
