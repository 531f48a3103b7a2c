"""A maximum of a model's likelihood, on the natural scale and with labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import ndtri

from pymc_nhms.distributions.chains import forward_nodes
from pymc_nhms.distributions.sampled_chain import sampled_chains, snapshot
from pymc_nhms.estimation.summary import check_level
from pymc_nhms.mle.entries import Entries
from pymc_nhms.mle.model_attempts import ModelAttempts
from pymc_nhms.mle.model_objective import ModelObjective
from pymc_nhms.prediction.source import Source
from pymc_nhms.pymc_models.sampled_model import only_chain
from pymc_nhms.pymc_models.variable_source import source_of
from pymc_nhms.results.switching_result import InformationCriteria, SwitchingResult
from pymc_nhms.sampling.relabelling import renumbered
from pymc_nhms.search.covariance import NUDGE, Covariance
from pymc_nhms.search.optimum import (
    COLLAPSED,
    ODD_VALUES,
    REGULAR,
    THRESHOLD_LIMIT,
    Optimum,
    Search,
)

# A climb toward a boundary stops where about this much curvature is left.
_FLAT = 1e-4
# Along an axis that is one standard error long, the curvature is about 1.
_CURVED = 0.5
# A curvature below this is no rounding: the likelihood rises on both sides.
_SADDLE = -1e-2
# An entry is on a boundary once it moves this much less than it does in the middle.
_STILL = 1e-4

_BOUNDARY, _NO_PEAK, _HELD = "on the boundary", "the likelihood is flat here", "not identified"
_ADVICE = {
    REGULAR: "Go on from its params with start=, or try another start or fewer regimes",
    COLLAPSED: "It has collapsed: try fewer regimes, a shared scale, heavier tails or more starts=",
    THRESHOLD_LIMIT: (
        "The regime is a threshold of its inputs: use nhms.Threshold, or pm.find_MAP and a prior"
    ),
}


@dataclass(frozen=True, repr=False, eq=False)
class MaximumLikelihood(SwitchingResult, InformationCriteria):
    """The result of :func:`find_mle`. It decodes, checks and forecasts as a :class:`Fit` does.

    Attributes
    ----------
    params : xarray.Dataset
        Estimates on their natural scales.
    se : xarray.Dataset
        Their standard errors, from the observed information.
    loglik : float
        The log-likelihood there.
    n_params : int
        The number of free values that affect the likelihood.
    status : str
        "regular", "threshold limit" or "collapsed".
    converged : bool
        Whether the search ended at a regular maximum.
    message : str
        What is wrong with the maximum or in doubt, if anything.
    optima : pandas.DataFrame
        The distinct maxima met, this one first: ``loglik``, ``starts`` and ``status``.
    failed_starts : int
        The number of starts at which the likelihood was zero.
    """

    params: xr.Dataset
    se: xr.Dataset
    loglik: float
    n_params: int
    converged: bool
    message: str
    optima: pd.DataFrame
    failed_starts: int
    status: str
    _table: pd.DataFrame
    _model: pm.Model
    _terms: int

    @cached_property
    def source(self) -> Source:
        return source_of(only_chain(self._model, self.params, None))

    @cached_property
    def n_obs(self) -> int:
        """The number of scored rows, with the terms of any other observed variables."""
        has_chains = forward_nodes(
            self._model, [*self._model.observed_RVs, *self._model.potentials]
        )
        chains = (
            sampled_chains(self._model, self.params, list(has_chains), "") if has_chains else []
        )
        return self._terms - sum(int((~source_of(chain).scored).sum()) for chain in chains)

    def summary(self) -> pd.DataFrame:
        """Return ``estimate`` and ``se`` for each entry, and a ``note`` on any missing ``se``."""
        return self._table.copy()

    def renumbered_summary(self, order: np.ndarray | None, level: float) -> pd.DataFrame:
        estimates, errors = [], []
        for name, moved in renumbered(self._model, self.params, order).items():
            new, old = moved.to_numpy().ravel(), self.params[name].to_numpy().ravel()
            # Each standard error follows its estimate. A value that is new has none.
            places = np.empty(len(new), int)
            places[new.argsort(kind="stable")] = old.argsort(kind="stable")
            is_kept = np.isclose(new, old[places], rtol=1e-8, atol=0)
            errors.append(np.where(is_kept, self.se[name].to_numpy().ravel()[places], np.nan))
            estimates.append(new)
        centre, reach = np.hstack(estimates), -ndtri(check_level(level)) * np.hstack(errors)
        columns = {"estimate": centre, "lower": centre - reach, "upper": centre + reach}
        return pd.DataFrame(columns, self._table.index)

    def __repr__(self) -> str:
        status = ": ".join(
            filter(None, ["not " * (not self.converged) + "converged", self.message])
        )
        return f"loglik {self.loglik:.4f}, {self.n_params} parameters, {status}\n{self._table}"


@np.errstate(all="ignore")  # a failed climb can end anywhere
def report(attempts: ModelAttempts, entries: Entries, found: Search) -> MaximumLikelihood:
    """Label the chosen optimum, with its standard errors and what is wrong with it."""
    best, estimates = found.optima[0], entries.values(found.optima[0].coefs)
    message = _advised(best)
    errors, notes = np.full(len(estimates), np.nan), np.full(len(estimates), "not converged")
    if not message:
        errors, notes, message = _standard_errors(attempts, entries, best.coefs)
    table = pd.DataFrame({"estimate": estimates, "se": errors}, entries.labels)
    optima = pd.DataFrame(
        [(o.value, o.starts, o.label) for o in found.optima], columns=["loglik", "starts", "status"]
    )
    table = table.assign(note=notes) if (notes != "").any() else table
    return MaximumLikelihood(
        entries.dataset(estimates), entries.dataset(errors), best.value,
        attempts.coordinates.basis.shape[1], not message, message or found.caution, optima,
        found.failed_starts, best.status, table,
        snapshot(attempts.target.model), attempts.target.rows,
    )  # fmt: skip


def _advised(optimum: Optimum) -> str:
    advice = ODD_VALUES if optimum.is_in_data else _ADVICE[optimum.status]
    return optimum.problem and f"{optimum.problem}. {advice}"


def _standard_errors(
    attempts: ModelAttempts, entries: Entries, point: np.ndarray
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return them, a note on each that is missing, and what the curvature shows to be wrong."""
    objective, coordinates = attempts.objective, attempts.coordinates
    axes, curvature = objective.information(point)
    curvature = np.nan_to_num(curvature)
    errors = Covariance.of(point, axes, curvature, [], _FLAT).standard_errors(entries.many)
    usual = entries.movement(coordinates.centre, NUDGE * coordinates.basis.T)
    is_edge = entries.movement(point, NUDGE * coordinates.basis.T) < _STILL * usual
    is_held = entries.are_moved(point, np.array(coordinates.held), coordinates.basis.T)
    notes = np.select([is_held, ~np.isnan(errors), is_edge], [_HELD, "", _BOUNDARY], _NO_PEAK)
    errors[is_held] = np.nan
    if len(loose := _on_a_ridge(attempts, entries, point, notes == _NO_PEAK)):
        return errors, notes, f"the data cannot tell {', '.join(loose[:8])} apart"
    is_curved = np.abs(curvature.diagonal()) > _CURVED
    if np.linalg.eigvalsh(curvature[np.ix_(is_curved, is_curved)]).min(initial=0) < _SADDLE:
        return errors, notes, "it stopped at a saddle. Pass another start=, or more starts="
    return errors, notes, ""


def _on_a_ridge(
    attempts: ModelAttempts, entries: Entries, point: np.ndarray, is_flat: np.ndarray
) -> pd.Index:
    """Return the flat entries of densities that would be sharp if the others were held.

    The rest have ceased to matter, as the amounts of a regime that is always dry have. So have the
    logits of a move that never happens. That leaves the fit sound.
    """
    if not (is_flat := is_flat & entries.belong_to(attempts.target.emitting)).any():
        return entries.labels[:0]
    alone = ModelObjective(attempts.loglik, attempts.coordinates.own_parts, attempts.target.rows)
    sharp = alone.basis.T[alone.sizes(point, *alone.evaluate(point)) < _CURVED]
    return entries.labels[is_flat & entries.are_moved(point, sharp, alone.basis.T)]
