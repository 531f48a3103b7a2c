"""Forecasts from every origin of later data, scored against what came."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables import Table
from pymc_nhms.data.tables.regime_sets import possible_regimes
from pymc_nhms.data.tables.table import ELAPSED
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.limits import check_array, check_count
from pymc_nhms.prediction.continuation import continued
from pymc_nhms.prediction.forecasting import checked_levels
from pymc_nhms.prediction.scoring import STEPS_AT_ONCE, Origins, Scorer
from pymc_nhms.specification.estimability import check_rows_given
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import Specification
from pymc_nhms.specification.steps import Steps, has_inputs
from pymc_nhms.workers import gather


def backtest(
    problem: Problem,
    coefs: np.ndarray,
    data: Any,
    *,
    horizon: int,
    refit: int,
    estimator: Estimator | None,
    known_ahead: Sequence[str],
    truth: str | None,
    quantiles: Sequence[float] | None,
    draws: int,
    seed: Any,
    n_jobs: int | None,
    progressbar: bool | None,
) -> pd.DataFrame:
    """Score forecasts of the rows of ``data``, which follow the problem's, from every origin."""
    spec, rng, known = problem.spec, np.random.default_rng(seed), problem.spec.columns.known
    horizon, draws = check_count("horizon", horizon), check_count("draws", draws, 2)
    levels = None if quantiles is None else np.unique(checked_levels(quantiles))
    check_array("One forecast", horizon, draws, spec.states)
    check_rows_given(problem, "A back-test")
    _check_foresight(spec, horizon, [known_ahead] if isinstance(known_ahead, str) else known_ahead)
    optional = [name for name in (known, spec.columns.time) if name is not None]
    table, is_new = continued(problem, data, optional, [] if truth is None else [truth], horizon)
    whole = Problem(spec, table)
    truth = _checked_truth(whole, truth or known)
    first, lengths = _origins(whole, is_new, horizon)

    rounds = np.zeros(len(table), int)
    if table.is_timed:
        rounds[is_new] = pd.factorize(table.times[is_new], sort=True)[0] + 1
    else:
        fitted = np.bincount(table.sequence_numbers, ~is_new).astype(int)
        rounds = np.maximum(table.positions - fitted[table.sequence_numbers] + 1, 0)
    cutoffs = rounds[first - 1] // refit * refit if refit else np.zeros(len(first), int)
    groups = [np.flatnonzero(cutoffs == cutoff) for cutoff in np.unique(cutoffs)]
    size = max(4 * STEPS_AT_ONCE // max(draws * horizon, len(coefs) // 4), 1)
    # The origins that keep the fit's parameters can be shared out; the others follow their refit.
    if not cutoffs[groups[0][0]]:
        groups[:1] = np.array_split(groups[0], -(-len(groups[0]) // size))
    pieces = [
        Origins(first[group], lengths[group], cutoffs[group[0]], own)
        for group, own in zip(groups, rng.spawn(len(groups)), strict=True)
    ]
    scorer = Scorer(whole, rounds, coefs, estimator, draws, truth, levels)
    scores = pd.concat(gather(scorer, pieces, len(pieces), "Back-test", n_jobs, progressbar))
    return _labelled(scores.sort_index(), table)


def _check_foresight(spec: Specification, horizon: int, known_ahead: Sequence[str]) -> None:
    """Refuse to read a covariate from after the origin, unless the user vouches for it."""
    given = {*known_ahead, *spec.needs.responses, spec.columns.time, spec.columns.sequence, ELAPSED}
    needed = sorted({name for name, lag in spec.needs.step_inputs if lag < horizon} - given)
    if needed:
        raise ValueError(
            f"Forecasting {horizon} step(s) ahead needs values of {needed} from after the origin. "
            f"If they are known in advance, as a season is, pass known_ahead={needed}. Otherwise "
            "lag them by at least the horizon."
        )


def _checked_truth(problem: Problem, name: str | None) -> str | None:
    if name is not None:
        column, regimes = problem.table.columns[name], problem.spec.regimes
        if isinstance(column, pd.Categorical) or not possible_regimes(column, regimes).any(0).all():
            raise ValueError(f"Column {name!r} must hold regimes from 0 to {regimes - 1}.")
    return name


def _origins(whole: Problem, is_new: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that follow an origin, and how far ahead each has the inputs to go."""
    table, needs = whole.table, whole.spec.needs
    first = whole.shown(whole.steps.rows)
    first = first[is_new[first] & (table.positions[first] > 0)]
    ends = (table.starts + table.lengths)[table.sequence_numbers]
    lengths = np.minimum(ends[first] - first, horizon)
    if len(first):
        steps = Steps.unbroken(first, lengths, 0)
        can_go = has_inputs(table, needs.step_inputs, steps.rows, needs.responses, steps.positions)
        stops = np.where(can_go, horizon, steps.positions)
        lengths = np.minimum(lengths, np.minimum.reduceat(stops, steps.starts))
    if not lengths.any():
        raise ValueError("No row of data has the inputs that a forecast of it needs.")
    return first[lengths > 0], lengths[lengths > 0]


def _labelled(scores: pd.DataFrame, table: Table) -> pd.DataFrame:
    origins, rows = (scores.index.get_level_values(level).to_numpy() for level in range(2))
    levels = {"origin": table.times[origins], "horizon": rows - origins, "time": table.times[rows]}
    if table.sequences is not None:
        levels = {"sequence": table.sequences[rows], **levels}
    return scores.set_axis(pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels)))
