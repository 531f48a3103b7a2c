"""Forecasts: simulation onwards from the law of the regime given the data so far."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.data.tables import Table, pick
from pymc_nhms.data.tables.editing import (
    append_rows,
    following_rows,
    spans,
    take_rows,
)
from pymc_nhms.data.tables.frames import as_frame
from pymc_nhms.data.tables.table import latest_marked
from pymc_nhms.limits import check_count
from pymc_nhms.prediction.continuation import continued, last_marked, read_rows
from pymc_nhms.prediction.origins import continuing, state_before
from pymc_nhms.prediction.predictive import Predictions
from pymc_nhms.prediction.responses import family_of, kind_of, measured
from pymc_nhms.prediction.simulated_data import check_rows, thinning, to_dataset
from pymc_nhms.prediction.source import Source
from pymc_nhms.simulation import GapFilter, Generator
from pymc_nhms.specification.estimability import check_drawn
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.steps import Requirements, has_inputs, plan_steps, require_inputs

DEFAULT_QUANTILES = (0.05, 0.5, 0.95)
# Every particle keeps the rows that it is filtered through.
_LONGEST_GAP = 500


def forecast(
    problem: Problem,
    coefs: np.ndarray,
    steps: int | None,
    data: Any,
    draws: int,
    seed: Any,
    quantiles: Sequence[float] | None,
) -> xr.Dataset:
    """Draw the rows after each sequence's last; summarise them too if there are ``quantiles``."""
    rng, draws, spec = np.random.default_rng(seed), check_count("draws", draws), problem.spec
    levels = None if quantiles is None else checked_levels(quantiles)
    table, is_new = _future_table(problem, steps, data)
    # Rows at the end that lack the responses which feed back are drawn too, and not reported.
    is_past = table.has_any(spec.needs.responses) if spec.has_feedback else ~is_new
    first = last_marked(table, is_past) + 1
    stops = table.starts + table.lengths
    origins = _origins(table, spec.needs, first, stops)
    reached, since = spans(origins, stops - origins), spans(0 * origins, stops - origins)
    require_inputs(table, spec.needs.step_inputs, reached, spec.needs.responses, since)
    window = continuing(spec, table, first, stops - first)
    rows, gaps = window.steps.rows, np.flatnonzero(origins < first)
    check_drawn(window, coefs, wanted := is_new[rows])
    picks = thinning(coefs, draws, rng)
    # A summary is exact, so it takes all of a posterior's draws, and not only the paths'.
    every, kept = (coefs[picks], slice(None)) if levels is None else (coefs, picks)
    past = take_rows(table, spans(table.starts, origins - table.starts + 1))
    lasts = past.starts + origins - table.starts
    state = state_before(Problem(spec, past, plan_steps(past, spec.needs, lasts)), lasts, every)
    coefs, start, ends = every[kept], state.take(kept), []
    for gap in gaps:
        through = continuing(spec, table, origins[[gap]], (first - origins)[[gap]] + 1)
        end, laws = GapFilter(through, coefs, draws, rng, start.take(chains=[gap])).filter()
        ends.append(end)
        if levels is not None:
            # Each draw takes the mean over its paths' particles or, if it has no path, over all.
            by_draw = pd.DataFrame(laws).groupby(picks).mean()
            by_draw = by_draw.reindex(range(len(every))).fillna(by_draw.mean())
            with np.errstate(divide="ignore"):
                state.log_law[:, gap] = np.log(by_draw)
    drawn = Generator(window, coefs, draws, rng, start.with_chains(gaps, ends)).run()
    responses = {name: values[:, wanted] for name, values in drawn.responses.items()}
    result = to_dataset(problem, table, rows[wanted], drawn.states[:, wanted], responses)
    if levels is None:
        return result
    predictions = Predictions(window, every, state, drawn, gaps)
    return with_summary(result, problem, predictions, wanted, levels)


