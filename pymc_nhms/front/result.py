"""What a fit and a posterior both answer. A fit is the case of one draw."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.analysis import decoding, simulation

if TYPE_CHECKING:
    from pymc_nhms.front.model import Model


class Result:
    """A model with draws of its coefficients. Answers are averaged over the draws."""

    #: The number of paths that :meth:`simulate` draws by default.
    _default_draws = 1

    def __init__(self, model: "Model", draws: np.ndarray) -> None:
        self.model = model
        self._problem, self._draws = model._problem, draws

    @property
    def n_obs(self) -> int:
        """The number of scored rows."""
        return self._problem.n_obs

    @property
    def n_params(self) -> int:
        """The number of estimated parameters. Shared ones count once, and fixed ones not at all."""
        return self._problem.spec.layout.n_params

    def filtered(self) -> pd.DataFrame:
        """Return each step's regime probabilities, given the data up to and including it."""
        return decoding.probabilities(self._problem, self._draws, "filtered")

    def predicted(self) -> pd.DataFrame:
        """Return each step's regime probabilities, given the data before it."""
        return decoding.probabilities(self._problem, self._draws, "predicted")

    def smoothed(self) -> pd.DataFrame:
        """Return each step's regime probabilities, given all the data."""
        return decoding.probabilities(self._problem, self._draws, "smoothed")

    def viterbi(self) -> pd.Series:
        """Return the most probable path of regimes."""
        return decoding.best_path(self._problem, self._draws)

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
            The length of each sequence. By default, the steps of the table.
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
        return simulation.simulate(self._problem, self._draws, steps, data, draws, seed)
