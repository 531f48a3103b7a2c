"""What a fit and a posterior of a formula model both answer."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_nhms.definition import ModelBase
from pymc_nhms.diagnostics import validation
from pymc_nhms.diagnostics.stability import Stability, stability
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.limits import check_count
from pymc_nhms.prediction.backtest import backtest
from pymc_nhms.prediction.formula_source import FormulaSource
from pymc_nhms.prediction.streaming import Stream
from pymc_nhms.results.switching_result import SwitchingResult
from pymc_nhms.results.transition_methods import Dynamics
from pymc_nhms.specification.estimability import check_scored
from pymc_nhms.specification.problem import Problem


class Result(SwitchingResult, Dynamics):
    """A formula model with draws of its coefficients. Answers are averaged over the draws."""

    def __init__(self, model: ModelBase, draws: np.ndarray, problem: Problem | None = None) -> None:
        self.model, self._draws = model, draws
        self.problem = model.definition.problem if problem is None else problem

    @property
    def source(self) -> FormulaSource:
        return FormulaSource(self.problem, self._draws)

    @property
    def n_obs(self) -> int:
        """The number of scored rows."""
        return self.problem.n_obs

    @property
    def n_params(self) -> int:
        """The number of estimated parameters. Shared ones count once, and fixed ones not at all."""
        return self.problem.spec.layout.n_params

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

    def stream(self) -> Stream:
        """Return a filter that carries on from the data, one row at a time: see its ``update``."""
        return Stream(self.problem, self._draws)

    @property
    def _refitter(self) -> Estimator:
        raise ValueError("Only a Fit can be refitted.")

    def backtest(
        self,
        data: Any,
        horizon: int = 1,
        *,
        refit: int = 0,
        known_ahead: Sequence[str] = (),
        truth: str | None = None,
        quantiles: Sequence[float] | None = None,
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
        quantiles
            Levels such as 0.01, for a value at risk. They add ``<response>_quantile_0.01``,
            ``<response>_shortfall_0.01`` and ``<response>_hit_0.01``, which is 1 where the value
            fell below the quantile, and ``regime_probability_<k>`` for each regime.
        draws
            The number of paths from each origin. Only steps that a drawn response feeds need any:
            the scores of the others are exact.
        seed, n_jobs, progressbar
            As in :meth:`Fit.bootstrap`.

        Returns
        -------
        pandas.DataFrame
            By (``sequence``,) ``origin``, ``horizon`` and ``time``: the ``log_score`` (higher is
            better), ``<response>_error`` (observed minus mean), ``<response>_crps``,
            ``<response>_observed`` and ``brier``. With ``refit``, ``refit_collapsed`` marks where
            this fit's parameters stood in. :func:`compare` takes these tables.
        """
        refit = check_count("refit", int(refit) if isinstance(refit, bool) else refit, 0)
        return backtest(
            self.problem, self._draws, data, horizon=horizon, refit=refit,
            estimator=self._refitter if refit else None, known_ahead=known_ahead, truth=truth,
            quantiles=quantiles, draws=draws, seed=seed, n_jobs=n_jobs, progressbar=progressbar,
        )  # fmt: skip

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
