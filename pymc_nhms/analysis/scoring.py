"""The scores of the forecasts from some origins of a back-test."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from pymc_nhms.analysis.forecasting import predicted_laws
from pymc_nhms.analysis.responses import kind_of
from pymc_nhms.analysis.windows import windows
from pymc_nhms.inference.climb import Climber
from pymc_nhms.inference.estimate import estimate
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.model.generate import Generator
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.segment import Weights
from pymc_nhms.model.tables.editing import spans, take_rows
from pymc_nhms.optimise.optimum import COLLAPSED

STEPS_AT_ONCE = 250_000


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
        size = max(STEPS_AT_ONCE // (self.draws * piece.lengths.max()), 1)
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
