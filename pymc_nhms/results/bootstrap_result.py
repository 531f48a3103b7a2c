"""The result of a parametric bootstrap."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.dynamics.quantities import Quantity
from pymc_nhms.prediction.formula_source import FormulaSource
from pymc_nhms.results.transition_methods import Dynamics
from pymc_nhms.specification.named_parameters import to_dataset
from pymc_nhms.specification.problem import Problem
from pymc_nhms.typesetting import Printable, Report
from pymc_nhms.uncertainty.bootstrap import Refits, percentile_summary


class Bootstrap(Dynamics, Printable):
    """The result of :meth:`Fit.bootstrap`.

    Attributes
    ----------
    counts : dict
        How many replicates were "regular", ran to a "threshold limit", "collapsed" or "failed".
        The first two kinds are the draws; the others are left out.
    """

    def __init__(self, problem: Problem, coefs: np.ndarray, refits: Refits) -> None:
        self.problem, self.coefs, self._refits = problem, coefs, refits
        self._draws, self.counts = refits.coefs, refits.counts

    @property
    def source(self) -> FormulaSource:
        """The fit that was resampled."""
        return FormulaSource(self.problem, self.coefs[None])

    @property
    def params(self) -> xr.Dataset:
        """The replicates' estimates over ``draw``, with the regimes numbered as in the fit."""
        return to_dataset(self.problem.spec, self._refits.coefs, "draw")

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each parameter's ``estimate``, ``bias``, ``se`` and percentile interval."""
        return percentile_summary(self.problem.spec, self.coefs, self._refits, level)

    def renumbered_summary(self, order: np.ndarray | None, level: float) -> pd.DataFrame:
        move = self.problem.spec.layout.relabelling(order)
        refits = self._refits._replace(coefs=move(self._refits.coefs))
        return percentile_summary(self.problem.spec, move(self.coefs), refits, level)

    def _bands(self, function: Callable, quantity: Quantity, level: float) -> np.ndarray:
        """Put the fit's own estimate between the replicates' quantiles."""
        _, lower, upper = super()._bands(function, quantity, level)
        return np.array([quantity.natural(function(self.coefs[None])[0]), lower, upper])

    def _report(self) -> Report:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items() if count)
        return Report([("Parametric bootstrap", counts)], table=self.summary())
