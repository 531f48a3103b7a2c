"""Calling a step function on placeholders, and reading the shapes of what it returns."""

from collections.abc import Callable

import pytensor.tensor as pt
from pytensor.graph.traversal import variable_depends_on
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.arguments import agree, as_matrix
from pymc_nhms.distributions.graphs import current_shape
from pymc_nhms.distributions.process import check_emission


def trace(
    step: Callable, presample: TensorVariable | None, covariates: list[TensorVariable]
) -> tuple[list[TensorVariable], TensorVariable, TensorVariable]:
    """Call ``step`` on placeholders; return them, the emission and the transition matrix."""
    whole = presample is not None and presample.dtype in discrete_dtypes
    shape = (0,) if presample is None else presample.type.shape[1:]
    arguments = [
        pt.tensor("past", dtype="int64" if whole else "float64", shape=shape),
        *(pt.tensor("x", dtype=x.dtype, shape=current_shape(x)[1:]) for x in covariates),
    ]
    result = step(*arguments)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ValueError("step must return a pair: the emission and the transition matrix")
    emission, transition = result
    check_emission(emission)
    if presample is not None and whole and emission.dtype not in discrete_dtypes:
        return trace(step, presample.astype("float64"), covariates)
    if presample is None and variable_depends_on(emission, arguments[0]):
        raise ValueError("step reads the past, so pass presample=, the values before the first row")
    return arguments, emission, as_matrix(transition)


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
