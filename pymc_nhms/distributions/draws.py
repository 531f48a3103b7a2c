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


def per_step_inputs(process: Process, inputs: Inputs, step: Step) -> list[TensorVariable]:
    """Return the covariates, and then whichever of the emission and logits have a time axis."""
    timed = [step.emission] * process.timed_emission + [step.logits] * process.timed_transition
    return [*inputs.covariates[: process.n_covariates - process.has_state], *timed]


def length(process: Process, inputs: Inputs, step: Step) -> TensorVariable:
    """Return T. Per-step inputs decide it, so that new covariates alone resize a prediction."""
    per_step = per_step_inputs(process, inputs, step)
    return per_step[0].shape[0] if per_step and not process.is_panel else inputs.steps


def draw(process: Process, inputs: Inputs) -> tuple[list[Variable], TensorVariable, TensorVariable]:
    """Return the advanced generators, one draw (T, *event) that feeds itself, and its regimes.

    Values that would depend on a missing input are NaN, and their regimes -1.
    """
    if not process.has_missing_inputs:
        return _draw(process, inputs)
    presample, *covariates = (filled(x.T).T for x in (inputs.presample, *inputs.covariates))
    complete = replace(inputs, presample=presample, covariates=covariates)
    (rngs, values, regimes), unknown = _draw(process, complete), _unknown(process, inputs)
    values = pt.switch(
        pt.shape_padright(unknown, values.ndim - 1), np.nan, values.astype("float64")
    )
    return rngs, values, pt.switch(unknown, -1, regimes)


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


def _draw(
    process: Process, inputs: Inputs
) -> tuple[list[Variable], TensorVariable, TensorVariable]:
    step = process.step(inputs)
    per_step, steps = per_step_inputs(process, inputs, step), length(process, inputs, step)
    # A scan stops quietly at its shortest sequence.
    per_step = [pt.specify_shape(x, (steps, *[None] * (x.ndim - 1))) for x in per_step]

    is_start, has_lags = start_marks(inputs.starts, steps), step.reads_past
    sequence = pt.cumsum(is_start) - 1
    # What one step hands to the next, besides its regime, as each sequence begins with it.
    carried = {step.arguments[0]: inputs.presample[:, ::-1]} if has_lags else {}
    carried |= {step.arguments[-1]: inputs.covariates[-1]} if process.has_state else {}
    # Only the sequences' first steps are read from these series.
    series = {**step_series(step, inputs, None)}
    series |= {row: pt.moveaxis(first[sequence], 0, -1) for row, first in carried.items()}
    logits = process.kernel_logits(*over_time([step.logits], series))
    initial = first_logits(
        process, step.initial, logits, at_rows(series, inputs.starts), Chains(inputs.starts),
        inputs.earlier,
    )  # fmt: skip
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
        rows, (regime, *handed) = list(rest[: len(per_step)]), rest[len(per_step) :]
        own_rngs = handed[len(carried) :]
        now = [
            row.type.filter_variable(pt.switch(is_start, first[sequence], last))
            for (row, first), last in zip(carried.items(), handed, strict=False)
        ]
        past, states = now[0] if has_lags else step.arguments[0], now[has_lags:]
        arguments = [past, *rows[: process.n_covariates - len(states)], *states]
        here = replace(inputs, rngs=[*(own_rngs or rngs), regime_rng])
        candidates, moves, *_ = process.step(here, arguments).outputs
        own_rngs = _advanced(candidates, own_rngs) if own_rngs else []
        moves = rows.pop() if process.timed_transition else moves
        candidates = rows.pop() if process.timed_emission else candidates

        regime = pt.argmax(pt.switch(is_start, initial[sequence], moves[regime]) + noise)
        value = candidates[regime]
        later = [pt.concatenate([value[None].astype(past.dtype), past[:-1]])] if has_lags else []
        later += [process.step(here, arguments, value).next_state] if states else []
        later = [old.type.filter_variable(new) for old, new in zip(handed, later, strict=False)]
        return [value, regime, *later, *own_rngs]

    values, regimes, *results = pytensor.scan(
        one_step,
        sequences=[is_start, sequence, noise, *per_step],
        outputs_info=[
            None,
            pt.zeros((), "int64"),
            *(x[0] for x in carried.values()),
            *stepped_rngs,
        ],
        return_updates=False,
    )
    rngs = _advanced(step.emission, rngs) if process.timed_emission else results[len(carried) :]
    return [*rngs, regime_rng], values, regimes
