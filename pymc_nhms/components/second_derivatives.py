"""The second derivatives of one family's or transition's graph, for many directions at once.

They run on NumPy. Compiling them would take several seconds, to save a few milliseconds.
"""

from collections.abc import Callable
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, pullback
from pytensor.graph import rewrite_graph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort, variable_depends_on
from pytensor.graph.utils import MethodNotDefined
from pytensor.scan.op import Scan
from pytensor.tensor import TensorVariable
from pytensor.tensor.blockwise import Blockwise

from pymc_nhms.components.straight_line import in_two_parts
from pymc_nhms.distributions.graphs import INLINE
from pymc_nhms.ops.kernel_op import KernelOp


class SecondDerivatives(NamedTuple):
    """Functions that take a point, and return a function of directions, which have a first axis.

    ``push(*inputs)(*v_predictors)`` gives the value's rates of change, and
    ``pull(*inputs, cotangent)(*v_predictors, h_cotangent)`` those of its pullback.
    """

    push: Callable
    pull: Callable


def second_derivatives(
    inputs: list, moving: list, value: TensorVariable
) -> SecondDerivatives | None:
    """Return those of ``value`` for the ``moving`` inputs, or None if NumPy cannot run them."""
    value = rewrite_graph(value, include=(), custom_rewrite=INLINE, clone=True)
    # Factorisations and recursions would loop in Python, over the steps or the directions.
    if any(isinstance(node.op, Blockwise | KernelOp | Scan) for node in toposort([value])):
        return None
    cotangent, h_cotangent, rates = value.type(), value.type(), [p.type() for p in moving]

    def pulled(outputs: list, wrt: list, cotangents: list) -> list:
        return pullback(outputs, wrt, cotangents, disconnected_inputs="ignore")

    def for_directions(point: list, single: list, outputs: list) -> Callable:
        many = [pt.tensor(shape=(None, *variable.type.shape)) for variable in single]
        outputs = vectorize_graph(outputs, dict(zip(single, many, strict=True)))
        # What depends on no direction is zero, and has gained no axis.
        count = many[0].shape[0]
        outputs = [
            x if variable_depends_on(x, many) else pt.zeros((count, *x.shape)) for x in outputs
        ]
        return in_two_parts(point, many, outputs)

    try:
        gradients = pulled([value], moving, [cotangent])
        # The pullback is linear in the cotangent, so its own pullback there is the pushforward.
        (v_value,) = pulled(gradients, [cotangent], rates)
        products = pulled([*gradients, value], moving, [*rates, h_cotangent])
        v_value = vectorize_graph(v_value, {cotangent: value})
        return SecondDerivatives(
            for_directions(inputs, rates, [v_value]),
            for_directions([*inputs, cotangent], [*rates, h_cotangent], products),
        )
    except (NotImplementedError, NullTypeGradError, MethodNotDefined):
        return None
