"""What every result answers, of a formula model or a PyMC one. A fit is the case of one draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.diagnostics.residuals import residuals
from pymc_nhms.prediction.forecasting import DEFAULT_QUANTILES
from pymc_nhms.prediction.source import Source
from pymc_nhms.results import decodings
from pymc_nhms.results.fitted_values import Kind, fitted_values


class SwitchingResult:
    """A model with draws of its parameters. Answers are averaged over the draws."""

    #: The number of paths that :meth:`simulate` draws by default.
    _default_draws = 1

    @property
    def source(self) -> Source:
        """The chain, its data and the draws, which all the answers are computed from."""
        raise NotImplementedError

    def filtered(self) -> pd.DataFrame:
        """Return each step's regime probabilities, given the data up to and including it."""
        return decodings.probabilities(self.source, "filtered")

    def predicted(self) -> pd.DataFrame:
        """Return each step's regime probabilities, given the data before it."""
        return decodings.probabilities(self.source, "predicted")

    def smoothed(self) -> pd.DataFrame:
        """Return each step's regime probabilities, given all the data."""
        return decodings.probabilities(self.source, "smoothed")

    def viterbi(self) -> pd.Series:
        """Return the most probable path of regimes."""
        return decodings.best_path(self.source)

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
            For a PyMC model, new values by the names of its ``pm.Data``.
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
        return self.source.simulate(steps, data, draws, seed)

    def forecast(
        self,
        steps: int | None = None,
        *,
        data: Any = None,
        times: Any = None,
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
            forecast. For a PyMC model, the future values by the names of its ``pm.Data``.
        times
            In place of those two, the future times themselves, the same for each sequence.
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
            As from :meth:`simulate`. The summary is ``<response>_mean``, ``<response>_quantile``,
            ``<response>_shortfall`` (the mean below each quantile) and ``regime_probability``, over
            ``time``, ``quantile`` and ``regime_number``.
        """
        if summary and quantiles is None:
            quantiles = DEFAULT_QUANTILES
        if times is not None:
            if steps is not None or data is not None:
                raise ValueError("Give times=, or else steps or data=, which can hold the times.")
            data = self.source.rows_at(times)
        return self.source.forecast(steps, data, draws, seed, quantiles)

    def log_scores(self) -> pd.Series:
        """Return the log density of each step given those before it; NaN where none is scored.

        For a fit they add up to ``loglik``.
        """
        return decodings.log_scores(self.source)

    def fitted(self, kind: Kind = "predicted") -> pd.DataFrame:
        """Return each response's mean on each step, given its inputs there.

        The regimes have their "predicted", "filtered" or "smoothed" probabilities, so the first
        kind is the one-step forecast. An angle gets its mean direction, and labels get no column.
        """
        return fitted_values(self.source, kind)

    def volatility(self, kind: Kind = "predicted") -> pd.DataFrame:
        """Return each response's standard deviation on each step, about :meth:`fitted`."""
        return fitted_values(self.source, kind, of_volatility=True)

    def residuals(self, *, seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """Return one-step pseudo-residuals: independent and standard normal if the model is right.

        There is a column for each response, NaN where it is not scored. Those of counts, labels,
        dry days and rounded angles are randomised, from ``seed``. An angle is measured from the
        point opposite its predicted mean direction.
        """
        return residuals(self.source, seed)


class InformationCriteria:
    """The criteria of a maximum that has a ``loglik``, ``n_params`` and ``n_obs``."""

    loglik: Any
    n_params: Any
    n_obs: Any

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with ``n_obs`` as the sample size."""
        return self.n_params * float(np.log(self.n_obs)) - 2 * self.loglik
