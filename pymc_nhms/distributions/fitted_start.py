"""Initial laws that add a variable to the model."""

import logging
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_nhms.chain.start_rules import chosen_terms, fitted_starts
from pymc_nhms.distributions.graphs import current_value, entries_read, is_distribution, is_random
from pymc_nhms.distributions.initial_option import InitialLaw
from pymc_nhms.distributions.process import Inputs, Step, closed_over
from pymc_nhms.distributions.series import Rows, lagged, plan_chains, scored_rows
from pymc_nhms.kernels.first_state import GIVEN, STATIONARY

# Integers with no more distinct values than this are taken for labels.
_MOST_LEVELS = 10

_log = logging.getLogger("pymc.nhms")


class _Term(NamedTuple):
    """A standardised term: on a chain's first row as a graph, and its ``values`` on all rows."""

    graph: TensorVariable
    values: np.ndarray
    is_lag: bool = False


def estimated_law(name: str, regimes: int) -> TensorVariable:
    """Add a flat Dirichlet variable to the model in context."""
    return pm.Dirichlet(f"{name}_initial", np.ones(regimes), dims=_regime_dims(regimes))


def default_law(
    name: str,
    step: Step,
    regimes: int,
    inputs: Inputs,
    observed: TensorVariable,
    rows: Rows | None,
) -> InitialLaw | None:
    """Add to the model the logits that the rules of ``starting`` ask for, if there are any."""
    if rows is None and inputs.starts.type.shape == (1,):
        return None
    chains = plan_chains(inputs.starts, observed, rows)
    wanted = inputs.starts, chains.starts, chains.is_restart, scored_rows(observed, rows)
    known = [value for value in map(current_value, wanted) if value is not None]
    if len(known) < len(wanted):
        return None
    heads, starts, is_restart, scored = known
    counts = np.add.reduceat(scored, starts) > 0
    kinds = {"initial": starts[counts & ~is_restart], "restart": starts[counts & is_restart]}
    sequences = np.searchsorted(heads, kinds["initial"], side="right") - 1
    lengths = np.diff(heads, append=len(scored))[sequences]
    is_fitted = fitted_starts(lengths, len(kinds["restart"])) if len(lengths) else (False, False)
    # With given parameters there is no estimate to bias, and the model stays free of unknowns.
    if not any(is_fitted) or not is_random(*closed_over(step), *inputs.covariates):
        return None
    terms = [*_lag_terms(step, inputs, observed), *_covariate_terms(step, inputs, len(scored))]
    fitted = compress(kinds.values(), is_fitted)
    # A lone logit has the first name, whichever starts it is for.
    logits = [
        _logit(f"{name}_{kind}", regimes, terms, own)
        for kind, own in zip(kinds, fitted, strict=False)
    ]
    first, later = (GIVEN if is_on else STATIONARY for is_on in is_fitted)
    return InitialLaw(
        first, later, pt.stack(logits) if all(is_fitted) else logits[0], all(is_fitted)
    )


def _standardised(graph: Any, values: np.ndarray, like: np.ndarray) -> tuple[Any, np.ndarray]:
    centre, spread = np.nanmean(like), np.nanstd(like) or 1.0
    return (graph - centre) / spread, (values - centre) / spread


def _lag_terms(step: Step, inputs: Inputs, observed: TensorVariable) -> Iterator[_Term]:
    if not step.reads_past:
        return
    y, past = current_value(observed), current_value(lagged(observed.astype("float64"), inputs))
    if y is None or past is None:
        return
    for at in np.argwhere(entries_read([step.emission, step.logits], step.arguments[0])):
        yield _Term(*_standardised(step.arguments[0][*at], past[:, *at], y[:, *at[1:]]), True)


def _covariate_terms(step: Step, inputs: Inputs, steps: int) -> Iterator[_Term]:
    for graph, values in _transition_data(step, inputs, steps):
        levels = np.unique(values)
        if values.dtype.kind == "f" or len(levels) > _MOST_LEVELS:
            yield _Term(*_standardised(graph, values, values))
            continue
        for level in levels[1:]:
            yield _Term(*_standardised(pt.eq(graph, level), values == level, values == level))


def _transition_data(step: Step, inputs: Inputs, steps: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each column of data that the transition reads: on a first row, and on all (T,)."""
    # A state, which is the last argument, is no data.
    for row, covariate in zip(step.arguments[1:], inputs.covariates, strict=False):
        if (values := current_value(covariate)) is not None:
            for at in np.argwhere(entries_read([step.logits], row)):
                yield row[*at], values[:, *at]
    if step.logits.ndim == 2:
        return
    # One matrix for each step is made from whole columns, which only its graph shows.
    random = [variable for variable in ancestors([step.logits]) if is_distribution(variable)]
    for root in ancestors([step.logits], blockers=random):
        is_data = root.owner is None and isinstance(root, TensorVariable)
        if is_data and (values := current_value(root)) is not None and steps in values.shape:
            axis = values.shape.index(steps)
            first_rows, values = (
                pt.moveaxis(root, axis, 0)[inputs.starts],
                np.moveaxis(values, axis, 0),
            )
            yield from ((first_rows[:, *at], values[:, *at]) for at in np.ndindex(values.shape[1:]))


def _logit(name: str, regimes: int, terms: Sequence[_Term], starts: np.ndarray) -> TensorVariable:
    """Add the coefficients of a logit for these ``starts`` to the model, and return its logits."""
    values = np.reshape([term.values[starts] for term in terms], (len(terms), len(starts)))
    is_lag = np.array([term.is_lag for term in terms], bool)
    chosen = list(compress(terms, chosen_terms(np.nan_to_num(values), is_lag, regimes)))
    _log.info("%d starts get a fitted logit, %s_coef.", len(starts), name)
    dims = _regime_dims(regimes)
    coefs = pm.ZeroSumNormal(
        f"{name}_coef", sigma=2.5, shape=(1 + len(chosen), regimes),
        dims=dims and (f"{name}_term", *dims),
    )  # fmt: skip
    slopes = (pt.shape_padright(term.graph) * coefs[i] for i, term in enumerate(chosen, 1))
    return sum(slopes, coefs[0])


def _regime_dims(regimes: int) -> tuple[str] | None:
    """Name the regimes' axis if the model does, so that ``align_regimes`` renumbers it too."""
    return ("regime",) if len(pm.modelcontext(None).coords.get("regime") or ()) == regimes else None
