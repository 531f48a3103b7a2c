"""The forward algorithm as an Op, with its first and second derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba.extending import register_jitable
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.blockwise import Blockwise

from pymc_nhms.kernels.backward import backward
from pymc_nhms.kernels.compiler import LARGEST_UNROLLED, Size, size_token
from pymc_nhms.kernels.forward import forward
from pymc_nhms.kernels.shapes import check_chain
from pymc_nhms.kernels.tangents import Tangents
from pymc_nhms.limits import check_chain_size
from pymc_nhms.ops.kernel_op import KernelOp, SecondOrderOp, one_direction, or_zeros, own
from pymc_nhms.ops.linking import INTEGERS, MATRIX, VECTOR, linked


class _ChainOp(KernelOp):
    """``regimes`` and ``histories`` are K and S // K where static shapes tell them, else None."""

    __props__ = ("per_step", "normalise", "regimes", "histories")

    def __init__(
        self, per_step: bool, normalise: bool, regimes: int | None, histories: int | None
    ) -> None:
        self.per_step, self.normalise = per_step, normalise
        self.regimes, self.histories = regimes, histories
        self.gufunc_signature = self.core_shapes.replace("M", "(s,k,t)" if per_step else "(s,k)")

    def examples(self) -> tuple[Size, Size, np.ndarray]:
        """Return size tokens and transitions, of the types that the kernels will get."""
        transition = np.empty((0,) * (2 + self.per_step))
        if self.regimes is None or self.histories is None:
            return VECTOR, VECTOR, transition
        return size_token(self.regimes), size_token(self.histories), transition

    def size_tokens(self) -> Callable[[np.ndarray], tuple[Size, Size]]:
        """Return a jitable function from the transitions to the kernels' size tokens."""
        if self.regimes is None:
            return _runtime_sizes
        regimes, histories, _ = self.examples()

        @register_jitable
        def static_sizes(transition: np.ndarray) -> tuple[Size, Size]:
            if transition.shape[:2] != (len(regimes) * len(histories), len(regimes)):
                raise ValueError("log_transition does not have the number of regimes declared")
            return regimes, histories

        return static_sizes


