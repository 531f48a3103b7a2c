"""Simulations and forecasts of a switching variable: which rows are drawn, and from what start."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_nhms.data.tables import Table
from pymc_nhms.data.tables.editing import append_rows, following_rows, spans, take_rows
from pymc_nhms.data.tables.table import latest_marked, positions_in
from pymc_nhms.distributions.arguments import sequence_labels, sequence_starts
from pymc_nhms.distributions.carried_state import states_after
from pymc_nhms.distributions.graphs import current_value
from pymc_nhms.distributions.process import Earlier, Inputs
from pymc_nhms.limits import check_array, check_count
from pymc_nhms.prediction.forecasting import checked_levels, with_summary
from pymc_nhms.prediction.simulated_data import check_rows, thinning, to_dataset
from pymc_nhms.prediction.source import Source
from pymc_nhms.pymc_models.path_outlook import PathOutlook
from pymc_nhms.pymc_models.series_graph import SeriesGraph


def simulate(
    source: Source, series: SeriesGraph, steps: int | None, data: Any, draws: int, seed: Any
) -> xr.Dataset:
    """Simulate on the fitted rows, on those of ``data``, or for ``steps`` from their beginning."""
    rng, table, inputs = np.random.default_rng(seed), source.table, series.inputs
    picks = _picks(source, draws, rng)
    if data is not None:
        labels, lengths, inputs = _on_new_data(table, series, steps, data)
        sequences = None if labels is None else labels.repeat(lengths)
        positions = positions_in(sequences, lengths.sum())
        table = Table({}, pd.Index(positions), sequences, positions, is_timed=False)
        if len(lengths) != np.size(np.asarray(current_value(inputs.starts))):
            raise ValueError("To simulate other sequences, give their labels as pm.Data.")
    elif steps is not None:
        kept = np.minimum(table.lengths, check_rows(steps, len(table.starts)))
        rows, process = spans(table.starts, kept), series.process
        if (kept < steps).any() or process.timed_emission or process.timed_transition:
            inputs = _on_new_data(table, series, steps, {})[2]
        else:
            covariates = [x[pytensor.shared(rows)] for x in series.per_step(inputs)]
            inputs = replace(inputs, covariates=covariates + _state(series, inputs))
        table = take_rows(table, rows)
        if (kept < steps).any():
            table = append_rows(table, following_rows(table, steps - kept))[0]
    check_array("The simulation", len(picks), len(table), len(source.responses))
    values, regimes = series.draw(_laid_out(inputs, table.lengths), {}, picks, rng)
    return _labelled(source, table, values, regimes)


def forecast(
    source: Source,
    series: SeriesGraph,
    steps: int | None,
    data: Any,
    draws: int,
    seed: Any,
    quantiles: Sequence[float] | None,
) -> xr.Dataset:
    """Draw the rows after each sequence's last; summarise them too if there are ``quantiles``."""
    rng, table = np.random.default_rng(seed), source.table
    levels = None if quantiles is None else checked_levels(quantiles)
    picks = _picks(source, draws, rng)
    labels, lengths, future = _on_new_data(table, series, steps, data)
    numbers = _numbers(table, labels)
    starts, stops = table.starts[numbers], (table.starts + table.lengths)[numbers]
    origins, presample = _origins(table, series, starts, stops)
    # Missing rows at the end, whose values would feed back, are drawn too, and not reported.
    leads = stops - origins
    wanted = spans(-leads, leads + lengths) >= 0
    check_array("The forecast", len(picks), len(wanted), len(source.responses))
    rows = np.empty(len(wanted), int)
    rows[~wanted], rows[wanted] = spans(origins, leads), len(table) + np.arange(lengths.sum())
    count = series.process.n_covariates - series.process.has_state
    pairs = zip(series.inputs.covariates[:count], future.covariates, strict=False)
    covariates = [pt.concatenate(pair)[pytensor.shared(rows)] for pair in pairs]

    filtered = pt.dmatrix()
    given = {filtered: _filtered(source, origins - 1)}
    if series.process.has_state:
        last = states_after(series.process, series.inputs, series.value)[origins - 1]
        covariates.append(_state(series, series.inputs)[0].type.clone(shape=last.type.shape)())
        given[covariates[-1]] = series.evaluate([last], np.arange(source.n_draws))[0]
    restarts = ~series.sampled.in_chain[origins - 1]
    inputs = replace(
        _laid_out(future, leads + lengths),
        presample=pytensor.shared(presample, shape=(None, *presample.shape[1:])),
        covariates=covariates,
        earlier=Earlier(filtered, numbers, restarts),
    )
    series = replace(series, process=replace(series.process, has_missing_inputs=False))
    values, regimes = series.draw(inputs, {v: x[picks] for v, x in given.items()}, picks, rng)

    later = following_rows(take_rows(table, spans(starts, stops - starts)), lengths)
    result = _labelled(source, later, values[:, wanted], regimes[:, wanted])
    if levels is None:
        return result
    outlook = PathOutlook(series, source.families[0], inputs, given, picks, values, regimes)
    return with_summary(result, source, outlook, wanted, levels)


