"""A formula model with draws of its coefficients, as a source of results."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.families import Family
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.prediction import decoding, forecasting, simulated_data
from pymc_nhms.prediction.source import Predictors, Source
from pymc_nhms.specification.problem import Problem


class FormulaSource(Source):
    """A ``problem`` under ``coefs`` (draws, size)."""

    def __init__(self, problem: Problem, coefs: np.ndarray) -> None:
        self.problem, self.coefs, self.n_draws = problem, coefs, len(coefs)
        self.table, self.families, self.regimes = problem.table, problem.families, problem.regimes
        self.step_rows = problem.steps.rows
        self.scored = self.has_term = problem.steps.scored
        self.has_feedback = problem.spec.has_feedback or bool(problem.spec.needs.response_lags)
        if problem.evidence is not None:
            # A known regime has a probability even on a row with no response.
            self.has_term = self.has_term | np.isinf(problem.evidence).any(axis=0)

    @cached_property
    def index(self) -> pd.Index:
        return self.problem.index

    def shown(self, values: np.ndarray) -> np.ndarray:
        return self.problem.shown(values)

    def chains(self) -> Iterator[Chain]:
        return decoding.chains(self.problem, self.coefs)

    def emissions(
        self, every: int, is_marginal: bool = False
    ) -> Iterator[tuple[Chain, Predictors]]:
        weights = Weights(self.problem)
        for coefs in self.coefs[::every]:
            yield weights.chain(coefs), [list(stage.predictors) for stage in weights.emissions]

    def has_inputs(self, family: Family) -> np.ndarray:
        return self.problem.steps.ready[list(self.families).index(family)]

    def scored_values(self) -> list[np.ndarray]:
        return [np.where(observed, y, np.nan) for y, observed in self.problem.responses]

    def simulate(self, steps: int | None, data: Any, draws: int, seed: Any) -> xr.Dataset:
        return simulated_data.simulate(self.problem, self.coefs, steps, data, draws, seed)

    def forecast(
        self, steps: int | None, data: Any, draws: int, seed: Any, levels: Sequence[float] | None
    ) -> xr.Dataset:
        return forecasting.forecast(self.problem, self.coefs, steps, data, draws, seed, levels)
