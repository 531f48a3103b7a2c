"""Recursive draws of a switching process."""

from dataclasses import replace

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_nhms.distributions.graphs import require
from pymc_nhms.distributions.initial_option import first_logits
from pymc_nhms.distributions.process import Inputs, Process, Step
from pymc_nhms.distributions.series import (
    Chains,
    at_rows,
    filled,
    lacks_input,
    start_marks,
    step_series,
)
from pymc_nhms.distributions.timelast import over_time

_MISSING_INPUT = "the presample or covariates now have missing values, which a draw would need"


def _advanced(emission: TensorVariable, rngs: list[Variable]) -> list[Variable]:
    """Return the generators as they are once ``emission`` is drawn."""
    updates = collect_default_updates([emission], inputs=rngs, must_be_shared=False)
    return [updates.get(rng, rng) for rng in rngs]


def _per_step(process: Process, inputs: Inputs, step: Step) -> list[TensorVariable]:
    """Return the covariates, and then whichever of the emission and logits have a time axis."""
    timed = [step.emission] * process.timed_emission + [step.logits] * process.timed_transition
    return [*inputs.covariates, *timed]


def length(process: Process, inputs: Inputs, step: Step) -> TensorVariable:
    """Return T. Per-step inputs decide it, so that new covariates alone resize a prediction."""
    per_step = _per_step(process, inputs, step)
    return per_step[0].shape[0] if per_step and not process.is_panel else inputs.steps


def draw(process: Process, inputs: Inputs) -> tuple[list[Variable], TensorVariable]:
    """Return the advanced generators and one draw (T, *event), whose own values are its lags.

    Values that would depend on a missing input are NaN.
    """
    if not process.has_missing_inputs:
        return _draw(process, inputs)
    presample, *covariates = (filled(x.T).T for x in (inputs.presample, *inputs.covariates))
    rngs, values = _draw(process, replace(inputs, presample=presample, covariates=covariates))
    unknown = pt.shape_padright(_unknown(process, inputs), values.ndim - 1)
    return rngs, pt.switch(unknown, np.nan, values.astype("float64"))


def _unknown(process: Process, inputs: Inputs) -> TensorVariable:
    """Mark the steps that lack an input, and those after one that hands its ignorance on."""
    step = process.step(inputs)
    steps = length(process, inputs, step)
    sequence = pt.cumsum(start_marks(inputs.starts, steps)) - 1
    missing = {row: pt.isnan(x) for row, x in step_series(step, inputs, None).items()}
    lasting = step.outputs if step.reads_past else [step.logits, step.initial]
    breaks = lacks_input(lasting, missing, steps).astype("int64")
    count = pt.cumsum(breaks)
    unknown = count > (count - breaks)[inputs.starts][sequence]
    if step.reads_past:
        unknown |= pt.isnan(inputs.presample).flatten(2).any(axis=1)[sequence]
    return unknown | lacks_input([step.emission], missing, steps)


def _draw(process: Process, inputs: Inputs) -> tuple[list[Variable], TensorVariable]:
    step = process.step(inputs)
    per_step, steps = _per_step(process, inputs, step), length(process, inputs, step)
    # A scan stops quietly at its shortest sequence.
    per_step = [pt.specify_shape(x, (steps, *[None] * (x.ndim - 1))) for x in per_step]

    is_start, has_lags = start_marks(inputs.starts, steps), step.reads_past
    sequence = pt.cumsum(is_start) - 1
    first_past = inputs.presample[:, ::-1]
    # Only the sequences' first steps are read from these series, and there the past is known.
    series = step_series(step, inputs, first_past[sequence] if has_lags else None)
    logits = process.kernel_logits(*over_time([step.logits], series))
    initial = first_logits(
        process, step.initial, logits, at_rows(series, inputs.starts), Chains(inputs.starts)
    )
    for values in [inputs.presample] * has_lags + list(inputs.covariates):
        initial = require(initial, ~pt.isnan(values), _MISSING_INPUT)
    *rngs, regime_rng = inputs.rngs
    regime_rng, noise = pt.random.gumbel(
        0.0, 1.0, size=(steps, process.regimes), rng=regime_rng, return_next_rng=True
    )
    stepped_rngs = [] if process.timed_emission else rngs

    def one_step(
        is_start: TensorVariable, sequence: TensorVariable, noise: TensorVariable, *rest: Variable
    ) -> list[Variable]:
        rows, state = list(rest[: len(per_step)]), rest[len(per_step) :]
        regime, own_rngs = state[0], list(state[1 + has_lags :])
        past = step.arguments[0]
        if has_lags:
            past = past.type.filter_variable(pt.switch(is_start, first_past[sequence], state[1]))
        here = replace(inputs, rngs=[*(own_rngs or rngs), regime_rng])
        candidates, moves, _ = process.step(here, [past, *rows[: process.n_covariates]]).outputs
        own_rngs = _advanced(candidates, own_rngs) if own_rngs else []
        moves = rows.pop() if process.timed_transition else moves
        candidates = rows.pop() if process.timed_emission else candidates

        regime = pt.argmax(pt.switch(is_start, initial[sequence], moves[regime]) + noise)
        value = candidates[regime]
        if not has_lags:
            return [value, regime, *own_rngs]
        next_past = pt.concatenate([value[None].astype(past.dtype), past[:-1]])
        return [value, regime, state[1].type.filter_variable(next_past), *own_rngs]

    state = [pt.zeros((), "int64"), *[first_past[0]] * has_lags]
    values, *results = pytensor.scan(
        one_step,
        sequences=[is_start, sequence, noise, *per_step],
        outputs_info=[None, *state, *stepped_rngs],
        return_updates=False,
    )
    rngs = _advanced(step.emission, rngs) if process.timed_emission else results[len(state) :]
    return [*rngs, regime_rng], values
