"""The pointwise log-likelihood of a time series, in each of its meanings."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.limits import check_array
from pymc_nhms.prediction.source import Source
from pymc_nhms.sampling.leave_one_out import left_out_terms
from pymc_nhms.specification.problem import Problem

LEAVE_ONE_OUT, ONE_STEP, SEQUENCE = "leave-one-out", "one-step", "sequence"
MEANINGS = {
    LEAVE_ONE_OUT: "log p(step | all other steps), exactly",
    ONE_STEP: "log p(step | earlier steps)",
    SEQUENCE: "log p(whole sequence)",
}


def resolve_kind(source: Source, kind: str | None) -> str:
    """Return ``kind`` checked, or the best that applies to single steps."""
    is_fed = source.has_feedback
    if kind is None:
        return ONE_STEP if is_fed else LEAVE_ONE_OUT
    if kind not in MEANINGS:
        raise ValueError(f"kind must be one of {list(MEANINGS)}, not {kind!r}.")
    if kind == LEAVE_ONE_OUT and is_fed:
        raise ValueError(
            "A response that later steps read as a lag cannot be left out. Use kind='one-step', "
            "or leave_future_out()."
        )
    if kind == SEQUENCE and len(source.table.starts) < 2:
        raise ValueError("kind='sequence' needs a model with several sequences.")
    return kind


def one_step_terms(problem: Problem, draws: np.ndarray) -> np.ndarray:
    """Return log p(step | earlier steps) (draws, T)."""
    check_array("The pointwise log-likelihood", len(draws), len(problem.steps))
    likelihood, terms = Likelihood(problem), np.empty((len(draws), len(problem.steps)))
    for row, coefs in zip(terms, draws, strict=True):
        likelihood.value(coefs)
        row[:] = likelihood.terms
    return terms


def _storable(labels: pd.Index) -> np.ndarray:
    """Return labels of a type that NetCDF holds: periods by their start, and zoned times in UTC."""
    if isinstance(labels, pd.PeriodIndex):
        return labels.to_timestamp().to_numpy()
    if isinstance(labels, pd.DatetimeIndex):
        return labels.to_numpy(f"M8[{labels.unit}]")
    values = labels.to_numpy()
    return np.array([*map(str, values)], object) if values.dtype.kind == "O" else values


def scored_steps(source: Source, values: np.ndarray, *leading: str) -> xr.DataArray:
    """Label the scored steps of ``values`` (..., T) or (..., T, responses)."""
    table, rows = source.table, source.step_rows
    times = table.times[rows]
    is_series = table.sequences is None and times.is_unique and times.nlevels == 1
    step = "time" if is_series else "step"
    labels: dict = {d: np.arange(size) for d, size in zip(leading, values.shape, strict=False)}
    labels[step] = _storable(times) if is_series else np.arange(len(rows))
    if values.ndim > len(labels):
        labels["observed_response"] = source.responses
    dims = list(labels)
    if table.sequences is not None:
        labels["sequence"] = step, _storable(table.sequences[rows])
        labels["time"] = step, _storable(times)
    array = xr.DataArray(values, labels, dims)
    return array if source.scored.all() else array.isel({step: source.scored})


def log_likelihood(source: Source, chains: int, kind: str | None) -> xr.DataArray:
    """Return the terms of ``kind`` for the draws of so many ``chains``, without missing steps."""
    kind, steps = resolve_kind(source, kind), len(source.step_rows)
    check_array("The pointwise log-likelihood", source.n_draws, steps)
    terms: np.ndarray = np.empty(source.n_draws * steps)
    done = 0
    for chain in source.chains():
        own = left_out_terms(chain) if kind == LEAVE_ONE_OUT else chain.terms()
        terms[done : (done := done + len(own))] = own
    terms = terms.reshape(chains, -1, steps)
    if kind == SEQUENCE and source.table.sequences is not None:
        first = np.unique(source.table.sequence_numbers[source.step_rows], return_index=True)[1]
        names = source.table.sequences[source.step_rows[first]].to_numpy()
        coords = {"chain": range(len(terms)), "draw": range(terms.shape[1]), "sequence": names}
        result = xr.DataArray(np.add.reduceat(terms, first, axis=2), coords)
    else:
        result = scored_steps(source, terms, "chain", "draw")
    return result.assign_attrs(kind=kind, meaning=MEANINGS[kind])


def loo(posterior: xr.Dataset, terms: xr.DataArray, name: str, options: dict[str, Any]) -> Any:
    """Return ``arviz.loo`` on the ``terms`` of a ``posterior``'s draws."""
    import arviz as az

    groups = {"posterior": posterior, "log_likelihood": terms.to_dataset(name=name)}
    return az.loo(xr.DataTree.from_dict(groups), **options)
