"""What a fit and a posterior both answer. A fit is the case of one draw."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.definition import ModelBase
from pymc_nhms.diagnostics import residuals, validation
from pymc_nhms.diagnostics.stability import Stability, stability
from pymc_nhms.estimation.maximisation import Climber
from pymc_nhms.limits import check_count
from pymc_nhms.prediction import decoding, forecasting, simulated_data
from pymc_nhms.prediction.backtest import backtest
from pymc_nhms.prediction.streaming import Stream
from pymc_nhms.results.transition_methods import Dynamics
from pymc_nhms.specification.estimability import check_scored
from pymc_nhms.specification.problem import Problem


class Result(Dynamics):
    """A model with draws of its coefficients. Answers are averaged over the draws."""

    #: The number of paths that :meth:`simulate` draws by default.
    _default_draws = 1

    def __init__(self, model: ModelBase, draws: np.ndarray, problem: Problem | None = None) -> None:
        self.model, self._draws = model, draws
        self.problem = model.definition.problem if problem is None else problem

    @property
    def n_obs(self) -> int:
        """The number of scored rows."""
        return self.problem.n_obs

    @property
    def n_params(self) -> int:
        """The number of estimated parameters. Shared ones count once, and fixed ones not at all."""
        return self.problem.spec.layout.n_params

    def filtered(self) -> pd.DataFrame:
        """Return each step's regime probabilities, given the data up to and including it."""
        return decoding.probabilities(self.problem, self._draws, "filtered")

    def predicted(self) -> pd.DataFrame:
        """Return each step's regime probabilities, given the data before it."""
        return decoding.probabilities(self.problem, self._draws, "predicted")

    def smoothed(self) -> pd.DataFrame:
        """Return each step's regime probabilities, given all the data."""
        return decoding.probabilities(self.problem, self._draws, "smoothed")

    def viterbi(self) -> pd.Series:
        """Return the most probable path of regimes."""
        return decoding.best_path(self.problem, self._draws)

    def simulate(
        self,
        steps: int | None = None,
        *,
        data: Any = None,
        draws: int | None = None,
        seed: int | np.random.Generator | None = None,
    ) -> xr.Dataset:
        """Draw new regimes and responses. Simulated values, never observed ones, feed later steps.

        Parameters
        ----------
        steps
            The length of each sequence. By default, the steps of the table; a chain that restarts
            after a gap there does so from the observed rows, as in the fit.
        data
            A table of other covariates. If the model has lagged responses, each sequence starts
            from its own first rows or, if the table has no responses, from the fitted data's.
        draws
            The number of independent copies.
        seed
            Anything that ``numpy.random.default_rng`` takes.

        Returns
        -------
        xarray.Dataset
            Each response and ``regime``, over ``draw`` and ``time``. Several sequences lie end to
            end, told apart by the coordinate ``sequence``.
        """
        draws = self._default_draws if draws is None else draws
        return simulated_data.simulate(self.problem, self._draws, steps, data, draws, seed)

    def forecast(
        self,
        steps: int | None = None,
        *,
        data: Any = None,
        draws: int = 1000,
        seed: int | np.random.Generator | None = None,
        summary: bool = False,
        quantiles: Sequence[float] | None = None,
    ) -> xr.Dataset:
        """Draw the steps after each sequence's last row, given all the data.

        Parameters
        ----------
        steps
            How far ahead. By default, the rows of ``data``.
        data
            The future covariates, where lags do not supply them already. Times are optional, and
            responses beside them are ignored. Of several sequences, those that it holds are
            forecast.
        draws, seed
            As in :meth:`simulate`.
        summary
            Whether to add means, quantiles and the regimes' probabilities to the draws. They are
            exact on the steps that no drawn response feeds, such as the first, and otherwise
            averages of the paths' conditional distributions.
        quantiles
            Those of the summary, which they imply. By default 0.05, 0.5 and 0.95.

        Returns
        -------
        xarray.Dataset
            As from :meth:`simulate`. The summary is ``<response>_mean``, ``<response>_quantile``
            and ``regime_probability``, over ``time``, ``quantile`` and ``regime_number``.
        """
        if summary and quantiles is None:
            quantiles = forecasting.DEFAULT_QUANTILES
        return forecasting.forecast(self.problem, self._draws, steps, data, draws, seed, quantiles)

    def apply(self, new_data: Any) -> Self:
        """Return the same parameters on another table, which stands alone.

        Splines, centring and factor levels keep their fitted meaning. To carry on from the fitted
        rows, include them. The column of known regimes may be left out.
        """
        columns = self.problem.spec.columns
        table = columns.read(new_data, optional=[] if columns.known is None else [columns.known])
        model = self.model.redefined(self.model.definition.on(table))
        check_scored(model.definition.problem, self._draws)
        return self._applied(model)

    def _applied(self, model: ModelBase) -> Self:
        return type(self)(model, self._draws)

    def log_scores(self) -> pd.Series:
        """Return the log density of each step given those before it; NaN where none is scored.

        For a fit they add up to ``loglik``.
        """
        return residuals.log_scores(self.problem, self._draws)

    def stream(self) -> Stream:
        """Return a filter that carries on from the data, one row at a time: see its ``update``."""
        return Stream(self.problem, self._draws)

    @property
    def _refitter(self) -> Climber:
        raise ValueError("Only a Fit can be refitted.")

    def backtest(
        self,
        data: Any,
        horizon: int = 1,
        *,
        refit: int = 0,
        known_ahead: Sequence[str] = (),
        truth: str | None = None,
        draws: int = 500,
        seed: int | np.random.Generator | None = None,
        n_jobs: int | None = None,
        progressbar: bool | None = None,
    ) -> pd.DataFrame:
        """Forecast later rows from every origin, using nothing from after it, and score that.

        Parameters
        ----------
        data
            The rows that follow the fitted ones; it may include those. The first origin is the
            last fitted row.
        horizon
            Each origin forecasts from 1 to this many steps ahead.
        refit
            Estimate the parameters again at every so many origins, on all the rows up to there:
            1 (or True) for each origin, and 0 for never.
        known_ahead
            The covariates that are known in advance, such as a season. Needing any other from
            after an origin is an error.
        truth
            A column of ``data`` with the true regimes, for the Brier score alone. By default the
            model's known regimes.
        draws
            The number of paths from each origin. Only steps that a drawn response feeds need any:
            the scores of the others are exact.
        seed, n_jobs, progressbar
            As in :meth:`Fit.bootstrap`.

        Returns
        -------
        pandas.DataFrame
            By (``sequence``,) ``origin``, ``horizon`` and ``time``: the ``log_score`` (higher is
            better), ``<response>_error`` (observed minus mean), ``<response>_crps`` and ``brier``.
            With ``refit``, ``refit_collapsed`` marks where this fit's parameters stood in.
        """
        refit = check_count("refit", int(refit) if isinstance(refit, bool) else refit, 0)
        return backtest(
            self.problem, self._draws, data, horizon=horizon, refit=refit,
            climber=self._refitter if refit else None, known_ahead=known_ahead, truth=truth,
            draws=draws, seed=seed, n_jobs=n_jobs, progressbar=progressbar,
        )  # fmt: skip

    def residuals(self, *, seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """Return one-step pseudo-residuals: independent and standard normal if the model is right.

        There is a column for each response, NaN where it is not scored. Those of counts, labels,
        dry days and rounded angles are randomised, from ``seed``. An angle is measured from the
        point opposite its predicted mean direction.
        """
        return residuals.residuals(self.problem, self._draws, seed)

    def validate(
        self,
        statistics: validation.Statistics = None,
        *,
        draws: int = 200,
        level: float = 0.95,
        threshold: float | None = None,
        seed: int | np.random.Generator | None = None,
    ) -> pd.DataFrame:
        """Compare statistics of the data with those of simulations that have the same gaps.

        Parameters
        ----------
        statistics
            Any of "quantiles", "autocorrelation", "spells_below", "spells_above", "upcrossings",
            "correlation" and "frequencies"; by default all that apply. Or functions from a
            DataFrame of the responses to a number or a Series, in a list or a dict by name.
        draws, seed
            As in :meth:`simulate`.
        level
            The probability of the envelope.
        threshold
            What spells lie at or below, or above. By default 0 for amounts that can be zero, and
            else the response's median. Angles are compared as turns from their mean direction.

        Returns
        -------
        pandas.DataFrame
            By ``statistic``, ``response`` and ``at``: the ``observed`` value, the simulations'
            ``lower``, ``median`` and ``upper``, and a two-sided ``p_value``.
        """
        problem, coefs = self.problem, self._draws
        return validation.validate(problem, coefs, statistics, draws, level, threshold, seed)

    def stability(self) -> Stability:
        """Check stability, identifiability and forgetting. See :class:`Stability`."""
        return stability(self.problem, self._draws)
