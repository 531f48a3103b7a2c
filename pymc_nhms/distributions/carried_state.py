"""The state that a step function carries through time, such as a GARCH variance."""

from dataclasses import replace

import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.distributions.graphs import require
from pymc_nhms.distributions.process import Inputs, Process
from pymc_nhms.distributions.series import has_gaps, lagged, start_marks

NO_GAPS = (
    "with state=, no value of observed, presample or covariates may be missing, since every later "
    "state would be unknown. Drop the row, and begin a new sequence after it with sequence="
)
_OTHER_LENGTH = "covariates must have one row for each row of observed"


def states_after(process: Process, inputs: Inputs, value: TensorVariable) -> TensorVariable:
    """Return the state (T, ...) that follows each row of the series ``value``."""
    step = process.step(inputs)
    *covariates, first = inputs.covariates
    rows = [value, *covariates]
    if step.reads_past:
        rows.append(lagged(value.astype(inputs.presample.dtype), inputs))
    if any(map(has_gaps, rows)):
        raise ValueError(NO_GAPS)
    is_start = start_marks(inputs.starts, value.shape[0])

    def one_step(
        is_start: TensorVariable, first: TensorVariable, y: TensorVariable, *rest: TensorVariable
    ) -> TensorVariable:
        *rows, carried = rest[: len(rest) - len(inputs.parameters)]
        own = replace(inputs, parameters=rest[len(rows) + 1 :])
        past = rows.pop() if step.reads_past else step.arguments[0]
        state = pt.switch(is_start, first, carried)
        following = process.step(own, [past, *rows, state], y).next_state
        return carried.type.filter_variable(following)

    # A scan stops quietly at its shortest sequence.
    rows = [require(x, pt.eq(x.shape[0], value.shape[0]), _OTHER_LENGTH) for x in rows]
    return pytensor.scan(
        one_step,
        sequences=[is_start, first[pt.cumsum(is_start) - 1], *rows],
        outputs_info=[first[0]],
        # Else the scan would take in the graphs behind them, where PyMC cannot put their values.
        non_sequences=list(inputs.parameters),
        return_updates=False,
    )


def with_states(process: Process, inputs: Inputs, value: TensorVariable) -> Inputs:
    """Return the inputs with the state on each row, so that it is one more covariate."""
    if not process.has_state:
        return inputs
    *covariates, first = inputs.covariates
    after = states_after(process, inputs, value)
    states = pt.concatenate([after[:1], after[:-1]])[inputs.starts].set(first)
    return replace(inputs, covariates=[*covariates, require(states, ~pt.isnan(value), NO_GAPS)])
