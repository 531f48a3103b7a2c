"""The regimes' shares of a panel through time, as observed and as a continuous chain implies."""

import numpy as np
from numpy.typing import ArrayLike

from pymc_nhms.data.tables.table import ELAPSED
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.simulation import transition_logits
from pymc_nhms.specification.problem import Problem

_TIMES = 20


def prevalence(
    problem: Problem, coefs: np.ndarray, elapsed: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return times since the chains' first steps, and the observed and expected shares (K, times).

    A chain counts while it is followed, or once it has ended in a regime that is never left. It is
    observed at the smoothed probabilities of its latest step, and expected to move from those of
    its first, under the terms of its first move.
    """
    spec, steps = problem.spec, problem.steps
    if not spec.transition.component.is_continuous:
        raise ValueError("The prevalence is for a chain in continuous time, with Rates.")
    smoothed, starts = Weights(problem).chain(coefs).smoothed(), steps.starts
    clock = problem.table.columns[ELAPSED][steps.rows].cumsum()
    clock, ends = clock - clock[starts].repeat(steps.lengths), starts + steps.lengths - 1
    times = np.linspace(0, clock.max(), _TIMES) if elapsed is None else np.ravel(elapsed) * 1.0
    if not (times >= 0).all():
        raise ValueError("elapsed must hold times since the first row, which are not negative.")
    has_ended = smoothed[spec.possible_moves.sum(axis=1) == 1][:, ends].sum(axis=0) > 0.5
    block = spec.transition.blocks[0]
    log_rates, matrix = spec.layout.split(coefs)[block.name], problem.matrix(block)
    log_rates = log_rates if matrix is None else log_rates @ matrix[:, np.minimum(starts + 1, ends)]
    observed, expected = np.empty((2, spec.regimes, len(times)))
    for place, time in enumerate(times):
        latest = starts + np.add.reduceat(clock <= time, starts) - 1
        counts = has_ended | (clock[ends] >= time)
        observed[:, place] = smoothed[:, latest] @ counts / (counts.sum() or np.nan)
        moves = np.exp(transition_logits(spec.transition, [log_rates, np.full((1, 1, 1), time)]))
        expected[:, place] = (smoothed[:, None, starts] * moves).sum(axis=0).mean(axis=1)
    return times, observed, expected
