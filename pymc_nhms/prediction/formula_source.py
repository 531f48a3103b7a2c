"""A formula model with draws of its coefficients, as a source of results."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.data.tables.times import read_times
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
        self.has_residual = self.scored
        for enters in problem.move_data:
            self.has_residual = self.scored & ~enters[0].any(axis=0)
        self.has_feedback = problem.spec.has_feedback or bool(problem.spec.needs.response_lags)
        if problem.evidence is not None and not problem.spec.needs.is_seen:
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

    def rows_at(self, times: Any) -> pd.DataFrame:
        table = self.table
        if not table.is_timed:
            return super().rows_at(times)
        later = read_times(pd.Series(times, name=table.times.name))
        if not len(later) or not later.min() > table.times.max():
            last = table.describe_row(table.times.argmax())
            raise ValueError(
                f"times must all come after the last row, {last}. They are times, not lengths of "
                "time. For each sequence's own, use data=."
            )
        rows = later.to_frame(index=False)
        if table.sequences is not None:
            rows = rows.merge(table.sequences.unique().to_frame(index=False), how="cross")
        return rows if self.problem.spec.columns.time else rows.set_index(later.name)

    def scored_values(self) -> list[np.ndarray]:
        return [np.where(observed, y, np.nan) for y, observed in self.problem.responses]

    def simulate(self, steps: int | None, data: Any, draws: int, seed: Any) -> xr.Dataset:
        return simulated_data.simulate(self.problem, self.coefs, steps, data, draws, seed)

    def forecast(
        self, steps: int | None, data: Any, draws: int, seed: Any, levels: Sequence[float] | None
    ) -> xr.Dataset:
        return forecasting.forecast(self.problem, self.coefs, steps, data, draws, seed, levels)
