"""Telling a regular optimum from a collapsed one, and from a threshold limit."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import numpy as np

from pymc_nhms.model.component import Part
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.specification import Specification
from pymc_nhms.optimise import rules


def regime_rows(likelihood: Likelihood, smoothed: np.ndarray) -> np.ndarray:
    """Return each regime's expected number of scored rows."""
    problem = likelihood.problem
    return problem.spec.by_regime(smoothed @ problem.steps.scored)


def spread_values(problem: Problem, smoothed: np.ndarray) -> np.ndarray | None:
    """Return how many values (K, n) lie behind :func:`relative_spreads`, unless all rows do."""
    if problem.shows_spread is None:
        return None
    counts = [np.empty((problem.spec.regimes, 0))]
    for part, marks in zip(problem.spec.emissions, problem.shows_spread, strict=True):
        if _pooled_spread(part) is not None:
            counts.append(problem.spec.by_regime(smoothed @ marks.T))
    return np.concatenate(counts, axis=1)


def relative_spreads(spec: Specification, coefs: np.ndarray) -> np.ndarray:
    """Return the widths (K, n) of the responses that have one, relative to all their data."""
    parts, spreads = spec.layout.split(coefs), [np.empty((spec.regimes, 0))]
    for part in spec.emissions:
        named = zip(part.component.parameters, part.blocks, strict=False)
        fitted = {p.name: block.natural(block.typical(parts[block.name])) for p, block in named}
        spread = part.component.spread(**fitted)
        if spread is not None:
            spreads.append(spread / _pooled_spread(part))
    return np.concatenate(spreads, axis=1)


@lru_cache(maxsize=8)
def _pooled_spread(part: Part) -> np.ndarray:
    named = zip(part.component.parameters, part.blocks, strict=False)
    return part.component.spread(**{p.name: b.natural(np.atleast_2d(b.centre)) for p, b in named})


@lru_cache(maxsize=1)
def own_parameters(spec: Specification) -> np.ndarray:
    """Return for each regime the most free parameters that it alone spends on one response."""
    most = np.zeros(spec.regimes)
    for part in spec.emissions:
        own = [
            ((block.index >= 0) & (block.index != np.roll(block.index, 1, axis=0))).sum(axis=(1, 2))
            for block in part.blocks
            if len(block.index) == spec.regimes
        ]
        most = np.maximum(most, np.sum(own, axis=0) / len(part.component.responses))
    return most


def collapse(
    spec: Specification, coefs: np.ndarray, rows: np.ndarray, values: np.ndarray | None = None
) -> tuple[str, bool]:
    """Say how a regime has collapsed ("" if none has), and whether a great gain could excuse it."""
    return rules.collapse(relative_spreads(spec, coefs), rows, own_parameters(spec), values)


def _crossing_logits(
    problem: Problem, coefs: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each row of the transitions, its free coefficients, and its logits that cross 0."""
    block = problem.spec.transition.blocks[0]
    design = problem.matrix(block)
    if design is None or not block.is_free:
        return
    for row, logits in enumerate(problem.spec.layout.split(coefs)[block.name]):
        free = np.where(block.index[row] >= 0, logits, 0.0)
        predictor = free @ design
        crosses = rules.crosses_zero(predictor)
        if crosses.any():
            yield row, free, predictor[crosses]


def runaway_logits(
    likelihood: Likelihood, coefs: np.ndarray, loglik: float
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each regime whose logits could grow without loss, and the direction in which."""
    spec = likelihood.problem.spec
    for row, free, _ in _crossing_logits(likelihood.problem, coefs):
        direction = np.zeros_like(coefs)
        spec.layout.split(direction)[spec.transition.blocks[0].name][row] = free
        if likelihood.value(coefs + (rules.STEEPER - 1) * direction) >= loglik - 1e-6:
            yield row % spec.regimes, direction


def _sheer_regimes(problem: Problem, coefs: np.ndarray, rows: np.ndarray) -> Iterator[int]:
    regimes = problem.spec.regimes
    for row, _, logits in _crossing_logits(problem, coefs) if regimes > 2 else ():
        if rules.is_sheer(logits, rows[row % regimes]):
            yield row % regimes


def threshold_limit(
    likelihood: Likelihood, coefs: np.ndarray, loglik: float, rows: np.ndarray
) -> str:
    """Say which regime's logits run to a threshold ("" if none do)."""
    runaway = (regime for regime, _ in runaway_logits(likelihood, coefs, loglik))
    for regime in chain(runaway, _sheer_regimes(likelihood.problem, coefs, rows)):
        return f"the slopes for leaving regime {regime} run to infinity"
    return ""
