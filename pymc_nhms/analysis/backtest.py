"""Forecasts from every origin of later data, scored against what came."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from pymc_nhms.analysis.continuation import continued
from pymc_nhms.analysis.forecasting import predicted_laws
from pymc_nhms.analysis.responses import kind_of
from pymc_nhms.analysis.simulation import thinned
from pymc_nhms.analysis.windows import as_if_drawn, windows
from pymc_nhms.inference.estimate import estimate
from pymc_nhms.inference.search import Climber
from pymc_nhms.inference.verdict import COLLAPSED
from pymc_nhms.inference.workers import gather
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.model.generate import Generator
from pymc_nhms.model.limits import check_array, check_count
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.segment import Weights
from pymc_nhms.model.specification import Specification
from pymc_nhms.model.tables import Table
from pymc_nhms.model.tables.editing import spans, take_rows

_STEPS_AT_ONCE = 250_000
_MOST_PARAMETER_DRAWS = 100


@dataclass(frozen=True, eq=False)
class Piece:
    """The first row and length of some forecasts. A refit sees rounds up to ``cutoff``."""

    first: np.ndarray
    lengths: np.ndarray
    cutoff: int
    rng: np.random.Generator


@dataclass(frozen=True, eq=False)
class Trial:
    """What all the origins share. ``rounds`` counts the new times, and is 0 on the fitted rows."""

    whole: Problem
    rounds: np.ndarray
    coefs: np.ndarray
    climber: Climber | None
    draws: int
    truth: str | None

    def __call__(self, piece: Piece) -> Iterator[pd.DataFrame]:
        refitted = self._refitted(piece) if piece.cutoff else self.coefs
        coefs = self.coefs if refitted is None else refitted
        laws = predicted_laws(self.whole, piece.first, coefs)
        size = max(_STEPS_AT_ONCE // (self.draws * piece.lengths.max()), 1)
        parts = [slice(first, first + size) for first in range(0, len(piece.first), size)]
        scores = pd.concat(
            self._scores(piece.first[p], piece.lengths[p], coefs, laws[:, p], piece.rng)
            for p in parts
        )
        yield scores if self.climber is None else scores.assign(refit_collapsed=refitted is None)

    def _refitted(self, piece: Piece) -> np.ndarray | None:
        """Return the estimate from the rows up to the cutoff, or None if it collapses."""
        assert self.climber is not None
        rows = np.flatnonzero(self.rounds <= piece.cutoff)
        seen = Problem(self.whole.spec, take_rows(self.whole.table, rows))
        found = estimate(seen, self.climber, start=self.coefs[0], renumber=False, rng=piece.rng)
        best = found.optima[0]
        return None if best.status == COLLAPSED else best.coefs[None]

    def _scores(
        self,
        first: np.ndarray,
        lengths: np.ndarray,
        coefs: np.ndarray,
        laws: np.ndarray,
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        spec, table, rows = self.whole.spec, self.whole.table, spans(first, lengths)
        copies = -(-self.draws // len(coefs))
        real, _ = windows(spec, table, np.tile(first, copies), np.tile(lengths, copies))
        outlooks = [
            _outlook(real, draw, np.tile(law, (copies, 1)), rng)
            for draw, law in zip(coefs, laws, strict=True)
        ]
        # The copies of one step, under all the parameter draws, come to lie along axis 1.
        density, chances, drawn = (
            np.concatenate(arrays, axis=1).reshape(len(arrays[0]), -1, len(rows))
            for arrays in zip(*outlooks, strict=True)
        )
        score = logsumexp(density[0], axis=0) - np.log(density.shape[1])
        has_response = table.has_any(spec.needs.responses)[rows]
        columns = {"log_score": np.where(has_response, score, np.nan)}
        by_name = dict(zip(spec.needs.responses, drawn, strict=True))
        for family in spec.needs.families:
            for name, y in zip(family.responses, family.read(table)[:, rows], strict=True):
                if kind_of(self.whole, name) == "amounts":
                    columns[f"{name}_error"] = y - by_name[name].mean(axis=0)
                    columns[f"{name}_crps"] = crps(by_name[name], y)
        if self.truth is not None:
            truth = table.columns[self.truth][rows]
            misses = chances.mean(axis=1) - (truth == np.arange(spec.regimes)[:, None])
            columns["brier"] = np.where(np.isnan(truth), np.nan, (misses**2).sum(axis=0))
        origins = np.repeat(first - 1, lengths)
        return pd.DataFrame(columns, pd.MultiIndex.from_arrays([origins, rows]))


def _outlook(
    real: Problem, coefs: np.ndarray, laws: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw each chain once, and return what each step then expects from the draws before it.

    That is the log density (1, T) of the real responses and the regimes' probabilities (K, T),
    with the draws (responses, T). Summing the regime out leaves no noise in the first step.
    """
    spec, table = real.spec, real.table
    drawn = Generator(real, coefs[None], 1, rng).run(laws[None])
    responses = np.concatenate(list(drawn.responses.values()))
    columns = {
        name: family.as_column(drawn.history[name][0], table.columns[name])
        for family in spec.needs.families
        for name in family.responses
    }
    imagined, mixed = (Problem(spec, table.with_columns(columns), real.steps) for _ in range(2))
    mixed.responses = real.responses
    weights = Weights(mixed)
    weights.coefs[:] = coefs
    density, evidence = weights.log_emission(), np.zeros((spec.states, len(real.steps)))
    if spec.has_feedback and real.steps.lengths.max() > 1:
        evidence = Weights(imagined).chain(coefs).log_emission
    with np.errstate(divide="ignore"):
        chain = Chain(evidence, weights.logits(), np.log(laws), real.steps.starts, normalise=True)
        predicted = chain.predicted()
        density = logsumexp(np.log(predicted) + density, axis=0, keepdims=True)
    return density, spec.by_regime(predicted), responses


