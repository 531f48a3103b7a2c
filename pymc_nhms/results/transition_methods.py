"""The questions about transitions that a fit, a bootstrap and a posterior all answer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_nhms.dynamics import quantities
from pymc_nhms.estimation.summary import check_level
from pymc_nhms.specification.problem import Problem


class Dynamics:
    """Intervals are quantiles over the draws, unless a subclass forms them in another way."""

    problem: Problem
    _draws: np.ndarray

    def _bands(self, function: Callable, quantity: quantities.Quantity, level: float) -> np.ndarray:
        tail, values = check_level(level), quantity.natural(function(self._draws))
        ends = np.quantile(values, [tail, 1 - tail], axis=0, method="inverted_cdf")
        return np.array([quantity.average(values, axis=0), *ends])

    def renumbered_summary(self, order: np.ndarray | None, level: float) -> pd.DataFrame:
        """Return the summary with regime ``order[k]`` as k, if the constraints allow that.

        :meta private:
        """
        raise NotImplementedError

    def transition_probabilities(
        self,
        over: str | None = None,
        *,
        values: ArrayLike | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        elapsed: float | None = None,
    ) -> xr.Dataset:
        """Return the probability of each move, with its interval.

        Without ``over`` and ``at``, probabilities that vary are averaged over the steps that the
        data spend in each regime.

        Parameters
        ----------
        over
            An input to run through: a column, for all of its lags, or one such as "lag(y, 2)".
        values
            The values of ``over``. By default its observed range, or its levels.
        at
            Values of the other inputs. By default the median, or a factor's commonest level.
            A random intercept is zero, as for the population, unless its group is named here.
        level
            The probability of the intervals.
        elapsed
            With :class:`Rates`, the time that the move takes; by default 1. Inputs are then always
            held, and never averaged.

        Returns
        -------
        xarray.Dataset
            ``estimate``, ``lower`` and ``upper``, over ``value`` (if there is an ``over``),
            ``regime`` and ``to_regime``.
        """
        kind, asked = quantities.MOVES, (over, values, at, level, elapsed)
        return quantities.describe(self.problem, kind, self._bands, *asked)

    def time_in_regimes(
        self,
        elapsed: float,
        over: str | None = None,
        *,
        values: ArrayLike | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Return the expected time in each ``to_regime`` within ``elapsed``, from each ``regime``.

        It is for :class:`Rates`, and takes the arguments of :meth:`transition_probabilities`.
        """
        kind, asked = quantities.TIMES, (over, values, at, level, elapsed)
        return quantities.describe(self.problem, kind, self._bands, *asked)

    def durations(
        self,
        over: str | None = None,
        *,
        values: ArrayLike | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Return the expected number of steps in one stay in each ``regime``, with its interval.

        Takes the arguments of :meth:`transition_probabilities`. Inputs stay put during the stay,
        but for those that run through a fixed cycle: ``durations("hour")`` is the length of a
        stay that begins at each hour. With :class:`Rates` it is in units of time.
        """
        kind = quantities.DURATIONS
        return quantities.describe(self.problem, kind, self._bands, over, values, at, level)

    def shares(
        self,
        over: str | None = None,
        *,
        values: ArrayLike | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Return the long-run share of the steps in each ``regime``, with its interval.

        Takes the arguments of :meth:`transition_probabilities`. Inputs stay put throughout, but
        for those that run through a fixed cycle: ``shares("hour")`` is the share at each hour
        under the periodically stationary distribution.
        """
        kind = quantities.SHARES
        return quantities.describe(self.problem, kind, self._bands, over, values, at, level)