def _picks(source: Source, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Return the draw of the parameters that each path takes."""
    draws = check_count("draws", draws)
    check_array("The paths", draws)
    return np.resize(thinning(np.empty((source.n_draws, 1)), draws, rng), draws)


def _state(series: SeriesGraph, inputs: Inputs) -> list:
    return [inputs.covariates[-1]] if series.process.has_state else []


def _laid_out(inputs: Inputs, lengths: np.ndarray) -> Inputs:
    """Return the inputs for sequences of these lengths. As data, they need no new compilation."""
    steps, starts = (
        pytensor.shared(np.asarray(x)) for x in (lengths.sum(), lengths.cumsum() - lengths)
    )
    return replace(inputs, steps=steps, starts=starts)


def _labelled(source: Source, table: Table, values: np.ndarray, regimes: np.ndarray) -> xr.Dataset:
    columns = np.moveaxis(values.reshape(*regimes.shape, -1).astype(float), -1, 0)
    responses = dict(zip(source.responses, columns, strict=True))
    return to_dataset(source, table, np.arange(len(table)), regimes, responses)


def _on_new_data(
    table: Table, series: SeriesGraph, steps: int | None, data: Any
) -> tuple[pd.Index | None, np.ndarray, Inputs]:
    """Return the labels and lengths of the sequences that ``data`` holds, and the inputs there."""
    replacements = series.new_data(data)
    counts = _row_counts(series, replacements)
    labels, lengths = None if table.sequences is None else table.sequences[table.starts], None
    is_variable = series.process.is_panel and series.process.labels.sequences is None
    if is_variable and (new := replacements.get(sequence_labels(series.inputs.starts))) is not None:
        starts = np.asarray(current_value(sequence_starts(new)[0]))
        labels = pd.Index(new.get_value()[starts], name=new.name)
        lengths = np.diff(starts, append=len(new.get_value()))
    sequences = 1 if labels is None else len(labels)
    if steps is not None:
        even = np.full(sequences, check_rows(steps, sequences))
        if lengths is not None and (lengths != even).any():
            raise ValueError(f"steps is {steps}, but the sequences in data have {lengths} rows.")
        lengths = even
    elif lengths is None:
        if not counts:
            raise ValueError("Pass steps, or data= with a value for each new row.")
        lengths = np.full(sequences, max(max(counts.values()) // sequences, 1))
    for name, count in counts.items():
        if count != lengths.sum():
            raise ValueError(
                f"data[{name!r}] has {count} rows, but needs {lengths.sum()}: one for each new "
                f"step{' of each sequence in turn' * (sequences > 1)}."
            )
    return labels, lengths, series.on(replacements, lengths.sum())


def _row_counts(series: SeriesGraph, replacements: Mapping[Variable, Any]) -> dict[str, int]:
    """Return the number of new rows in each ``pm.Data`` that has a value for each step."""
    counts = {}
    for root in series.step_data():
        if root not in series.sampled.model.data_vars:
            raise ValueError(
                f"{series.sampled.name} reads an array with a value for each step, which has no "
                "name. Put it in pm.Data, and pass its new values as data={name: values}."
            )
        if root not in replacements:
            raise ValueError(
                f"The new steps need their {root.name!r}: pass data={{{root.name!r}: ...}}."
            )
        old, new = root.get_value(), replacements[root].get_value()
        if np.isnan(new).any():
            raise ValueError(f"data[{root.name!r}] has missing values, which a draw would need.")
        counts[root.name] = new.shape[old.shape.index(len(series.observed))]
    return counts


def _numbers(table: Table, labels: pd.Index | None) -> np.ndarray:
    """Return the numbers of the fitted sequences that have these labels."""
    if labels is None or table.sequences is None:
        return np.zeros(1, int)
    numbers = table.sequences[table.starts].get_indexer(labels)
    if (numbers < 0).any():
        raise ValueError(
            f"data has the sequence {labels[numbers.argmin()]}, which the model has not observed."
        )
    return numbers


def _origins(
    table: Table, series: SeriesGraph, starts: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sequence's first row to draw, and the values (n, lags, ...) just before it."""
    y, inputs, origins = series.observed, series.inputs, stops
    if not series.process.step(inputs).reads_past:
        return origins, np.zeros(
            (len(stops), *inputs.presample.type.shape[1:]), inputs.presample.dtype
        )
    is_seen = ~np.isnan(y).reshape(len(y), -1).all(axis=1)
    origins = np.maximum(latest_marked(is_seen)[stops - 1], starts) + 1
    first = series.evaluate([inputs.presample], np.zeros(1, int))[0][0]
    pasts = [
        np.concatenate([first[table.sequence_numbers[start]], y[start:origin]])[-first.shape[1] :]
        for start, origin in zip(starts, origins, strict=True)
    ]
    for past, origin in zip(pasts, origins, strict=True):
        if np.isnan(past).any():
            raise ValueError(
                f"A forecast from {table.describe_row(origin - 1)} needs the last {len(past)} "
                "row(s) in full, and a value is missing. End the data at an earlier row."
            )
    return origins, np.array(pasts, inputs.presample.dtype)


def _filtered(source: Source, rows: np.ndarray) -> np.ndarray:
    """Return the regimes' probabilities (draws, rows, K), given the data up to each row."""
    shape = source.regimes, -1, len(source.step_rows)
    laws = [chain.filtered().reshape(shape)[..., rows] for chain in source.chains()]
    return np.concatenate(laws, axis=1).transpose(1, 2, 0)
