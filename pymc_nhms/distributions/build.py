"""From a step function and its options to a checked random variable."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_shape
from pytensor.graph.traversal import variable_depends_on
from pytensor.tensor import TensorVariable

from pymc_nhms.distributions import initial_option
from pymc_nhms.distributions.arguments import (
    agree,
    as_data,
    as_presample,
    sequence_starts,
)
from pymc_nhms.distributions.carried_state import NO_GAPS
from pymc_nhms.distributions.fitted_start import default_law, estimated_law
from pymc_nhms.distributions.graphs import current_shape, current_value
from pymc_nhms.distributions.observations import check_observed, check_rows, widened_dtype
from pymc_nhms.distributions.probabilities import as_logits, original_logits
from pymc_nhms.distributions.process import Inputs, Labels, Process, Step, detach
from pymc_nhms.distributions.series import has_gaps, plan_rows
from pymc_nhms.distributions.swappable import refuse_minibatches, store_gaps_as_nan
from pymc_nhms.distributions.tracing import as_state, regimes_and_event, trace, with_update
from pymc_nhms.distributions.variable import NO_BATCHES, switching_variable
from pymc_nhms.limits import check_array, check_chain_size


def build(
    title: str,
    step: Callable,
    *,
    timed: bool = False,
    presample: Any = None,
    covariates: Any = None,
    sequence: Any = None,
    initial: Any = None,
    state: Any = None,
    dtype: str | None = None,
    labels: Labels = Labels(),  # noqa: B008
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
    if dtype not in (None, "float64"):
        raise ValueError(f"dtype must be 'float64', so that counts can be NaN; got {dtype!r}")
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
    state = None if state is None else as_state(state)
    arguments, emission, transition, update = trace(step, presample, covariates, state)

    emission_shape, transition_shape = current_shape(emission), current_shape(transition)
    event_ndim = emission.owner.op.ndim_supp if event_shape is None else len(event_shape)
    timed_emission = timed and emission.ndim == event_ndim + 2
    timed_transition = timed and transition.ndim == 3
    regimes, event_shape = regimes_and_event(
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
    is_per_step = timed_transition or variable_depends_on(transition, arguments)
    length = _agreed_length(known)
    data = [x for x in (observed, presample, *covariates) if x is not None]
    refuse_minibatches([*data, emission, transition, starts], length)
    store_gaps_as_nan(data)
    check_chain_size(length, regimes, is_per_step)
    check_array("The emission's densities", length or 1, regimes, *event_shape)
    check_array("The lags", length or 1, *arguments[0].type.shape)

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
    may_restart = initial_option.can_recur(traced.logits)
    if update is not None:
        if any(map(has_gaps, data)):
            raise ValueError(NO_GAPS)
        traced = with_update(traced, update, event_shape)
        first_states = pt.broadcast_to(state, (starts.shape[0], *arguments[-1].type.shape))
        inputs = replace(inputs, covariates=[*covariates, first_states])

    first = None
    if observed is not None:
        check_observed(observed, emission, covariates)
        rows = plan_rows(traced, inputs, observed, may_restart)
        check_rows(name, rows, may_restart)
        dtype = widened_dtype(observed, emission) or dtype
        if initial is None and may_restart and name is not None and regimes > 1:
            given = replace(inputs, covariates=covariates)
            first = default_law(name, traced, regimes, given, observed, rows)
    if initial is None:
        # The stationary law would start a left-to-right chain at its end.
        initial = "stationary" if may_restart else np.eye(regimes)[0]
    elif name is not None and isinstance(initial, str) and initial == "estimated":
        initial = estimated_law(name, regimes)
    first = first or initial_option.initial_law(
        initial, arguments, regimes, current_shape(starts)[0]
    )

    # Logits may lie behind a named variable, which only the finished model's graph lets us see.
    has_matrix = original_logits(transition) is None
    moves = transition if has_matrix else traced.logits
    graph, parameters = detach(replace(traced, logits=moves, initial=first.logits))
    process = Process(
        graph, regimes, event_shape, len(inputs.covariates), timed_emission, timed_transition,
        first.rule, first.restart_rule, first.has_restart_law, may_restart, sequence is not None,
        any(map(has_gaps, [presample, *covariates])), has_matrix, state is not None, labels,
    )  # fmt: skip
    return switching_variable(process, replace(inputs, parameters=parameters), title, dtype)


def _known(length: Any) -> int | None:
    value = current_value(pt.as_tensor(length))
    return None if value is None else int(value)


def _agreed_length(lengths: dict[str, int | None]) -> int | None:
    if not lengths:
        raise ValueError("the number of steps is unknown; pass steps=, shape=, dims= or observed=")
    sizes = {length for length in lengths.values() if length is not None}
    if len(sizes) > 1 or any(size < 1 for size in sizes):
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(
            f"the number of steps must be positive and the same everywhere, but {listed}. "
            "Rows of the presample are not steps"
        )
    return sizes.pop() if sizes else None
