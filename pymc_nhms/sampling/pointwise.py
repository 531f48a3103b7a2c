"""The pointwise log-likelihood of a time series, in each of its meanings."""

import numpy as np
import xarray as xr

from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.limits import check_array
from pymc_nhms.prediction.decoding import chains
from pymc_nhms.sampling.leave_one_out import left_out_terms
from pymc_nhms.specification.problem import Problem
from pymc_nhms.to_pymc.pymc_model import observed_coords

LEAVE_ONE_OUT, ONE_STEP, SEQUENCE = "leave-one-out", "one-step", "sequence"
MEANINGS = {
    LEAVE_ONE_OUT: "log p(step | all other steps), exactly",
    ONE_STEP: "log p(step | earlier steps)",
    SEQUENCE: "log p(whole sequence)",
}


def resolve_kind(problem: Problem, kind: str | None) -> str:
    """Return ``kind`` checked, or the best that applies to single steps."""
    is_fed = problem.spec.has_feedback or bool(problem.spec.needs.response_lags)
    if kind is None:
        return ONE_STEP if is_fed else LEAVE_ONE_OUT
    if kind not in MEANINGS:
        raise ValueError(f"kind must be one of {list(MEANINGS)}, not {kind!r}.")
    if kind == LEAVE_ONE_OUT and is_fed:
        raise ValueError(
            "A response that later steps read as a lag cannot be left out. Use kind='one-step', "
            "or leave_future_out()."
        )
    if kind == SEQUENCE and len(problem.table.starts) < 2:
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


def scored_steps(problem: Problem, values: np.ndarray, *leading: str) -> xr.DataArray:
    """Label the scored steps of ``values`` (..., T) or (..., T, responses)."""
    coords, table, rows = observed_coords(problem), problem.table, problem.steps.rows
    step, dims = next(iter(coords)), (*leading, *coords)[: values.ndim]
    labels: dict = {d: np.arange(size) for d, size in zip(leading, values.shape, strict=False)}
    labels |= {dim: coords[dim] for dim in dims[len(leading) :]}
    if table.sequences is not None:
        labels["sequence"] = step, table.sequences[rows].to_numpy()
        labels["time"] = step, table.times[rows].to_numpy()
    array, scored = xr.DataArray(values, labels, dims), problem.steps.scored
    return array if scored.all() else array.isel({step: scored})


def log_likelihood(problem: Problem, draws: np.ndarray, kind: str) -> xr.DataArray:
    """Return the terms of ``kind`` for ``draws`` (chains, n, size). Missing steps are left out."""
    flat = draws.reshape(-1, draws.shape[2])
    if kind == LEAVE_ONE_OUT:
        check_array("The pointwise log-likelihood", len(flat), len(problem.steps))
        shape = np.dtype((float, (len(problem.steps),)))
        terms: np.ndarray = np.fromiter(
            map(left_out_terms, chains(problem, flat)), shape, len(flat)
        )
    else:
        terms = one_step_terms(problem, flat)
    terms = terms.reshape(*draws.shape[:2], -1)
    if kind == SEQUENCE and problem.table.sequences is not None:
        first = problem.steps.starts[~problem.steps.restarts(problem.table)]
        names = problem.table.sequences[problem.steps.rows[first]].to_numpy()
        coords = {"chain": range(len(terms)), "draw": range(terms.shape[1]), "sequence": names}
        result = xr.DataArray(np.add.reduceat(terms, first, axis=2), coords)
    else:
        result = scored_steps(problem, terms, "chain", "draw")
    return result.assign_attrs(kind=kind, meaning=MEANINGS[kind])
