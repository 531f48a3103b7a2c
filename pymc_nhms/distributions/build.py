"""From a step function and its options to a checked random variable."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_shape
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import variable_depends_on
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions import initial as laws
from pymc_nhms.distributions.arguments import (
    agree,
    as_data,
    as_matrix,
    as_presample,
    first_row,
    sequence_starts,
)
from pymc_nhms.distributions.density import PARTLY_MISSING, has_marginals, partly_missing
from pymc_nhms.distributions.graphs import current_shape, current_value
from pymc_nhms.distributions.likelihood import NO_RESTART
from pymc_nhms.distributions.probabilities import as_logits
from pymc_nhms.distributions.process import Inputs, Process, Step, check_emission, detach
from pymc_nhms.distributions.series import has_gaps, plan_rows
from pymc_nhms.distributions.variable import NO_BATCHES, switching_variable

_log = logging.getLogger("pymc.nhms")


def build(
    title: str,
    step: Callable,
    *,
    timed: bool = False,
    presample: Any = None,
    covariates: Any = None,
    sequence: Any = None,
    initial: Any = None,
    steps: Any = None,
    shape: Any = None,
    size: Any = None,
    model_variable: tuple[str, TensorVariable | None] | None = None,
) -> TensorVariable:
    """Return the random variable.

    With ``timed``, the emission and transition of ``step`` may each have a first axis of time.
    ``model_variable`` holds the name and the observations of a variable that joins a model.
    """
    if size not in (None, ()):
        raise ValueError(NO_BATCHES)
    name, observed = model_variable or (None, None)
    lengths: dict[str, Any] = {}
    starts = pt.as_tensor(np.zeros(1, "int64"))
    if sequence is not None:
        starts, lengths["sequence"] = sequence_starts(sequence)
    if steps is not None:
        lengths["steps"] = steps
    event_shape = None
    if (shape := convert_shape(shape)) is not None:
        lengths["observed" if observed is not None else "shape"], *rest = shape
        event_shape = tuple(_known(length) for length in rest)

    if presample is not None:
        presample = as_presample(presample, current_shape(starts)[0], sequence is not None)
    covariates = () if covariates is None else covariates
    covariates = [
        as_data(covariate, "covariates")
        for covariate in (covariates if isinstance(covariates, tuple) else [covariates])
    ]
    arguments, emission, transition = _trace(step, presample, covariates)

    emission_shape, transition_shape = current_shape(emission), current_shape(transition)
    event_ndim = emission.owner.op.ndim_supp if event_shape is None else len(event_shape)
    timed_emission = timed and emission.ndim == event_ndim + 2
    timed_transition = timed and transition.ndim == 3
    regimes, event_shape = _regimes_and_event(
        emission_shape[timed_emission:], transition_shape[timed_transition:], event_shape
    )
    if len(event_shape) < emission.owner.op.ndim_supp:
        raise ValueError("a multivariate emission must have shape (regimes, entries)")
    known = {argument: _known(length) for argument, length in lengths.items()}
    known |= {f"covariates[{i}]": current_shape(x)[0] for i, x in enumerate(covariates)}
    known |= {"emission": emission_shape[0]} if timed_emission else {}
    known |= {"transition": transition_shape[0]} if timed_transition else {}
    if observed is not None:
        known["observed"] = current_shape(observed)[0]
    _check_lengths(known)

    past = arguments[0]
    if presample is None:
        presample = pt.zeros((1, 0), past.dtype)
    elif not agree(presample.type.shape[2:], event_shape):
        raise ValueError(
            f"each lag in presample must have the shape {event_shape} of one observation; "
            f"got {presample.type.shape[2:]}"
        )
    # Without a length of its own, the variable takes that of its per-step inputs.
    steps = pt.as_tensor(next(iter(lengths.values()), 0)).astype("int64")
    inputs = Inputs(steps, starts, presample.astype(past.dtype), covariates, [], [])
    traced = Step(arguments, emission, as_logits(transition, "transition"), pt.zeros(regimes))
    may_restart = laws.can_recur(traced.logits)

    dtype, restarts = None, 0
    if observed is not None:
        _check_observed(observed, emission)
        restarts = _count_restarts(name, traced, inputs, observed, may_restart)
        # PyMC casts observations to the variable's type, and an integer cannot be missing.
        can_be_missing = not isinstance(observed, Constant) or has_gaps(observed)
        if (
            can_be_missing
            and emission.dtype in discrete_dtypes
            and observed.dtype not in discrete_dtypes
        ):
            dtype = "float64"
    if initial is None and not may_restart:
        initial = np.eye(regimes)[0]  # the stationary law would start it at its end
    elif initial is None:
        initial = laws.default_law(name, traced, regimes, observed, starts, restarts)
    elif name is not None and isinstance(initial, str) and initial == "estimated":
        initial = laws.estimated_law(name, regimes)
    rule, first = laws.initial_rule(initial, arguments, regimes, current_shape(starts)[0])

    graph, parameters = detach(replace(traced, initial=first))
    process = Process(
        graph, regimes, event_shape, len(covariates), timed_emission, timed_transition, rule,
        may_restart, sequence is not None, any(map(has_gaps, [presample, *covariates])),
    )  # fmt: skip
    return switching_variable(process, replace(inputs, parameters=parameters), title, dtype)


def _known(length: Any) -> int | None:
    value = current_value(pt.as_tensor(length))
    return None if value is None else int(value)


def _trace(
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
        return _trace(step, presample.astype("float64"), covariates)
    if presample is None and variable_depends_on(emission, arguments[0]):
        raise ValueError("step reads the past, so pass presample=, the values before the first row")
    return arguments, emission, as_matrix(transition)


def _regimes_and_event(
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


def _check_lengths(lengths: dict[str, int | None]) -> None:
    if not lengths:
        raise ValueError("the number of steps is unknown; pass steps=, shape=, dims= or observed=")
    sizes = {length for length in lengths.values() if length is not None}
    if len(sizes) > 1 or any(size < 1 for size in sizes):
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(
            f"the number of steps must be positive and the same everywhere, but {listed}. "
            "Rows of the presample are not steps"
        )


def _check_observed(observed: TensorVariable, emission: TensorVariable) -> None:
    """Raise now, with the row, for what the likelihood would refuse later."""
    missing = pt.isnan(observed)
    if (never := current_value(missing.all(axis=0))) is not None and never.any():
        where = f" in column {first_row(never)}" if never.ndim else ""
        raise ValueError(f"observed has only missing values{where}; leave it out")
    if emission.owner.op.ndim_supp and not has_marginals(emission):
        _refuse(partly_missing(emission, missing), PARTLY_MISSING)
    if emission.dtype in discrete_dtypes:
        _refuse(observed > pt.floor(observed), "a discrete emission needs whole numbers")


def _refuse(flags: TensorVariable, message: str) -> None:
    if (row := first_row(current_value(flags))) is not None:
        raise ValueError(f"row {row} of observed: {message}")


def _count_restarts(
    name: str | None, step: Step, inputs: Inputs, observed: TensorVariable, may_restart: bool
) -> int:
    """Return how often the chain restarts, and say what missing inputs cost."""
    if (rows := plan_rows(step, inputs, observed, may_restart)) is None:
        return 0
    if not may_restart:
        _refuse(rows.restarts, NO_RESTART)
    ready, restarts = current_value(rows.ready), current_value(rows.restarts)
    if ready is None or restarts is None:
        return 0
    if not ready.any():
        raise ValueError("no row has all its lags and covariates, so none can be scored")
    if not ready.all():
        _log.info(
            "%s: rows not scored for a missing lag or covariate: %d of %d. Restarts: %d.",
            name, (~ready).sum(), len(ready), restarts.sum(),
        )  # fmt: skip
    return int(restarts.sum())
