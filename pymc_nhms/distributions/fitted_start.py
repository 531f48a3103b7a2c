"""Initial laws that add a variable to the model."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.distributions.graphs import current_value, entries_read
from pymc_nhms.distributions.process import Inputs, Step
from pymc_nhms.distributions.starting import default_for, mostly_short

_log = logging.getLogger("pymc.nhms")


class _Term(NamedTuple):
    """One entry of one of a step's arguments, with the mean and spread of its values."""

    argument: int
    entry: tuple[int, ...]
    centre: float
    spread: float


def estimated_law(name: str, regimes: int) -> TensorVariable:
    """Add a flat Dirichlet variable to the model in context."""
    return pm.Dirichlet(f"{name}_initial", np.ones(regimes), dims=_regime_dims(regimes))


def default_law(
    name: str | None,
    step: Step,
    regimes: int,
    observed: TensorVariable | None,
    inputs: Inputs,
    restarts: int,
) -> str | Callable:
    """Return "stationary", or a fitted logit for a chain that starts many times."""
    if name is None or observed is None or regimes == 1:
        return "stationary"
    values, first_rows = current_value(observed), current_value(inputs.starts)
    if values is None or first_rows is None:
        return "stationary"
    everywhere = step.reads_past and mostly_short(np.diff(first_rows, append=len(values)))
    count = restarts + everywhere * len(first_rows)
    if not default_for(count, regimes, 0).is_fitted:
        return "stationary"
    lags, covariates = _lag_terms(step, values), _covariate_terms(step, inputs)
    has_covariates = default_for(count, regimes, len(lags) + len(covariates)).has_covariates
    _log.info("%s: %d starts get a fitted logit, %s_initial_coef.", name, count, name)
    return _fitted_logit(name, regimes, lags + covariates * has_covariates)


def _lag_terms(step: Step, observed: np.ndarray) -> list[_Term]:
    centre, spread = np.nanmean(observed, axis=0), np.nanstd(observed, axis=0)
    read = map(tuple, np.argwhere(entries_read([step.emission, step.logits], step.arguments[0])))
    return [_Term(0, at, centre[at[1:]], spread[at[1:]]) for at in read if spread[at[1:]] > 0]


def _covariate_terms(step: Step, inputs: Inputs) -> list[_Term]:
    """Return the data that the transition reads, less any that the earlier ones determine."""
    terms: list[_Term] = []
    columns: list[np.ndarray] = []
    for argument, covariate in enumerate(inputs.covariates, 1):
        # Integers may be labels.
        if (values := current_value(covariate)) is None or values.dtype.kind != "f":
            continue
        for at in map(tuple, np.argwhere(entries_read([step.logits], step.arguments[argument]))):
            column = values[:, *at]
            if np.nanmax(column) > np.nanmin(column):
                term = _Term(argument, at, np.nanmean(column), np.nanstd(column))
                both = np.array([*columns, (column - term.centre) / term.spread])
                complete = both[:, ~np.isnan(both).any(axis=0)]
                if np.linalg.matrix_rank(np.cov(complete), rtol=1e-10) == len(both):
                    terms, columns = [*terms, term], list(both)
    return terms


def _fitted_logit(name: str, regimes: int, terms: list[_Term]) -> Callable:
    """Add the coefficients of a logit in the standardised terms to the model; return its law."""
    dims = _regime_dims(regimes)
    coefs = pm.ZeroSumNormal(
        f"{name}_initial_coef", sigma=2.5, shape=(1 + len(terms), regimes),
        dims=dims and (f"{name}_initial_term", *dims),
    )  # fmt: skip

    def law(*arguments: TensorVariable) -> TensorVariable:
        row = pt.stack(
            [1.0, *((arguments[t.argument][t.entry] - t.centre) / t.spread for t in terms)]
        )
        return pt.special.softmax((row[:, None] * coefs).sum(axis=0), axis=-1)

    return law


def _regime_dims(regimes: int) -> tuple[str] | None:
    """Name the regimes' axis if the model does, so that ``align_regimes`` renumbers it too."""
    return ("regime",) if len(pm.modelcontext(None).coords.get("regime") or ()) == regimes else None
