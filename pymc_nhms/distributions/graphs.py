"""Reading and rearranging PyTensor graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import resolve_shapes
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

# For graphs that run once, where compiling would cost far more than it saves.
INTERPRETED = Mode(linker="py", optimizer=None)


def is_random(*variables: Variable) -> bool:
    """Tell whether any of the variables depends on a random draw."""
    return any(isinstance(root.type, RandomType) for root in graph_inputs(variables))


def current_value(variable: Variable) -> np.ndarray | None:
    """Return the value of a function of constants and ``pm.Data``, and None for anything else."""
    if isinstance(variable, Constant):
        return variable.data
    if is_random(variable) or any(True for _ in explicit_graph_inputs(variable)):
        return None
    return np.asarray(variable.eval(mode=INTERPRETED))


def current_shape(variable: TensorVariable) -> tuple[Any, ...]:
    """Return the shape under the present ``pm.Data`` and coords, with None where unknown."""
    if None not in variable.type.shape:
        return variable.type.shape
    lengths = map(current_value, resolve_shapes(tuple(variable.shape)))
    return tuple(None if length is None else int(length) for length in lengths)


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
