"""The one-step terms of a switching process."""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import variable_depends_on
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions import emission_density
from pymc_nhms.distributions.carried_state import with_states
from pymc_nhms.distributions.graphs import hoist_checks, require
from pymc_nhms.distributions.initial_option import first_logits
from pymc_nhms.distributions.process import Inputs, Process, Step
from pymc_nhms.distributions.series import (
    Chains,
    Rows,
    Series,
    at_rows,
    filled,
    has_gaps,
    lagged,
    plan_chains,
    plan_rows,
    step_series,
)
from pymc_nhms.distributions.swappable import refuse_minibatches, store_gaps_as_nan
from pymc_nhms.distributions.timelast import over_time
from pymc_nhms.ops import chain_loglik

NO_RESTART = (
    "the chain would have to restart after a missing input of its transition, but it cannot "
    "return to every regime. Fill the input in, or end the sequence before it"
)


def one_step_terms(process: Process, inputs: Inputs, value: TensorVariable) -> TensorVariable:
    """Return log p(value[t] | earlier rows of its sequence), with shape (T,)."""
    if value.ndim != 1 + len(process.event_shape):
        raise ValueError(f"the value must have shape {('steps', *process.event_shape)}")
    # pm.observe brings values that the variable was not built with.
    refuse_minibatches([value], value.type.shape[0])
    store_gaps_as_nan([value])
    value = pt.specify_shape(value, (None, *process.event_shape)) if value.ndim > 1 else value
    inputs = with_states(process, inputs, value)
    step = process.step(inputs)
    emission = step.emission
    swappable = value.dtype not in discrete_dtypes and not isinstance(value, Constant)
    # Looking for lost lags on every call would slow all the models that have none.
    complete = not (has_gaps(value) or (swappable and not (step.reads_past or process.has_state)))
    scored = value if complete else pt.moveaxis(filled(pt.moveaxis(value, 0, -1)), -1, 0)
    observed = scored.astype(emission.dtype)
    rows = plan_rows(step, inputs, value, process.may_restart)
    series = filled_series(step, inputs, scored)

    density, with_row = emission_density.log_density(
        emission, observed, series, process.timed_emission
    )
    if variable_depends_on(density, inputs.rngs):
        raise ValueError(
            "the emission has a random parameter that is not in the model; "
            "give it a name, and create it outside the step function"
        )
    (density, logits, initial), checks = hoist_checks(
        [density, step.logits, step.initial], [*inputs.parameters, *inputs.covariates, value]
    )
    density, logits, *conditions = over_time([density, logits, *(c for _, c in checks)], with_row)

    chains = _chains(process, inputs, value, rows)
    starts = chains.starts
    if not complete:
        density = emission_density.sum_out_missing(
            density, emission, value, series, process.timed_emission
        )
    elif swappable:
        starts = require(starts, ~pt.isnan(value), emission_density.NEW_GAPS)
    if density.ndim > 2:
        density = density.sum(axis=tuple(range(1, density.ndim - 1)))
    if rows is not None:
        density = pt.switch(rows.ready, density, 0.0)

    logits = process.kernel_logits(logits)
    initial = first_logits(
        process, initial, logits, at_rows(series, starts), chains, inputs.earlier
    )
    terms = chain_loglik(density, logits, initial, starts, normalise=True)

    if emission.dtype in discrete_dtypes and value.dtype not in discrete_dtypes:
        whole = pt.eq(observed, scored).all(axis=tuple(range(1, value.ndim)))
        terms = pt.switch(whole, terms, -np.inf)
    if not checks:
        return terms
    return check_parameters(terms, *conditions, msg="; ".join(message for message, _ in checks))


def filled_series(step: Step, inputs: Inputs, scored: TensorVariable) -> Series:
    """Return the step's arguments at all steps, without gaps, for values that have none."""
    past = lagged(scored.astype(inputs.presample.dtype), inputs) if step.reads_past else None
    sources = dict(zip(step.arguments, [inputs.presample, *inputs.covariates], strict=True))
    series = step_series(step, inputs, past)
    return {row: filled(x) if has_gaps(sources[row]) else x for row, x in series.items()}


def _chains(process: Process, inputs: Inputs, value: TensorVariable, rows: Rows | None) -> Chains:
    starts = inputs.starts
    if process.is_panel:
        same_length = pt.eq(value.shape[0], inputs.steps)
        starts = require(starts, same_length, "sequence must have one label for each observed row")
    if rows is not None and not process.may_restart:
        return Chains(require(starts, ~rows.restarts, NO_RESTART))
    return plan_chains(starts, value, rows)
