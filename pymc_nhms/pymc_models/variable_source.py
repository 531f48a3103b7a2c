"""A hidden chain of a PyMC model, as a source of results."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pymc.pytensorf import inputvars

from pymc_nhms.data.tables import Table
from pymc_nhms.data.tables.table import positions_in
from pymc_nhms.distributions.arguments import sequence_labels
from pymc_nhms.distributions.chains import OverDraws
from pymc_nhms.distributions.graphs import current_value
from pymc_nhms.distributions.process import Labels
from pymc_nhms.distributions.sampled_chain import SampledChain, draws_of
from pymc_nhms.distributions.support import wrapped
from pymc_nhms.families import Family
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.prediction.formula_source import FormulaSource
from pymc_nhms.prediction.responses import holds_angles
from pymc_nhms.prediction.source import Predictors, Source
from pymc_nhms.pymc_models import new_rows
from pymc_nhms.pymc_models.emission_family import EmissionFamily, Parameters
from pymc_nhms.pymc_models.series_graph import SeriesGraph
from pymc_nhms.to_pymc.loglik_graph import observations


class ChainSource(Source):
    """A chain whose emission is hidden in a graph, as a potential's is. It can only be decoded."""

    def __init__(
        self, sampled: SampledChain, times: pd.Index | None, sequences: pd.Index | None
    ) -> None:
        self.sampled, self.regimes, self.n_draws = sampled, sampled.regimes, sampled.n_draws
        self.step_rows, self.families = np.arange(sampled.steps), []
        self.scored = self.has_term = sampled.first.log_emission.any(axis=0)
        self.has_feedback = True
        positions = positions_in(sequences, sampled.steps)
        named = sampled.coords(sampled.dim(0), sampled.steps)
        times = named if named is not None else times
        if times is None or len(times) != sampled.steps:
            times = pd.Index(positions, name="time")
        is_timed = times.dtype.kind in "iufMm" or isinstance(times, pd.PeriodIndex)
        is_timed = is_timed and bool(((times[1:] > times[:-1]) | (positions[1:] == 0)).all())
        if sequences is not None and sequences.name is None:
            sequences = sequences.rename("sequence")
        self.table = Table({}, times, sequences, positions, is_timed)

    def shown(self, values: np.ndarray) -> np.ndarray:
        return values[..., self.sampled.in_chain]

    def chains(self) -> Iterator[Chain]:
        return (chain for _, chain in self.sampled.batches())

    def scored_values(self) -> list[np.ndarray]:
        return []

    def emissions(
        self, every: int, is_marginal: bool = False
    ) -> Iterator[tuple[Chain, Predictors]]:
        raise self._refusal("fitted values" if is_marginal else "residuals")

    def has_inputs(self, family: Family) -> np.ndarray:
        return self.sampled.ready

    def simulate(self, steps: int | None, data: Any, draws: int, seed: Any) -> xr.Dataset:
        raise self._refusal("simulations")

    def forecast(
        self, steps: int | None, data: Any, draws: int, seed: Any, levels: Sequence[float] | None
    ) -> xr.Dataset:
        raise self._refusal("forecasts")

    def _refusal(self, what: str) -> ValueError:
        return ValueError(
            f"{self.sampled.name} has no {what}, since it shows no emission with observations. "
            "Write it as an observed MarkovSwitching, HiddenMarkov or SwitchingAR."
        )


class VariableSource(ChainSource):
    """An observed switching variable."""

    def __init__(self, sampled: SampledChain, series: SeriesGraph) -> None:
        process, labels = series.process, series.process.labels
        sequences = labels.sequences
        if process.is_panel and sequences is None:
            variable = sequence_labels(series.inputs.starts)
            sequences = pd.Index(current_value(variable), name=variable.name)
        super().__init__(sampled, labels.times, sequences)
        names = _response_names(sampled, process.event_shape, labels)
        self.series = series
        self.family = EmissionFamily(process, series.inputs, sampled.name, names)
        self._y = series.observed.reshape(sampled.steps, -1).T.astype(float)
        self.table = self.table.with_columns(dict(zip(names, self._y, strict=True)))
        self.families, self.has_feedback = [self.family], series.has_feedback
        self.scored = self.has_term = sampled.ready & ~np.isnan(self._y).all(axis=0)

    def scored_values(self) -> list[np.ndarray]:
        y = wrapped(self._y) if holds_angles(self.family) else self._y
        return [np.where(self.sampled.ready, y, np.nan)[None]]

    def emissions(
        self, every: int, is_marginal: bool = False
    ) -> Iterator[tuple[Chain, Predictors]]:
        series, sampled = self.series, self.sampled
        variables = inputvars(series.inputs.flat())
        if is_marginal:
            self.family.check_margins("Fitted values")
        else:
            self.family.check_cdf("Residuals")
        parameters = Parameters(series.process, series.inputs, series.value, variables)
        values = draws_of(sampled.draws, variables)
        for draw in range(0, self.n_draws, every):
            own = slice(draw, draw + 1)
            predictors = parameters(
                1, [array[own] for array in values], None if is_marginal else self._y
            )
            yield sampled.chain(own), [[p[0] for p in predictors]]

    def simulate(self, steps: int | None, data: Any, draws: int, seed: Any) -> xr.Dataset:
        return new_rows.simulate(self, self.series, steps, data, draws, seed)

    def forecast(
        self, steps: int | None, data: Any, draws: int, seed: Any, levels: Sequence[float] | None
    ) -> xr.Dataset:
        if levels is not None:
            self.family.check_margins("The summaries of a forecast")
        return new_rows.forecast(self, self.series, steps, data, draws, seed, levels)


def source_of(sampled: SampledChain) -> Source:
    """Return the source that can answer the most about a chain."""
    if (series := SeriesGraph.of(sampled)) is not None:
        return VariableSource(sampled, series)
    if (source := _formula_source(sampled)) is not None:
        return source
    starts = sampled.first.starts
    numbers = np.isin(np.arange(sampled.steps), starts).cumsum() - 1
    return ChainSource(sampled, None, pd.Index(numbers) if len(starts) > 1 else None)


def _formula_source(sampled: SampledChain) -> Source | None:
    """Return the formula model behind a variable of ``to_pymc()``, if it still has its data."""
    model, node = sampled.model, sampled.model[sampled.name].owner
    if (problem := getattr(node.op, "problem", None)) is None:
        return None
    y = current_value(model.rvs_to_values[model[sampled.name]])
    if y is None or not np.array_equal(y.reshape(len(y), -1), observations(problem), True):
        return None
    graph = node.op.coefs(model.replace_rvs_by_values(node.op.dist_params(node)))
    variables, effects = inputvars([graph]), node.op.prior.effects
    values = draws_of(sampled.draws, variables)
    [coefs] = OverDraws([graph], variables).arrays(sampled.n_draws, *values)
    return FormulaSource(
        effects.conditional_problem(problem), effects.conditional_coefs(coefs.copy())
    )


def _response_names(sampled: SampledChain, event: tuple[int, ...], labels: Labels) -> list[str]:
    """Name the entries of a row by the model's coords, or by the columns of a DataFrame."""
    axes = [sampled.coords(sampled.dim(1 + axis), size) for axis, size in enumerate(event)]
    if len(event) == 1:
        own = labels.columns if axes[0] is None else axes[0]
        if own is not None and own.is_unique and all(isinstance(label, str) for label in own):
            return list(own)
    places = (range(size) if own is None else own for own, size in zip(axes, event, strict=True))
    return ["_".join(map(str, [sampled.name, *place])) for place in itertools.product(*places)]
