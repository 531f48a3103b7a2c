"""Calling a step function on placeholders, and reading the shapes of what it returns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import variable_depends_on
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.arguments import agree, as_matrix
from pymc_nhms.distributions.graphs import current_shape, current_value
from pymc_nhms.distributions.process import Step, check_emission


def trace(
    step: Callable,
    presample: TensorVariable | None,
    covariates: list[TensorVariable],
    state: TensorVariable | None,
) -> tuple[list[TensorVariable], TensorVariable, TensorVariable, Callable | None]:
    """Call ``step`` on placeholders; return them, the emission, the matrix and any update."""
    whole = presample is not None and presample.dtype in discrete_dtypes
    shape = (0,) if presample is None else presample.type.shape[1:]
    arguments = [
        pt.tensor("past", dtype="int64" if whole else "float64", shape=shape),
        *(pt.tensor("x", dtype=x.dtype, shape=current_shape(x)[1:]) for x in covariates),
        *([] if state is None else [state.type("state")]),
    ]
    result = step(*arguments)
    count = len(result) if isinstance(result, tuple | list) else 1
    if state is None and count != 2:
        raise ValueError(
            "step must return a pair: the emission and the transition matrix"
            + ". To carry a state, pass its first value as state=" * (count == 3)
        )
    if state is not None and (count != 3 or not callable(result[2])):
        raise ValueError(
            "with state=, step must return the emission, the transition matrix, and a function "
            "from the step's value to the next state"
        )
    emission, transition, *update = result
    check_emission(emission)
    if presample is not None and whole and emission.dtype not in discrete_dtypes:
        return trace(step, presample.astype("float64"), covariates, state)
    if presample is None and variable_depends_on(emission, arguments[0]):
        raise ValueError("step reads the past, so pass presample=, the values before the first row")
    return arguments, emission, as_matrix(transition), update[0] if update else None


def as_state(state: Any) -> TensorVariable:
    """Return the first state, in double precision and with a static shape."""
    state = as_matrix(state).astype("float64")
    if None in (shape := current_shape(state)):
        raise ValueError("the shape of state must be known; use pt.specify_shape")
    if (known := current_value(state)) is not None and not np.isfinite(known).all():
        raise ValueError(f"state must hold finite numbers; got {known}")
    return pt.specify_shape(state, shape) if shape else state


def with_update(step: Step, update: Callable, event_shape: tuple[int, ...]) -> Step:
    """Return the step with the graph of its next state."""
    dtype = "int64" if step.emission.dtype in discrete_dtypes else "float64"
    value, shape = pt.tensor("value", dtype=dtype, shape=event_shape), step.arguments[-1].type.shape
    following = as_matrix(update(value)).astype("float64")
    if not agree(current_shape(following), shape):
        raise ValueError(
            f"the next state must have the shape {shape} of state=; got {current_shape(following)}"
        )
    following = pt.specify_shape(following, shape) if shape else following
    return replace(step, value=value, next_state=following)


def regimes_and_event(
    emission: tuple, transition: tuple, event: tuple | None
) -> tuple[int, tuple[int, ...]]:
    """Return the number of regimes and the shape of an observation, from one step's shapes."""
    sizes = {*emission[:1], *transition} - {None}
    if not emission or len(transition) != 2 or len(sizes) > 1:
        raise ValueError(
            f"for K regimes, one step's emission must have shape (K, ...) and its transition "
            f"(K, K); got {emission} and {transition}"
        )
    if event is not None:
        if not agree(event, emission[1:]):
            raise ValueError(
                f"observations of shape {event} need an emission of shape "
                f"{('K', *event)} at each step; got {emission}"
            )
        emission = (None, *(a or b for a, b in zip(event, emission[1:], strict=True)))
    if not sizes or None in emission[1:]:
        raise ValueError("the emission's shape must be known; give it shape=")
    return sizes.pop(), emission[1:]
