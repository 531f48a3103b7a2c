"""The scores of the forecasts from some origins of a back-test."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_nhms.chain.filter_state import FilterState
from pymc_nhms.data.tables.editing import take_rows
from pymc_nhms.estimation.estimate import estimate
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.prediction.origins import continuing, state_before
from pymc_nhms.prediction.predictive import Predictions, is_exact
from pymc_nhms.prediction.responses import kind_of, measured
from pymc_nhms.prediction.simulated_data import thinning
from pymc_nhms.search.optimum import COLLAPSED
from pymc_nhms.simulation import Generator
from pymc_nhms.specification.problem import Problem

STEPS_AT_ONCE = 250_000


@dataclass(frozen=True, eq=False)
class Origins:
    """The first row and length of some forecasts. A refit sees rounds up to ``cutoff``."""

    first: np.ndarray
    lengths: np.ndarray
    cutoff: int
    rng: np.random.Generator


@dataclass(frozen=True, eq=False)
class Scorer:
    """What all the origins share. ``rounds`` counts the new times, and is 0 on the fitted rows."""

    whole: Problem
    rounds: np.ndarray
    coefs: np.ndarray
    estimator: Estimator | None
    draws: int
    truth: str | None
    levels: np.ndarray | None

    def __call__(self, piece: Origins) -> Iterator[pd.DataFrame]:
        refitted = self._refitted(piece) if piece.cutoff else self.coefs
        coefs = self.coefs if refitted is None else refitted
        state = state_before(self.whole, piece.first, coefs)
        size = max(STEPS_AT_ONCE // (max(self.draws, len(coefs)) * piece.lengths.max()), 1)
        parts = [slice(first, first + size) for first in range(0, len(piece.first), size)]
        scores = pd.concat(
            self._scores(piece.first[p], piece.lengths[p], coefs, state.take(chains=p), piece.rng)
            for p in parts
        )
        yield scores if self.estimator is None else scores.assign(refit_collapsed=refitted is None)

    def _refitted(self, piece: Origins) -> np.ndarray | None:
        """Return the estimate from the rows up to the cutoff, or None if it collapses."""
        assert self.estimator is not None
        rows = np.flatnonzero(self.rounds <= piece.cutoff)
        seen = Problem(self.whole.spec, take_rows(self.whole.table, rows))
        found = estimate(seen, self.estimator, start=self.coefs[0], renumber=False, rng=piece.rng)
        best = found.optima[0]
        return None if best.status == COLLAPSED else best.coefs[None]

    def _scores(
        self,
        first: np.ndarray,
        lengths: np.ndarray,
        coefs: np.ndarray,
        start: FilterState,
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        spec, table = self.whole.spec, self.whole.table
        window, paths = continuing(spec, table, first, lengths), None
        if not is_exact(window, spec.needs.emission_reads).all():
            picks = thinning(coefs, self.draws, rng)
            paths = Generator(window, coefs[picks], self.draws, rng, start.take(picks)).run()
        predictions, rows = Predictions(window, coefs, start, paths), window.steps.rows
        has_response = table.has_any(spec.needs.responses)[rows]
        columns = {"log_score": np.where(has_response, predictions.log_scores(), np.nan)}
        for family, (values, observed) in zip(spec.needs.families, window.responses, strict=True):
            for name, y, is_seen in zip(family.responses, values[0], observed[0], strict=True):
                if name in measured(self.whole):
                    columns |= self._response_scores(
                        predictions, name, np.where(is_seen, y, np.nan)
                    )
        if self.levels is not None:
            chances = enumerate(predictions.regime_probabilities())
            columns |= {f"regime_probability_{k}": own for k, own in chances}
        if self.truth is not None:
            truth = table.columns[self.truth][rows]
            misses = predictions.regime_probabilities() - (
                truth == np.arange(spec.regimes)[:, None]
            )
            columns["brier"] = np.where(truth >= 0, (misses**2).sum(axis=0), np.nan)
        origins = np.repeat(first - 1, lengths)
        return pd.DataFrame(columns, pd.MultiIndex.from_arrays([origins, rows]))

    def _response_scores(
        self, predictions: Predictions, name: str, y: np.ndarray
    ) -> dict[str, np.ndarray]:
        is_amount = kind_of(self.whole, name) == "amounts"
        levels = self.levels if self.levels is not None and is_amount else np.empty(0)
        errors, scores = np.full((2, len(y)), np.nan)
        cuts, shortfalls = np.full((2, len(levels), len(y)), np.nan)
        for steps, mixture in predictions.mixtures(name, ~np.isnan(y)):
            errors[steps], scores[steps] = mixture.error(y[steps]), mixture.crps(y[steps])
            if len(levels):
                cuts[:, steps] = mixture.quantiles(levels)
                shortfalls[:, steps] = mixture.shortfalls(levels, cuts[:, steps])
        columns = {f"{name}_error": errors, f"{name}_crps": scores, f"{name}_observed": y}
        for level, cut, shortfall in zip(levels.tolist(), cuts, shortfalls, strict=True):
            columns[f"{name}_quantile_{level}"], columns[f"{name}_shortfall_{level}"] = (
                cut,
                shortfall,
            )
            columns[f"{name}_hit_{level}"] = np.where(np.isnan(y), np.nan, y < cut)
        return columns