@register_jitable
def _runtime_sizes(transition: np.ndarray) -> tuple[Size, Size]:
    return np.empty(transition.shape[1]), np.empty(transition.shape[0] // transition.shape[1])


class Forward(_ChainOp):
    """From (log_emission, log_transition, log_initial, starts) to the one-step terms.

    Three further outputs hand the forward pass's working to :class:`Backward`.
    """

    core_shapes = "(s,t),M,(n,s),(n)->(t),M,(s,t),(s,t)"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        emission, transition = inputs[:2]
        terms = pt.tensor(dtype="float64", shape=emission.type.shape[1:])
        return Apply(self, inputs, [terms, transition.type(), emission.type(), emission.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[0][1:], shapes[1], shapes[0], shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[connected, False, False, False] for connected in (True, True, True, False)]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        if isinstance(cotangents[0].type, DisconnectedType):
            return [disconnected_type() for _ in inputs]
        reverse = Backward(self.per_step, self.normalise, self.regimes, self.histories)
        return [*reverse(*inputs, *outputs[1:], cotangents[0]), disconnected_type()]

    def function(self) -> Callable:
        size_tokens, normalise = self.size_tokens(), self.normalise
        *sizes, moves = self.examples()
        check = linked(check_chain, MATRIX, moves, MATRIX, INTEGERS)
        kernel = linked(
            forward, *sizes, MATRIX, moves, MATRIX, INTEGERS, True,
            VECTOR, VECTOR, moves, MATRIX, MATRIX, VECTOR,
        )  # fmt: skip

        def run_forward(emission: Any, transition: Any, initial: Any, starts: Any) -> tuple:
            emission, transition = own(emission), own(transition)
            initial, starts = own(initial), own(starts)
            check(emission, transition, initial, starts)
            regimes, histories = size_tokens(transition)
            weights, terms = np.empty(transition.shape), np.empty(emission.shape[1])
            predicted, filtered = np.empty(emission.shape), np.empty(emission.shape)
            last = np.empty(len(emission))
            kernel(
                regimes, histories, emission, transition, initial, starts, normalise,
                last, last, weights, predicted, filtered, terms,
            )  # fmt: skip
            return terms, weights, predicted, filtered

        return run_forward


class Backward(_ChainOp):
    """From :class:`Forward`'s inputs, its working and the terms' cotangent to the gradients."""

    core_shapes = "(s,t),M,(n,s),(n),M,(s,t),(s,t),(t)->(s,t),M,(n,s)"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, inputs, [variable.type() for variable in inputs[:3]])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:3]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        # The working follows from the first three inputs, which take its share of the derivative.
        return [[place in (0, 1, 2, 7)] * 3 for place in range(8)]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        second = BackwardPullback(self.per_step, self.normalise)
        *products, v_terms = second(*inputs, outputs[0], *or_zeros(cotangents, outputs))
        return [*products, *(disconnected_type() for _ in range(4)), v_terms]

    def function(self) -> Callable:
        size_tokens, normalise = self.size_tokens(), self.normalise
        *sizes, moves = self.examples()
        kernel = linked(
            backward, *sizes, MATRIX, moves, INTEGERS, True, VECTOR, moves, MATRIX, MATRIX,
            VECTOR, VECTOR, MATRIX, moves, MATRIX,
        )  # fmt: skip

        def run_backward(
            emission: Any, transition: Any, initial: Any, starts: Any,
            weights: Any, predicted: Any, filtered: Any, d_terms: Any,
        ) -> tuple:  # fmt: skip
            if len(d_terms) != emission.shape[1]:
                raise ValueError("the cotangent must have one entry for each step")
            regimes, histories = size_tokens(transition)
            d_emission, d_transition = np.empty(emission.shape), np.empty(transition.shape)
            d_initial, carry = np.empty(initial.shape), np.zeros(len(emission))
            kernel(
                regimes, histories, own(emission), own(transition), own(starts), normalise,
                np.empty(len(emission)), own(weights), own(predicted), own(filtered),
                own(d_terms), carry, d_emission, d_transition, d_initial,
            )  # fmt: skip
            return d_emission, d_transition, d_initial

        return run_backward


