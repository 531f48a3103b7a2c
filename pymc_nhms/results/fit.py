"""A model at one set of parameters."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from pymc_nhms.definition import ModelBase
from pymc_nhms.dynamics.quantities import Quantity
from pymc_nhms.estimation.advice import advice
from pymc_nhms.estimation.estimate import numbered, polished
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.estimation.summary import check_level, wald_summary, with_tests
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.limits import check_count
from pymc_nhms.priors import Prior
from pymc_nhms.results import report
from pymc_nhms.results.bootstrap_result import Bootstrap
from pymc_nhms.results.result import Result
from pymc_nhms.results.switching_result import InformationCriteria
from pymc_nhms.search.covariance import Covariance
from pymc_nhms.search.optimiser import DEFAULT_MAX_ITER
from pymc_nhms.search.optimum import COLLAPSED, REGULAR, Optimum, Search
from pymc_nhms.specification.named_parameters import to_dataset
from pymc_nhms.storage.saving import save_fit
from pymc_nhms.typesetting import Printable, Report
from pymc_nhms.uncertainty.bootstrap import bootstrap
from pymc_nhms.uncertainty.boundary import with_edge_intervals
from pymc_nhms.uncertainty.information import observed_covariance
from pymc_nhms.uncertainty.profile import profile_intervals
from pymc_nhms.uncertainty.sandwich import sandwich_covariance

_TITLES = {
    "mle": "Maximum likelihood",
    "em": "Maximum likelihood by EM",
    "map": "Maximum a posteriori",
    "given": "Given parameters",
}


class Fit(Result, InformationCriteria, Printable):
    """The result of :meth:`Model.fit` or :meth:`Model.at`.

    Attributes
    ----------
    model : Model
    method : str
        "mle", "em", "map", or "given" if nothing was estimated.
    converged : bool
        Whether the optimiser reached a maximum with no collapsed regime.
    status : str
        "regular", "threshold limit" or "collapsed".
    failed_starts : int
        The number of starts at which the likelihood was zero or not a number.
    """

    def __init__(self, model: ModelBase, search: Search, method: str) -> None:
        best = search.optima[0]
        super().__init__(model, best.coefs[None])
        self._search, self.coefs, self.method = search, best.coefs, method
        self.converged, self.status = bool(best.converged), best.status
        self.failed_starts = search.failed_starts

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood."""
        return float(Likelihood(self.problem).value(self.coefs))

    @property
    def params(self) -> xr.Dataset:
        """The parameters, in the data's units. Changing them does not change the fit."""
        return to_dataset(self.problem.spec, self.coefs)

    @property
    def message(self) -> str:
        """What is wrong with the fit or in doubt, and what to do about it; empty if nothing is."""
        problem = self._search.optima[0].problem
        if not problem:
            return self._search.caution
        opening = "Not converged" if self.status == REGULAR else self.status.capitalize()
        problem += ". No regular optimum was found" if self.status == COLLAPSED else ""
        remedy = advice(self.problem.spec, self._search.optima[0], has_priors=self.method == "map")
        return f"{opening}: {problem}. {remedy or self._search.caution}".rstrip()

    @cached_property
    def optima(self) -> pd.DataFrame:
        """The distinct optima that the starts reached, this one first. See :meth:`optimum`."""
        likelihood, optima = Likelihood(self.problem), self._search.optima
        return pd.DataFrame(
            {
                "loglik": [likelihood.value(optimum.coefs) for optimum in optima],
                "starts": [optimum.starts for optimum in optima],
                "status": [optimum.label for optimum in optima],
            }
        )

    def optimum(self, row: int) -> "Fit":
        """Return the fit at one row of :attr:`optima`."""
        if check_count("row", row, 0) >= len(self._search.optima):
            raise ValueError(f"optima has the rows 0 to {len(self._search.optima) - 1}, not {row}.")
        if row == 0:
            return self
        estimator = self.model.definition.estimator(self.method)
        found = polished(self.problem, estimator, self._search.optima[row], DEFAULT_MAX_ITER)
        found = (
            numbered(self.problem, found) if self.model.definition.prior.is_exchangeable else found
        )
        return Fit(self.model, Search((found,)), self.method)

    @property
    def _prior(self) -> Prior | None:
        return self.model.definition.prior if self.method == "map" else None

    @cached_property
    def _covariance(self) -> Covariance:
        return observed_covariance(self.problem, self.coefs, self._prior)

    def summary(
        self, level: float = 0.95, *, errors: Literal["observed", "sandwich"] = "observed"
    ) -> pd.DataFrame:
        """Return each parameter's ``estimate``, ``se``, and interval (``lower``, ``upper``).

        Standard errors come from the "observed" information or, if the model may be wrong, from
        the "sandwich". Intervals are formed on the link scale, so they stay within the parameter's
        range. If a standard error does not exist, a column ``note`` says why; a transition
        parameter at the edge of its range still gets an interval. At a maximum of the likelihood,
        means and coefficients also get the ``z`` and ``p_value`` of a two-sided test of 0.
        """
        if errors not in ("observed", "sandwich"):
            raise ValueError(f"errors must be 'observed' or 'sandwich', not {errors!r}.")
        covariance, problem = self._covariance, self._search.optima[0].problem
        if errors == "sandwich":
            covariance = sandwich_covariance(self.problem, covariance)
        table = wald_summary(self.problem.spec, self.coefs, covariance, level, problem)
        if self.method in ("given", "map") or self.status == COLLAPSED:
            return table
        table = with_edge_intervals(table, self.problem, self._covariance, level)
        return with_tests(table, self.problem.spec, self.coefs)

    def renumbered_summary(self, order: np.ndarray | None, level: float) -> pd.DataFrame:
        move, known = self.problem.spec.layout.relabelling(order), self._covariance
        # Relabelling is linear, so the directions of uncertainty move as the estimate does.
        moved = replace(known, coefs=move(known.coefs), directions=move(known.directions))
        return wald_summary(self.problem.spec, moved.coefs, moved, level)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model, its data and the results to one NetCDF file, for :func:`load`."""
        save_fit(self.model.definition, self._search, self.method, path)

    def _bands(self, function: Callable, quantity: Quantity, level: float) -> np.ndarray:
        """Apply the delta method to the log-odds."""
        reach = ndtri(check_level(level)) * self._covariance.standard_errors(function)
        if any(block.searched for block in self.problem.spec.transition.blocks):
            # A threshold has no standard error; the bootstrap gives these intervals.
            reach = np.nan
        centre = function(self._draws)[0]
        return quantity.natural(np.array([centre, centre + reach, centre - reach]))

    def profile(
        self,
        parameters: str | Sequence[str] | None = None,
        level: float = 0.95,
        *,
        n_jobs: int | None = None,
        progressbar: bool | None = None,
    ) -> pd.DataFrame:
        """Return each parameter's ``estimate`` and profile-likelihood interval.

        ``parameters`` names rows of :meth:`summary`, or whole variables; by default all. An end
        that the likelihood never rules out is the end of the parameter's range. The other
        arguments are as in :meth:`bootstrap`.
        """
        if self.method == "given" or not self.converged:
            raise ValueError("A profile starts from a maximum: use a converged fit of these rows.")
        prior = self._prior
        return profile_intervals(
            self.problem, self._covariance, prior, parameters, level, n_jobs, progressbar
        )

    def _applied(self, model: ModelBase) -> "Fit":
        return Fit(model, Search((Optimum(self.coefs, np.nan, converged=True),)), "given")

    @property
    def _refitter(self) -> Estimator:
        """What refits this model. EM ends where the faster optimiser does."""
        return self.model.definition.estimator("map" if self.method == "map" else "mle")

    def bootstrap(
        self,
        n: int = 1000,
        *,
        starts: int | None = None,
        seed: int | np.random.Generator | None = None,
        n_jobs: int | None = None,
        progressbar: bool | None = None,
    ) -> Bootstrap:
        """Simulate ``n`` data sets from the fit, and estimate the parameters on each.

        Each has the observed covariates, conditioned-on rows and pattern of missing values.

        Parameters
        ----------
        starts
            The number of starts for each replicate. By default one, from this fit.
        seed
            Decides the result, whatever the number of workers.
        n_jobs
            The number of workers, as in joblib: -1 for all cores.
        progressbar
            By default, shown on a terminal or in a notebook.
        """
        starts = None if starts is None else check_count("starts", starts)
        how = {"seed": seed, "n_jobs": n_jobs, "progressbar": progressbar}
        refits = bootstrap(self.problem, self.coefs, self._refitter, n, starts, **how)
        return Bootstrap(self.problem, self.coefs, refits)

    def _lines(self) -> list[tuple[str, str]]:
        method, starts = _TITLES[self.method], [o.starts for o in self._search.optima]
        tried = sum(starts) + self.failed_starts
        if tried > 1 and self.problem.spec.transition.component.is_hidden:
            method += f"; {starts[0]} of {tried} starts reached this optimum"
            method += f", {self.failed_starts} failed" if self.failed_starts else ""
        score = (
            f"{self.loglik:.4f}; {self.n_params} parameters; AIC {self.aic:.2f}; BIC {self.bic:.2f}"
        )
        lines = [*report.describe(self.problem), ("Method", method), ("Log-likelihood", score)]
        return [*lines, ("Warning", self.message)] if self.message else lines

    def _report(self) -> Report:
        equations = report.equations(self.problem, self.coefs)
        return Report(self._lines(), equations, self.summary())
