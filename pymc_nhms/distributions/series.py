"""The arguments of one step at all steps, and what follows where some of them are missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.distributions.graphs import current_value, entries_read
from pymc_nhms.distributions.process import Inputs, Step

#: From the arguments of one step to their values at all steps, with time last.
type Series = Mapping[TensorVariable, TensorVariable]


def has_gaps(values: TensorVariable) -> bool:
    """Tell whether constants or ``pm.Data`` hold a NaN at present."""
    known = current_value(values)
    return known is not None and bool(np.isnan(known).any())


def filled(values: TensorVariable) -> TensorVariable:
    """Put an observed value in each gap along the last axis, for terms that are then left out.

    Masking a NaN afterwards would leave it in gradients.
    """
    missing = pt.isnan(values)
    first = pt.take_along_axis(values, pt.argmax(~missing, axis=-1)[..., None], axis=-1)
    result = pt.switch(missing, pt.switch(pt.isnan(first), 1, first), values)
    return pt.specify_shape(result, values.type.shape)


def lagged(value: TensorVariable, inputs: Inputs) -> TensorVariable:
    """Return each step's past (T, lags, *event), newest first, within its own sequence."""
    series = [value]
    for lag in range(1, inputs.presample.type.shape[1] + 1):
        shifted = pt.concatenate([series[-1][:1], series[-1][:-1]])
        series.append(shifted[inputs.starts].set(inputs.presample[:, -lag]))
    return pt.moveaxis(pt.stack(series[1:]), 1, 0)


def step_series(step: Step, inputs: Inputs, past: TensorVariable | None) -> Series:
    """Map the step's arguments to the covariates and, if it is given, the past (T, lags, ...)."""
    pairs = zip(step.arguments, [past, *inputs.covariates], strict=True)
    return {row: pt.moveaxis(values, 0, -1) for row, values in pairs if values is not None}


def at_rows(series: Series, rows: TensorVariable) -> Series:
    """Keep the given steps."""
    return {row: values[..., rows] for row, values in series.items()}


def start_marks(starts: TensorVariable, steps: TensorVariable) -> TensorVariable:
    """Return 1 on the first row of each sequence, and 0 on the others."""
    return pt.zeros((steps,), "int64")[starts].set(1)


def lacks_input(
    outputs: Sequence[TensorVariable], missing: Series, steps: TensorVariable
) -> TensorVariable:
    """Mark the steps (T,) at which the outputs read an entry that is ``missing``."""
    flags = pt.zeros((steps,), "bool")
    for row, marks in missing.items():
        flags |= (marks & entries_read(outputs, row)[..., None]).any(axis=tuple(range(row.ndim)))
    return flags


@dataclass(frozen=True)
class Rows:
    """The fate of the rows (T,) where inputs are missing. Nothing is filled in.

    ``in_chain`` marks the steps of a chain, and ``ready`` those whose emission has its inputs.
    ``restarts`` marks the rows that begin a chain, but not a sequence.
    """

    in_chain: TensorVariable
    ready: TensorVariable
    restarts: TensorVariable


def plan_rows(step: Step, inputs: Inputs, value: TensorVariable, may_restart: bool) -> Rows | None:
    """Return the fate of the rows, or None if at present they all have their inputs.

    A lost lag or transition input ends a chain. One that may not restart outlasts a lost lag.
    """
    past = step.arguments[0]
    lags_lost = step.reads_past and (has_gaps(value) or has_gaps(inputs.presample))
    series = step_series(
        step, inputs, lagged(value.astype("float64"), inputs) if lags_lost else None
    )
    gappy = {row: pt.isnan(x) for row, x in series.items() if row is past or has_gaps(x)}
    if not gappy:
        return None

    def complete(outputs: Sequence[TensorVariable], among: Series = gappy) -> TensorVariable:
        return ~lacks_input(outputs, among, value.shape[0])

    in_chain = complete([step.logits, step.initial])
    if may_restart and lags_lost:
        in_chain &= complete([step.emission], {past: gappy[past]})
    after_gap = in_chain & ~pt.concatenate([in_chain[:1], in_chain[:-1]])
    restarts = after_gap & pt.eq(start_marks(inputs.starts, value.shape[0]), 0)
    return Rows(in_chain, in_chain & complete([step.emission]), restarts)


@dataclass(frozen=True)
class Chains:
    """The first row (n,) of each chain.

    Unless there is one chain to a sequence, ``sequences`` holds the sequence of each, and
    ``scored_before`` the number of its rows that earlier chains scored.
    """

    starts: TensorVariable
    sequences: TensorVariable | None = None
    scored_before: TensorVariable | None = None

    @property
    def is_restart(self) -> TensorVariable:
        """Marks the chains that follow a gap, rather than begin their sequence."""
        if self.scored_before is None:
            return pt.zeros_like(self.starts, "bool")
        return self.scored_before > 0


def scored_rows(value: TensorVariable, rows: Rows | None) -> TensorVariable:
    """Mark the rows (T,) that have a term in the likelihood."""
    is_seen = ~pt.isnan(value).all(axis=tuple(range(1, value.ndim)))
    return is_seen if rows is None else is_seen & rows.ready


def plan_chains(starts: TensorVariable, value: TensorVariable, rows: Rows | None) -> Chains:
    """Return the chains of the sequences that begin at ``starts``."""
    if rows is None:
        return Chains(starts)
    marks, scored = start_marks(starts, value.shape[0]), scored_rows(value, rows).astype("int64")
    first_rows = (marks + rows.restarts).nonzero()[0]
    sequences, before = pt.cumsum(marks)[first_rows] - 1, pt.cumsum(scored) - scored
    return Chains(first_rows, sequences, before[first_rows] - before[starts][sequences])
