"""Turn the graph of one step into the graph of all steps, with time on the last axis.

PyTensor's ``vectorize_graph`` puts new axes first, which leaves innermost loops over two or three
regimes, and a transposing copy on each side of the kernel. Here common operations gain a trailing
axis instead, and the rest fall back on ``vectorize_graph``.
"""

from collections.abc import Mapping, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.special import LogSoftmax, LogSumExp, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

# Up to this many terms a plain sum is as fast as BLAS, and compiles seconds sooner.
LARGEST_FUSED_PRODUCT = 2


def over_time(
    outputs: Sequence[Variable], series: Mapping[Variable, TensorVariable]
) -> list[Variable]:
    """Replace each key of ``series`` by its value, which has a further, last, axis of time.

    Outputs that depend on a key gain that axis. The others keep their shape.
    """
    new = dict(series)
    for node in toposort(outputs, blockers=series):
        if any(operand in new for operand in node.inputs):
            operands = [new.get(operand, operand) for operand in node.inputs]
            new.update(zip(node.outputs, _apply(node, operands), strict=True))
    return [new.get(output, output) for output in outputs]


def _apply(node: Apply, operands: list[Variable]) -> list[Variable]:
    op, first = node.op, operands[0]
    timed = [
        getattr(new, "ndim", 0) > getattr(old, "ndim", 0)
        for old, new in zip(node.inputs, operands, strict=True)
    ]

    def padded() -> list[TensorVariable]:
        return [x if has else pt.shape_padright(x) for x, has in zip(operands, timed, strict=True)]

    if not any(timed):
        return node.clone_with_new_inputs(operands, strict=False).outputs
    match op:
        case Elemwise():
            return op(*padded(), return_list=True)
        case DimShuffle():
            return [first.dimshuffle(*op.new_order, first.ndim - 1)]
        case CAReduce():
            axis = tuple(range(first.ndim - 1)) if op.axis is None else op.axis
            return [op.clone(axis=axis)(first)]
        case Softmax() | LogSoftmax() | LogSumExp():
            return [op(first)]
        case Subtensor() | AdvancedSubtensor() if not any(timed[1:]):
            return [op(*operands)]
        case Shape():
            return [pt.stack(tuple(first.shape)[:-1]) if first.ndim > 1 else pt.zeros(0, "int64")]
        case Shape_i():
            return [first.shape[op.i]]
        case SpecifyShape() if not any(timed[1:]):
            return [op(*operands, None)]
        case MakeVector():
            return [pt.stack(_same_steps(padded(), operands[timed.index(True)]))]
        case Join():
            return [pt.join(op.axis, *_same_steps(padded(), operands[timed.index(True)]))]
        case Dot() | Blockwise(core_op=Dot()):
            return [_product(*padded())]
        case Blockwise(core_op=SolveTriangular(b_ndim=1) as solve) if not timed[0]:
            # The steps become the columns of one right-hand side, as in a multivariate normal.
            options = {"lower": solve.lower, "unit_diagonal": solve.unit_diagonal}
            return [pt.linalg.solve_triangular(*operands, b_ndim=2, **options)]
    return _time_first(node, operands, timed)


def _same_steps(parts: list[TensorVariable], model: TensorVariable) -> list[TensorVariable]:
    return [
        pt.broadcast_to(part, (*tuple(part.shape)[:-1], model.shape[-1]))
        if part.broadcastable[-1]
        else part
        for part in parts
    ]


def _product(left: TensorVariable, right: TensorVariable) -> TensorVariable:
    """Multiply (..., m, k, T) by (..., k, n, T), where either T can be 1."""
    inner = left.type.shape[-2] or right.type.shape[-3]
    if inner is None or inner > LARGEST_FUSED_PRODUCT:
        if left.broadcastable[-1] and right.broadcastable[-2]:
            return (left[..., 0] @ right[..., 0, :])[..., None, :]
        if right.broadcastable[-1] and left.broadcastable[-3]:
            return (right[..., 0].mT @ left[..., 0, :, :])[..., None, :, :]
    return (left[..., None, :] * right[..., None, :, :, :]).sum(axis=-3)


def _time_first(node: Apply, operands: list[Variable], timed: list[bool]) -> list[Variable]:
    replacements = {
        old: pt.moveaxis(new, -1, 0) if has else new
        for old, new, has in zip(node.inputs, operands, timed, strict=True)
        if new is not old
    }
    return [
        pt.moveaxis(new, 0, -1) if getattr(new, "ndim", 0) > getattr(old, "ndim", 0) else new
        for old, new in zip(node.outputs, vectorize_graph(node.outputs, replacements), strict=True)
    ]