def crps(draws: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the continuous ranked probability score of ``draws`` (m, n), without bias in m."""
    count = len(draws)
    ranks = 2 * np.arange(count) - count + 1
    return np.abs(draws - y).mean(axis=0) - ranks @ np.sort(draws, axis=0) / (count * (count - 1))


def backtest(
    problem: Problem,
    coefs: np.ndarray,
    data: Any,
    *,
    horizon: int,
    refit: int,
    climber: Climber | None,
    known_ahead: Sequence[str],
    truth: str | None,
    draws: int,
    seed: Any,
    n_jobs: int | None,
    progressbar: bool | None,
) -> pd.DataFrame:
    """Score forecasts of the rows of ``data``, which follow the problem's, from every origin."""
    spec, rng, known = problem.spec, np.random.default_rng(seed), problem.spec.columns.known
    horizon, draws = check_count("horizon", horizon), check_count("draws", draws, 2)
    check_array("One forecast", horizon, draws, spec.states)
    _check_foresight(spec, horizon, [known_ahead] if isinstance(known_ahead, str) else known_ahead)
    optional = [name for name in (known, spec.columns.time) if name is not None]
    table, is_new = continued(problem, data, optional, [] if truth is None else [truth])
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
    size = max(4 * _STEPS_AT_ONCE // (draws * horizon), 1)
    # The origins that keep the fit's parameters can be shared out; the others follow their refit.
    if not cutoffs[groups[0][0]]:
        groups[:1] = np.array_split(groups[0], -(-len(groups[0]) // size))
    coefs = thinned(coefs, min(len(coefs), draws, _MOST_PARAMETER_DRAWS), rng)
    pieces = [
        Piece(first[group], lengths[group], cutoffs[group[0]], own)
        for group, own in zip(groups, rng.spawn(len(groups)), strict=True)
    ]
    trial = Trial(whole, rounds, coefs, climber, draws, truth)
    scores = pd.concat(gather(trial, pieces, len(pieces), "Back-test", n_jobs, progressbar))
    return _labelled(scores.sort_index(), table)


def _check_foresight(spec: Specification, horizon: int, known_ahead: Sequence[str]) -> None:
    """Refuse to read a covariate from after the origin, unless the user vouches for it."""
    given = {*known_ahead, *spec.needs.responses, spec.columns.time, spec.columns.sequence}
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
        if (
            isinstance(column, pd.Categorical)
            or not np.isin(column[~np.isnan(column)], range(regimes)).all()
        ):
            raise ValueError(f"Column {name!r} must hold regimes from 0 to {regimes - 1}.")
    return name


def _origins(whole: Problem, is_new: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that follow an origin, and how far ahead each has the inputs to go."""
    spec, table, needs = whole.spec, whole.table, whole.spec.needs
    first = whole.shown(whole.steps.rows)
    first = first[is_new[first] & (table.positions[first] > 0)]
    ends = (table.starts + table.lengths)[table.sequence_numbers]
    lengths = np.minimum(ends[first] - first, horizon)
    if len(first):
        window, _ = windows(spec, table, first, lengths)
        rows, starts = window.steps.rows, window.steps.starts
        has_inputs = as_if_drawn(window.table, needs, rows).has(needs.step_inputs)[rows]
        stops = np.where(has_inputs, horizon, spans(0 * first, lengths))
        lengths = np.minimum(lengths, np.minimum.reduceat(stops, starts))
    if not lengths.any():
        raise ValueError("No row of data has the inputs that a forecast of it needs.")
    return first[lengths > 0], lengths[lengths > 0]


def _labelled(scores: pd.DataFrame, table: Table) -> pd.DataFrame:
    origins, rows = (scores.index.get_level_values(level).to_numpy() for level in range(2))
    levels = {"origin": table.times[origins], "horizon": rows - origins, "time": table.times[rows]}
    if table.sequences is not None:
        levels = {"sequence": table.sequences[rows], **levels}
    return scores.set_axis(pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels)))
