"""Forecasts: simulation onwards from the law of the regime given the data so far."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_nhms.analysis.continuation import continued, last_marked
from pymc_nhms.analysis.decoding import chains, check_possible
from pymc_nhms.analysis.responses import names_of_kind
from pymc_nhms.analysis.simulation import check_rows, thinned, to_dataset, variable_name
from pymc_nhms.analysis.windows import as_if_drawn, require, windows
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.limits import check_count
from pymc_nhms.model.estimability import check_drawn
from pymc_nhms.model.generate import GapFilter, Generator, transition_logits
from pymc_nhms.model.generate.predictors import Predictors
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.specification import Specification
from pymc_nhms.model.steps import Needs, plan_steps
from pymc_nhms.model.tables import Table, pick
from pymc_nhms.model.tables.editing import (
    append_rows,
    following_rows,
    spans,
    take_rows,
)
from pymc_nhms.model.tables.table import latest_marked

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
    levels = None if quantiles is None else _checked(quantiles)
    table, is_new = _future_table(problem, steps, data)
    # Rows at the end that lack the responses which feed back are drawn too, and not reported.
    is_past = table.has_any(spec.needs.responses) if spec.has_feedback else ~is_new
    first = last_marked(table, is_past) + 1
    stops = table.starts + table.lengths
    origins = _origins(table, spec.needs, first, stops)
    drawn_rows = spans(origins, stops - origins)
    filled = as_if_drawn(table, spec.needs, drawn_rows)
    require(filled, spec.needs.step_inputs, drawn_rows, spec.needs.responses)
    check_drawn(spec, coefs, table, np.flatnonzero(is_new))
    coefs = thinned(coefs, draws, rng)
    past = take_rows(table, spans(table.starts, origins - table.starts + 1))
    lasts = past.starts + origins - table.starts
    plan = plan_steps(as_if_drawn(past, spec.needs, lasts), spec.needs)
    laws = predicted_laws(Problem(spec, past, plan), lasts, coefs)
    window, rows = windows(spec, table, first, stops - first)
    generator, gaps = Generator(window, coefs, draws, rng), np.flatnonzero(origins < first)
    own_laws = np.broadcast_to(laws, (draws, *laws.shape[1:])).copy() if len(gaps) else laws
    for gap in gaps:
        through = _gap_filter(spec, table, origins[gap], first[gap], coefs, draws, rng)
        history, states, laws[:, gap] = through.filter(laws[:, gap])
        own_laws[:, gap] = states[:, None] == np.arange(spec.states)
        row = window.steps.rows[window.steps.starts[gap]]
        for name, values in history.items():
            generator.predictors.history[name][:, row - values.shape[1] : row] = values
    drawn, wanted = generator.run(own_laws), is_new[rows]
    responses = {name: values[:, wanted] for name, values in drawn.responses.items()}
    result = to_dataset(problem, table, rows[wanted], drawn.states[:, wanted], responses)
    if levels is None:
        return result
    chances = _regime_probabilities(window, coefs, laws, drawn.states)[wanted]
    return _with_summary(result, problem, chances, levels)


def _origins(table: Table, needs: Needs, first: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the rows ``first`` or, where they lack a lag, the latest before them that has all."""
    lags, rows = needs.feedback(needs.step_inputs), spans(first, stops - first)
    is_lacking = ~as_if_drawn(table, needs, rows).has(lags)[rows]
    if not is_lacking.any():
        return first
    has_gap = np.bincount(table.sequence_numbers[rows], is_lacking) > 0
    is_whole = table.has({(name, back) for name, lag in lags for back in range(1, lag + 1)})
    origins = latest_marked(is_whole)[first]
    is_near = origins >= np.maximum(table.starts, first - _LONGEST_GAP)
    return np.where(has_gap & is_near, origins, first)


def _gap_filter(
    spec: Specification,
    table: Table,
    origin: int,
    first: int,
    coefs: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> GapFilter:
    """Return the filter from the row ``origin`` to the row ``first``."""
    window, rows = windows(spec, table, np.array([origin]), np.array([first - origin + 1]))
    name = spec.columns.known
    known = np.full(len(rows), np.nan) if name is None else np.asarray(table.columns[name])[rows]
    return GapFilter(window, coefs, draws, known, rng)


def predicted_laws(problem: Problem, rows: np.ndarray, coefs: np.ndarray) -> np.ndarray:
    """Return the law (draws, rows, S) of the state on ``rows``, given the rows before each."""
    table, steps = problem.table, problem.steps
    places = np.full(len(table), -1)
    places[steps.rows[steps.shown]] = np.flatnonzero(steps.shown)
    if (places[rows] < 0).any():
        raise ValueError(
            f"The model has no regime on {table.describe_row(rows[places[rows].argmin()])}: too "
            "few complete rows come before it."
        )
    laws = np.empty((len(coefs), len(rows), problem.spec.states))
    for law, chain in zip(laws, chains(problem, coefs), strict=True):
        check_possible(problem, chain.terms())
        law[:] = chain.predicted()[:, places[rows]].T
    return laws


def _checked(quantiles: Sequence[float]) -> np.ndarray:
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"quantiles must be numbers from 0 to 1, not {quantiles!r}.")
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


def _regime_probabilities(
    window: Problem, coefs: np.ndarray, laws: np.ndarray, states: np.ndarray
) -> np.ndarray:
    """Return (steps, K): exact, unless the moves depend on responses that are yet to come."""
    spec, steps, moves = window.spec, window.steps, window.spec.transition
    if spec.needs.feedback(moves.component.inputs):
        chances = np.array([(states % spec.regimes == k).mean(axis=0) for k in range(spec.regimes)])
        chances[:, steps.starts] = spec.by_regime(laws.mean(axis=0).T)
        return chances.T
    count, total = len(coefs), len(steps)
    predictors = Predictors(window, coefs, count).at(moves.blocks, np.arange(total))
    logits = transition_logits(moves, predictors)
    logits = np.tile(logits, (spec.states // len(logits), 1, count * total // logits.shape[2]))
    starts = (total * np.arange(count)[:, None] + steps.starts).ravel()
    with np.errstate(divide="ignore"):
        first = np.log(laws).reshape(-1, spec.states)
    chain = Chain(np.zeros((spec.states, count * total)), logits, first, starts, normalise=True)
    return spec.by_regime(chain.predicted()).reshape(-1, count, total).mean(axis=1).T


def _with_summary(
    result: xr.Dataset, problem: Problem, chances: np.ndarray, levels: np.ndarray
) -> xr.Dataset:
    added: dict[str, Any] = {"regime_probability": (("time", "regime_number"), chances)}
    for name in names_of_kind(problem, "amounts"):
        values = result[variable_name(name)].to_numpy()
        method: Any = "inverted_cdf" if values.dtype.kind == "i" else "linear"
        cuts = np.quantile(values, levels, axis=0, method=method)
        added[f"{name}_mean"] = "time", values.mean(axis=0)
        added[f"{name}_quantile"] = ("quantile", "time"), cuts
    for name in sorted(added.keys() & result.keys()):
        raise ValueError(f"The summary would replace the response {name!r}. Rename that column.")
    coords = {"quantile": levels, "regime_number": np.arange(problem.spec.regimes)}
    return result.assign(added).assign_coords(coords)
