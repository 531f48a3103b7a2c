"""The one-step terms of a switching process."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import variable_depends_on
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.graphs import hoist_checks, require
from pymc_nhms.distributions.process import Inputs, Process
from pymc_nhms.distributions.timelast import over_time
from pymc_nhms.kernels.starts import GIVEN, STATIONARY
from pymc_nhms.ops import chain_loglik, start_laws

MISSING_LAG = (
    "a missing value is needed as a lag, and cannot be summed out exactly. Drop the missing rows "
    "and start a new sequence after each gap, with sequence= and a presample for each sequence"
)
PARTLY_MISSING = (
    "a multivariate emission is only partly observed. Mark the whole row as missing, or use an "
    "emission whose entries are independent given the regime"
)


def lagged(process: Process, inputs: Inputs, value: TensorVariable) -> TensorVariable:
    """Return each step's past (lags, T, *event), newest first, within its own sequence."""
    series = [value.astype(inputs.presample.dtype)]
    for lag in range(1, process.lags + 1):
        shifted = pt.concatenate([series[-1][:1], series[-1][:-1]])
        series.append(shifted[inputs.starts].set(inputs.presample[:, -lag]))
    return pt.stack(series[1:])


def missing_as_lag(missing: TensorVariable, starts: TensorVariable) -> TensorVariable:
    """Tell which missing entries are not on the last row of their sequence."""
    return missing[starts - 1].set(np.array(False))


def partly_missing(missing: TensorVariable, joint_ndim: int) -> TensorVariable:
    """Tell where the last ``joint_ndim`` axes hold both missing and observed entries."""
    axes = tuple(range(missing.ndim - joint_ndim, missing.ndim))
    return missing.any(axis=axes) & ~missing.all(axis=axes)


def step_series(
    placeholders: list[TensorVariable], inputs: Inputs, past: TensorVariable | None
) -> dict[TensorVariable, TensorVariable]:
    """Map one step's arguments to their values at all steps, with time last."""
    series = {
        row: pt.moveaxis(covariate, 0, -1)
        for row, covariate in zip(placeholders[1:], inputs.covariates, strict=True)
    }
    return series if past is None else {placeholders[0]: pt.moveaxis(past, 1, -1), **series}


def kernel_logits(process: Process, logits: TensorVariable) -> TensorVariable:
    """Return logits as (K, K) or (K, K, T), with a static K for the kernel to unroll."""
    if process.timed_transition:
        logits = pt.moveaxis(logits, 0, -1)
    return pt.specify_shape(logits, (process.regimes, process.regimes, None)[: logits.ndim])


def initial_logits(process: Process, inputs: Inputs, logits: TensorVariable) -> TensorVariable:
    """Return the logits (n, K) of each sequence's first regime."""
    rule = process.initial_rule
    if rule == GIVEN:
        return inputs.initial
    rules = pt.full_like(inputs.starts, STATIONARY if rule is None else rule)
    laws = start_laws(logits, inputs.starts, rules, inputs.initial)
    if rule is not None:
        return laws
    # A stationary law that leaves regimes out would start a left-to-right chain at its end.
    first_regime = np.where(np.arange(process.regimes) == 0, 0.0, -np.inf)
    return pt.switch(laws.min(axis=1, keepdims=True) > -np.inf, laws, first_regime)


def _filled(value: TensorVariable, missing: TensorVariable) -> TensorVariable:
    """Put an observed value in each gap: masking a NaN afterwards would leave it in gradients."""
    first_observed = pt.take_along_axis(value, pt.argmax(~missing, axis=0)[None], axis=0)
    return pt.switch(missing, pt.switch(pt.isnan(first_observed), 1, first_observed), value)


def one_step_terms(process: Process, inputs: Inputs, value: TensorVariable) -> TensorVariable:
    """Return log p(value[t] | earlier rows of its sequence), with shape (T,)."""
    if value.ndim != 1 + len(process.event_shape):
        raise ValueError(f"the value must have shape {('steps', *process.event_shape)}")
    value = pt.specify_shape(value, (None, *process.event_shape)) if value.ndim > 1 else value
    complete = value.dtype in discrete_dtypes or (
        isinstance(value, Constant) and not np.isnan(value.data).any()
    )
    starts = inputs.starts
    if process.is_panel:
        same_length = pt.eq(value.shape[0], inputs.steps)
        starts = require(starts, same_length, "sequence must have one label for each observed row")

    placeholders = process.placeholders()
    emission, logits = process.step(placeholders, inputs)
    joint_ndim = emission.owner.op.ndim_supp
    missing = pt.isnan(value)
    scored = value if complete else _filled(value, missing)
    past = lagged(process, inputs, scored) if process.lags else None
    if process.lags and not complete:
        starts = require(starts, ~missing_as_lag(missing, inputs.starts), MISSING_LAG)
    if joint_ndim and not complete:
        starts = require(starts, ~partly_missing(missing, joint_ndim), PARTLY_MISSING)

    series = step_series(placeholders, inputs, past)
    observed = scored.astype(emission.dtype)
    # The regime axis is always explicit in the value: MvNormal is wrong when it has to add it.
    if process.timed_emission:
        density = pt.moveaxis(pm.logp(emission, observed[:, None]), 0, -1)
    else:
        row = pt.tensor(dtype=emission.dtype, shape=process.event_shape)
        series[row] = pt.moveaxis(observed, 0, -1)
        density = pm.logp(emission, row[None])
    if variable_depends_on(density, inputs.rngs):
        raise ValueError(
            "the emission has a random parameter that is not in the model; "
            "give it a name, and create it outside the step function"
        )
    (density, logits, initial), checks = hoist_checks(
        [density, logits, inputs.initial], [*inputs.parameters, *inputs.covariates, value]
    )
    density, logits, *conditions = over_time([density, logits, *(c for _, c in checks)], series)

    if not complete:
        gaps = missing.any(axis=tuple(range(value.ndim - joint_ndim, value.ndim)))
        density = pt.switch(pt.moveaxis(gaps, 0, -1), 0.0, density)
    if density.ndim > 2:
        density = density.sum(axis=tuple(range(1, density.ndim - 1)))
    logits = kernel_logits(process, logits)
    initial = initial if process.initial_rule == GIVEN else initial_logits(process, inputs, logits)
    terms = chain_loglik(density, logits, initial, starts, normalise=True)

    if emission.dtype in discrete_dtypes and value.dtype not in discrete_dtypes:
        whole = pt.eq(observed, scored).all(axis=tuple(range(1, value.ndim)))
        terms = pt.switch(whole, terms, -np.inf)
    if not checks:
        return terms
    return check_parameters(terms, *conditions, msg="; ".join(message for message, _ in checks))