class BackwardPullback(SecondOrderOp):
    """From :class:`Backward`'s inputs, its first output and a direction to the Hessian's products.

    The last output is the rate at which the one-step terms change.
    """

    __props__ = ("per_step", "normalise")

    def __init__(self, per_step: bool, normalise: bool) -> None:
        self.per_step, self.normalise = per_step, normalise
        inputs = Backward.core_shapes.replace("->", ",(s,t),")
        moves = "(s,k,t)" if per_step else "(s,k)"
        self.gufunc_signature = f"{inputs}->(s,t),M,(n,s),(t)".replace("M", moves)

    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, inputs, [inputs[place].type() for place in (0, 1, 2, 7)])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [*shapes[:3], shapes[7]]

    def products(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        emission, transition, _, starts, *working, _, d_emission = inputs[:-3]
        before = np.empty(len(emission))
        tangents = Tangents(emission, transition, starts, self.normalise, before, *working)
        v_terms, _, pull = tangents.push(*map(one_direction, inputs[-3:], inputs[:3]))
        return tuple(result[0] for result in (*pull(d_emission), v_terms))


def as_starts(starts: TensorLike) -> TensorVariable:
    """Return ``starts`` as an int64 tensor."""
    starts = pt.as_tensor(starts)
    if not np.issubdtype(starts.dtype, np.integer) or starts.ndim == 0:
        raise ValueError("starts must be a vector of integers: the sequences' first rows")
    return starts.astype("int64")


def chain_loglik(
    log_emission: TensorLike,
    log_transition: TensorLike,
    log_initial: TensorLike,
    starts: TensorLike,
    *,
    normalise: bool = False,
    per_step: bool | None = None,
) -> TensorVariable:
    """Return the one-step terms (T,), with time last as in :mod:`pymc_nhms.kernels`.

    With ``normalise``, the rows of ``log_transition`` and ``log_initial`` are logits. Leading axes
    are batch axes, given ``per_step``: whether ``log_transition`` ends with a time axis.
    """
    emission, transition, initial = (
        pt.as_tensor(value).astype("float64")
        for value in (log_emission, log_transition, log_initial)
    )
    per_step = transition.ndim == 3 if per_step is None else per_step
    states, regimes = transition.type.shape[-3:-1] if per_step else transition.type.shape[-2:]
    histories = states // regimes if states and regimes and not states % regimes else None
    if not histories or max(histories, regimes) > LARGEST_UNROLLED:
        regimes = histories = None
    op = Forward(per_step, normalise, regimes, histories)
    inputs = emission, transition, initial, as_starts(starts)
    batched = [variable.ndim for variable in inputs] != [2, 2 + per_step, 2, 1]
    return (Blockwise(op) if batched else op)(*inputs)[0]


def forward_loglik(
    log_emission: TensorLike,
    log_transition: TensorLike,
    log_initial: TensorLike,
    starts: TensorLike | None = None,
) -> TensorVariable:
    """Sum the hidden regime out with the forward algorithm.

    Weights need not be normalised, and may be zero (-inf). A step that no regime can produce
    gives -inf. The gradient is analytic, and shares its forward pass with the value.

    Parameters
    ----------
    log_emission : (T, K) tensor
        Log density of each step under each regime. Further leading axes are batch axes, and the
        next two arguments then need as many of them (of length 1 to broadcast), unless they
        are a single matrix and a single law.
    log_transition : (K, K) or (T, K, K) tensor
        Log weights from the row's regime to the column's. Matrix t leads into step t, so the
        one on a sequence's first step is unused.
    log_initial : (K,) or (n, K) tensor
        Log law of the first regime: shared, or one row for each sequence.
    starts : (n,) integers, optional
        The first rows of the sequences, beginning with 0. By default there is one sequence.

    Returns
    -------
    (T,) tensor
        The terms log p(y[t] | earlier rows), whose sum is the log-likelihood.
    """
    emission, transition, initial = map(pt.as_tensor, (log_emission, log_transition, log_initial))
    starts = as_starts([0] if starts is None else starts)
    batch = emission.ndim - 2
    if batch < 0:
        raise ValueError("log_emission must have shape (steps, regimes)")
    if transition.ndim not in (2, batch + 2, batch + 3):
        raise ValueError("log_transition must have shape (K, K) or (steps, K, K)")
    if initial.ndim not in (1, batch + 1, batch + 2):
        raise ValueError("log_initial must have shape (K,) or (sequences, K)")
    square = "log_transition must hold square matrices, with one row for each regime"
    sizes = {emission.type.shape[-1], *transition.type.shape[-2:], initial.type.shape[-1]} - {None}
    if len(sizes) > 1:
        raise ValueError(f"{square} of log_emission and log_initial; got sizes {sorted(sizes)}")
    if None in transition.type.shape[-2:]:
        # The kernel would read an oblong matrix as a chain of higher order.
        is_square = pt.eq(transition.shape[-1], transition.shape[-2])
        transition = CheckAndRaise(ValueError, square)(transition, is_square)
    per_step = transition.ndim == batch + 3
    check_chain_size(emission.type.shape[-2], max(sizes, default=1), per_step)
    if initial.ndim < batch + 2:
        initial = pt.repeat(initial[..., None, :], starts.shape[-1], axis=-2)
    transition = pt.moveaxis(transition, -3, -1) if per_step else transition
    return chain_loglik(emission.mT, transition, initial, starts, per_step=per_step)
