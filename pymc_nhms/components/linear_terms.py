"""Collecting the terms of a graph that is linear in some inputs.

Derivatives come as long chains of products. Gathered into one coefficient for each input, most of
that work no longer depends on the direction, and is done once for all of them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum

_ADDITIVE = ps.Add, ps.Sub, ps.Neg, ps.Switch


class _Factor(NamedTuple):
    """A variable with its axes in ``order``, where "x" is any of length 1."""

    variable: TensorVariable
    order: tuple


#: A sum of factors, each times its coefficient.
type _Terms = dict[_Factor, TensorVariable]


def collect_terms(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> list[Variable]:
    """Return ``outputs`` with their arithmetic in ``inputs`` multiplied out."""
    terms = {variable: _alone(variable) for variable in inputs}
    whole = {variable: variable for variable in inputs}

    def rebuilt(variable: Variable) -> Variable:
        if variable in terms and variable not in whole:
            whole[variable] = _total(terms[variable])
        return whole.get(variable, variable)

    for node in toposort(outputs):
        operands = [terms.get(variable) for variable in node.inputs]
        if all(own is None for own in operands):
            continue
        if {} not in operands and (found := _terms_of(node, operands)):
            terms[node.outputs[0]] = found
            continue
        results = node.op.make_node(*map(rebuilt, node.inputs)).outputs
        for output, result in zip(node.outputs, results, strict=True):
            whole[output], terms[output] = result, _alone(result)
    return [rebuilt(output) for output in outputs]


def _alone(variable: Variable) -> _Terms:
    if getattr(variable, "dtype", None) != "float64":
        return {}
    order = tuple("x" if is_one else axis for axis, is_one in enumerate(variable.broadcastable))
    return {_Factor(variable, order): pt.constant(1.0, ndim=variable.ndim, dtype="float64")}


def _total(terms: _Terms) -> TensorVariable:
    first, *others = (_apply(pt.mul, c, f.variable.dimshuffle(f.order)) for f, c in terms.items())
    return sum(others, start=first)


def _terms_of(node: Apply, operands: list[Any]) -> _Terms:
    """Return the terms of the result, or none unless it is linear in the operands that have any."""
    if isinstance(node.op, DimShuffle):
        return {_shuffled(f, node.op.new_order): node.op(c) for f, c in operands[0].items()}
    if isinstance(node.op, Sum) and node.op.axis:
        return _summed(node, operands[0])
    kind = type(node.op.scalar_op) if isinstance(node.op, Elemwise) else None
    pairs = list(zip(node.inputs, operands, strict=True))
    if kind in _ADDITIVE:
        addends = pairs[1:] if kind is ps.Switch else pairs
        is_linear = all(own or _equals(variable, 0) for variable, own in addends)
    else:
        places = [place for place, own in enumerate(operands) if own]
        is_linear = len(places) == 1 and (
            kind is ps.Mul or (kind, *places) in [(ps.TrueDiv, 0), (ps.Second, 1)]
        )
    zero = pt.constant(0.0, ndim=node.outputs[0].ndim, dtype="float64") if is_linear else None
    return {
        factor: _apply(node.op, *(own.get(factor, zero) if own else x for x, own in pairs))
        for factor in dict.fromkeys(f for own in operands if own and is_linear for f in own)
    }


def _shuffled(factor: _Factor, order: Sequence) -> _Factor:
    return factor._replace(
        order=tuple(axis if axis == "x" else factor.order[axis] for axis in order)
    )


def _summed(node: Apply, terms: _Terms) -> _Terms:
    """Sum the coefficients of the factors that are constant on the axes, and the rest together."""
    axes, pattern = node.op.axis, node.inputs[0].broadcastable
    kept, found, rest = [axis for axis in range(len(pattern)) if axis not in axes], {}, {}
    for factor, coefficient in terms.items():
        if all(pattern[axis] for axis in axes):
            found[_shuffled(factor, kept)] = coefficient.dimshuffle(kept)
        elif any(coefficient.broadcastable[axis] > pattern[axis] for axis in axes):
            return {}
        elif all(factor.order[axis] == "x" for axis in axes):
            found[_shuffled(factor, kept)] = node.op(coefficient)
        else:
            rest[factor] = coefficient
    return found | _alone(node.op(_total(rest))) if rest else found


def _apply(op: Elemwise, *inputs: TensorVariable) -> TensorVariable:
    """Apply ``op``, without adding 0 or multiplying by 1."""
    if isinstance(op.scalar_op, ps.Add | ps.Mul):
        needed = [
            x for x in inputs if not (all(x.broadcastable) and _equals(x, op.scalar_op.identity))
        ]
        return op(*needed) if needed[1:] else (needed or inputs)[0]
    return op(*inputs)


def _equals(variable: TensorVariable, number: int) -> bool:
    value = pt.get_underlying_scalar_constant_value(variable, raise_not_constant=False)
    return not isinstance(value, Variable) and value == number
