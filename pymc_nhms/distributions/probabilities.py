"""From the probabilities that users write to the logits that the kernel reads."""

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Constant, equal_computations
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.special import Softmax
from pytensor.tensor.subtensor import Subtensor

from pymc_nhms.distributions.graphs import current_value

# Wide enough for probabilities that passed through single precision.
SUM_TOLERANCE = 1e-6


def as_logits(probabilities: TensorLike, argument: str) -> TensorVariable:
    """Return logits whose softmax over the last axis is ``probabilities``.

    Where the probabilities were made from logits, those are returned: that is exact at any size,
    and needs no check. Otherwise bad numbers raise at once, and bad tensors fail a PyMC check.
    """
    probabilities = pt.as_tensor(probabilities)
    if (logits := original_logits(probabilities)) is not None:
        return logits.astype("float64")
    probabilities = probabilities.astype("float64")
    rule = f"{argument} must hold probabilities that sum to 1 along each row"
    valid = pt.all(probabilities >= 0, -1) & (abs(probabilities.sum(-1) - 1) <= SUM_TOLERANCE)
    if (known := current_value(valid)) is not None and not known.all():
        row = np.argwhere(~np.atleast_1d(known))[0].tolist()
        values = current_value(pt.atleast_2d(probabilities)[tuple(row)])
        raise ValueError(f"{rule}, but row {', '.join(map(str, row))} is {values}")
    # The inner switch keeps the gradient finite at a probability of zero.
    possible = probabilities > 0
    logits = pt.switch(possible, pt.log(pt.switch(possible, probabilities, 1.0)), -np.inf)
    return check_parameters(logits, valid, msg=rule, can_be_replaced_by_ninf=False)


def _operation(variable: TensorVariable) -> tuple[object, list[TensorVariable]]:
    # A named variable belongs to the model, where `pm.do` may replace it: never look behind one.
    if variable.owner is None or variable.name is not None:
        return None, []
    return variable.owner.op, variable.owner.inputs


def original_logits(rows: TensorVariable) -> TensorVariable | None:
    """Recognise a softmax, a row [1 - sigmoid, sigmoid], and stacks of these."""
    op, operands = _operation(rows)
    last = rows.ndim - 1
    match op:
        case Softmax() if op.axis == (last,):
            return operands[0]
        case Join() if op.axis != last:
            parts = [original_logits(part) for part in operands]
            return None if any(part is None for part in parts) else pt.join(op.axis, *parts)
        case DimShuffle() if op.new_order[-1] == operands[0].ndim - 1:
            inner = original_logits(operands[0])
            return None if inner is None else op(inner)
        case MakeVector() if len(operands) == 2:
            for position, (one, other) in enumerate((operands, operands[::-1])):
                if _is_complement(other, one) and (logit := _logit_of(one)) is not None:
                    return pt.switch(np.arange(2) == position, logit, 0.0)
    return None


def _is_complement(candidate: TensorVariable, probability: TensorVariable) -> bool:
    match _operation(candidate):
        case Elemwise(scalar_op=ps.Sub()), [Constant(data=1), subtracted]:
            return equal_computations([subtracted], [probability])
    return False


def _logit_of(probability: TensorVariable) -> TensorVariable | None:
    op, operands = _operation(probability)
    match op:
        case Elemwise(scalar_op=ps.Sigmoid()):
            return operands[0]
        case Subtensor() if (whole := _logit_of(operands[0])) is not None:
            return op(whole, *operands[1:])
    return None
