"""The law of each sequence's first state as an Op, with its first and second derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorLike, TensorVariable

from pymc_nhms.kernels import first_state as kernels
from pymc_nhms.kernels.first_state_tangents import push_start_laws
from pymc_nhms.kernels.shapes import check_rules, check_sequences
from pymc_nhms.ops.forward_op import as_starts
from pymc_nhms.ops.kernel_op import KernelOp, SecondOrderOp, one_direction, or_zeros, own
from pymc_nhms.ops.linking import INTEGERS, MATRIX, linked


class _StartOp(Op):
    """Its logits, M in ``core_shapes``, are constant or have a column ``per_sequence``."""

    __props__ = ("per_sequence",)

    def __init__(self, per_sequence: bool) -> None:
        self.per_sequence = per_sequence
        self.gufunc_signature = self.core_shapes.replace(
            "M", "(s,k,n)" if per_sequence else "(s,k)"
        )


class StartLaws(_StartOp, KernelOp):
    """From the logits, the rules and given logits to log laws."""

    core_shapes = "M,(n),(n,s)->(n,s)"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, inputs, [inputs[2].type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[2]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [True]]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        d_logits, d_given = StartLawsPullback(self.per_sequence)(*inputs[:2], *outputs, *cotangents)
        return [d_logits, disconnected_type(), d_given]

    def function(self) -> Callable:
        moves = np.empty((0,) * (2 + self.per_sequence))
        check_shapes = linked(check_sequences, moves, MATRIX, INTEGERS)
        check_range = linked(check_rules, INTEGERS, 0)
        kernel = linked(kernels.start_laws, moves, INTEGERS, INTEGERS, MATRIX, MATRIX)

        def run_start_laws(logits: Any, rules: Any, given: Any) -> np.ndarray:
            logits, rules, given = own(logits), own(rules), own(given)
            columns, laws = np.arange(len(rules)), np.empty(given.shape)
            check_shapes(logits, given, columns)
            check_range(rules, len(logits))
            kernel(logits, columns, rules, given, laws)
            return laws

        return run_start_laws


class StartLawsPullback(_StartOp, KernelOp):
    """From the logits, rules, laws and the laws' cotangent to the two gradients."""

    core_shapes = "M,(n),(n,s),(n,s)->M,(n,s)"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, inputs, [inputs[0].type(), inputs[2].type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[0], shapes[2]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[connected] * 2 for connected in (True, False, True, True)]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        second = StartLawsSecondPullback(self.per_sequence)
        h_logits, h_given, v_laws = second(*inputs, *or_zeros(cotangents, outputs))
        return [h_logits, disconnected_type(), h_given, v_laws]

    def function(self) -> Callable:
        moves = np.empty((0,) * (2 + self.per_sequence))
        kernel = linked(
            kernels.start_laws_pullback, moves, INTEGERS, INTEGERS, MATRIX, MATRIX, moves, MATRIX
        )

        def run_pullback(logits: Any, rules: Any, laws: Any, d_laws: Any) -> tuple:
            if d_laws.shape != laws.shape:
                raise ValueError("the cotangent must have the shape of the laws")
            d_logits, d_given = np.zeros(logits.shape), np.empty(laws.shape)
            kernel(
                own(logits), np.arange(len(rules)), own(rules), own(laws), own(d_laws),
                d_logits, d_given,
            )  # fmt: skip
            return d_logits, d_given

        return run_pullback


class StartLawsSecondPullback(_StartOp, SecondOrderOp):
    """From :class:`StartLawsPullback`'s inputs and a direction to two products and the laws' rates.

    Where a law was given, it differs from its logits by a constant, so it serves as them.
    """

    core_shapes = "M,(n),(n,s),(n,s),M,(n,s)->M,(n,s),(n,s)"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, inputs, [inputs[place].type() for place in (0, 2, 3)])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[0], shapes[2], shapes[3]]

    def products(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        logits, rules, laws, d_laws, v_logits, v_given = inputs
        columns = np.atleast_3d(logits)
        rates = one_direction(np.atleast_3d(v_logits), columns), one_direction(v_given, laws)
        v_laws, pull = push_start_laws(columns, rules, laws, *rates)
        h_logits, h_given = pull(d_laws, np.zeros(v_laws.shape))
        return h_logits.reshape(logits.shape), h_given[0], v_laws[0]


@_vectorize_node.register(StartLaws)
def _batch_as_sequences(op: StartLaws, node: Apply, *inputs: TensorVariable) -> list:
    """Treat a batch as so many more sequences, in one call of the kernel."""
    batches = [
        tuple(new.shape)[: new.ndim - old.ndim]
        for old, new in zip(node.inputs, inputs, strict=True)
    ]
    logits, rules, given = inputs
    batch = pt.broadcast_shape(*batches, arrays_are_shapes=True)
    sequences, states = tuple(given.shape)[-2:]
    logits = pt.moveaxis(logits, -1, -3) if op.per_sequence else logits[..., None, :, :]
    logits, rules, given = (
        pt.broadcast_to(x, (*batch, sequences, *core)).reshape((-1, *core))
        for x, core in [(logits, tuple(logits.shape)[-2:]), (rules, ()), (given, (states,))]
    )
    laws = StartLaws(True)(pt.moveaxis(logits, 0, -1), rules, given)
    return [laws.reshape((*batch, sequences, states))]


def start_laws(
    logits: TensorLike, starts: TensorLike, rules: TensorLike, given: TensorLike
) -> TensorVariable:
    """Return the normalised log law (n, S) of each sequence's first state.

    ``logits`` is (S, K) or (S, K, T) and ``given`` is (n, S). The ``rules`` (n,) are those of
    :mod:`pymc_nhms.kernels.first_state`.
    """
    logits, given = (pt.as_tensor(value).astype("float64") for value in (logits, given))
    per_sequence = logits.ndim == 3
    if per_sequence:
        logits = logits[:, :, as_starts(starts)]
    return StartLaws(per_sequence)(logits, pt.as_tensor(rules).astype("int64"), given)