def _origins(table: Table, needs: Requirements, first: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the rows ``first`` or, where they lack a lag, the latest before them that has all."""
    lags, rows = needs.feedback(needs.step_inputs), spans(first, stops - first)
    is_lacking = ~has_inputs(table, lags, rows, needs.responses, spans(0 * first, stops - first))
    if not is_lacking.any():
        return first
    has_gap = np.bincount(table.sequence_numbers[rows], is_lacking) > 0
    is_whole = table.has({(name, back) for name, lag in lags for back in range(1, lag + 1)})
    origins = latest_marked(is_whole)[first]
    is_near = origins >= np.maximum(table.starts, first - _LONGEST_GAP)
    return np.where(has_gap & is_near, origins, first)


def checked_levels(quantiles: Sequence[float]) -> np.ndarray:
    """Return the probabilities of a summary's quantiles."""
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(
            f"quantiles must be numbers strictly between 0 and 1, not {quantiles!r}. For the "
            "extremes of the paths, take .min('draw') or .max('draw')."
        )
    return levels


def _future_table(problem: Problem, steps: int | None, data: Any) -> tuple[Table, np.ndarray]:
    """Return the sequences that are forecast, with their future rows, and which rows those are."""
    spec, table = problem.spec, problem.table
    if steps is None and data is None:
        raise ValueError("A forecast needs steps, or the future rows as data=.")
    steps = None if steps is None else check_rows(steps, len(table.starts))
    if data is None:
        table = spec.columns.with_empty_end(table)
        return append_rows(table, following_rows(table, steps or 0, spec.columns.freq))
    _check_more_than_responses(problem, data)
    table, is_new = continued(problem, data, optional=spec.columns.names)
    owners = table.sequence_numbers
    fitted = np.bincount(owners, ~is_new).astype(int)
    given = table.lengths - fitted
    if not fitted.all() and table.sequences is not None:
        raise ValueError(
            f"data has the {table.sequences.name} {table.sequences[table.starts[fitted.argmin()]]}"
            ", which the fit has not. To forecast another sequence, apply the fit to its past."
        )
    wanted = given if steps is None else steps * (given > 0)
    kept = np.flatnonzero(table.positions < ((fitted + wanted) * (given > 0))[owners])
    # Whatever the future rows say about responses and regimes is left out.
    source = np.where(is_new[kept], -1, kept)
    hidden = [name for name in (*spec.needs.responses, spec.columns.known) if name is not None]
    blanked = {name: pick(table.columns[name], source) for name in hidden}
    table = take_rows(table, kept).with_columns(blanked)
    if (lacking := np.maximum(wanted - given, 0)[given > 0]).any():
        table, _ = append_rows(table, following_rows(table, lacking, spec.columns.freq))
    return table, table.positions >= fitted[given > 0][table.sequence_numbers]


def _check_more_than_responses(problem: Problem, data: Any) -> None:
    """Refuse future rows whose only purpose can be to set responses, which would be ignored."""
    spec, frame = problem.spec, as_frame(data)
    filled = {str(name).strip() for name in frame.dropna(axis=1, how="all").columns}
    responses = [name for name in spec.needs.responses if name in filled]
    read = {*spec.columns.names, spec.columns.time, spec.columns.sequence}
    others = (filled | set(frame.index.names)) & read - {*responses, spec.columns.known, None}
    if not responses or others:
        return
    if not (problem.table.is_timed and read_rows(spec.columns, frame, spec.columns.names).is_timed):
        raise ValueError(
            f"data holds nothing that the model reads but the response(s) {responses}, and a "
            "forecast draws those itself. A forecast conditional on their future values (given=) "
            "is not available yet. Leave data out, and pass the number of steps; or, if these "
            "rows were observed, add them to the table and use fit.apply(table).forecast(steps)."
        )


def with_summary(
    result: xr.Dataset,
    problem: Problem | Source,
    predictions: Any,
    wanted: np.ndarray,
    levels: np.ndarray,
) -> xr.Dataset:
    """Add the means and quantiles of anything with the ``mixtures`` of :class:`Predictions`."""
    chances = predictions.regime_probabilities().T[wanted]
    added: dict[str, Any] = {"regime_probability": (("time", "regime_number"), chances)}
    for name in measured(problem):
        family = family_of(problem, name)
        means, cuts = np.zeros(len(wanted)), np.zeros((len(levels), len(wanted)))
        is_angle, shortfalls = kind_of(problem, name) == "angles", np.zeros(cuts.shape)
        for steps, mixture in predictions.mixtures(name, wanted):
            means[steps], cuts[:, steps] = mixture.mean(), mixture.quantiles(levels)
            shortfalls[:, steps] = 0.0 if is_angle else mixture.shortfalls(levels, cuts[:, steps])
        if is_angle:
            turns = np.asarray(family.as_column(means, problem.table.columns[name])) - means
            means, cuts = means + turns, cuts + turns
        else:
            added[f"{name}_shortfall"] = ("quantile", "time"), shortfalls[:, wanted]
        cuts = cuts.astype(np.int64) if family.support.is_discrete else cuts
        added[f"{name}_mean"] = "time", means[wanted]
        added[f"{name}_quantile"] = ("quantile", "time"), cuts[:, wanted]
    for name in sorted(added.keys() & result.keys()):
        raise ValueError(f"The summary would replace the response {name!r}. Rename that column.")
    coords = {"quantile": levels, "regime_number": np.arange(problem.regimes)}
    return result.assign(added).assign_coords(coords)
