"""The size of a natural step in each free parameter, from the complete-data information.

A quiet or a rare regime needs steps thousands of times smaller, or larger, than the others.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pymc_nhms.chain.state_space import from_states
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.parameters.blocks import SimplexBlock
from pymc_nhms.specification.specification import Specification

_NUDGE = 1e-3


class _Plan(NamedTuple):
    """What :func:`step_sizes` needs of a model, whatever its coefficients.

    Curvature is found for each predictor: one row and column of a block, with all its terms.
    """

    #: Small moves (n, size) of the emissions' predictors, a block at a time.
    nudges: np.ndarray
    #: The predictor that each coefficient belongs to.
    predictor: np.ndarray
    #: For each free coefficient, its predictor, its free parameter and its share in that.
    sources: np.ndarray
    owners: np.ndarray
    shares: np.ndarray


@lru_cache(maxsize=1)
def _plan(spec: Specification) -> _Plan:
    layout, nudges = spec.layout, []
    for block in (block for part in spec.emissions for block in part.blocks if block.is_free):
        # Moving all the logits of a simplex together changes nothing, so they go one at a time.
        width = block.index.shape[1]
        for columns in np.eye(width, dtype=bool) if isinstance(block, SimplexBlock) else [True]:
            direction = block.level(np.broadcast_to(block.unit * columns, block.index.shape[:2]))
            nudges.append(np.zeros(layout.size))
            nudges[-1][layout.spans[block.name]] = _NUDGE * direction.ravel()
    is_first = np.zeros(layout.size, bool)
    for entries in layout.split(is_first).values():
        entries[..., 0] = True
    predictor, is_free = np.cumsum(is_first) - 1, layout.owner >= 0
    owners = layout.owner[is_free]
    shares = 1 / np.bincount(owners)[owners]
    return _Plan(np.array(nudges), predictor, predictor[is_free], owners, shares)


def step_sizes(likelihood: Likelihood, coefs: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    """Return roughly each free parameter's standard error, were the regimes known.

    The likelihood's latest gradient must be that at ``coefs``, which gave ``smoothed`` (S, T).
    """
    spec, layout = likelihood.problem.spec, likelihood.layout
    plan, gradient = _plan(spec), likelihood.latest_gradient.copy()
    curvature = np.zeros(plan.predictor[-1] + 1)

    def of(name: str) -> np.ndarray:
        span = layout.spans[name]
        return curvature[plan.predictor[span.start] : plan.predictor[span.stop - 1] + 1]

    for nudge in plan.nudges:
        change = gradient - likelihood.emission_gradient(coefs + nudge, smoothed)
        along = np.bincount(plan.predictor, np.where(nudge, change * nudge, 0.0))
        curvature += np.abs(along) / _NUDGE**2
    for block in spec.transition.blocks:
        rows, width, _ = block.index.shape
        by_move = from_states(likelihood.move_variances, rows)
        of(block.name)[:] = by_move.ravel() if width == spec.regimes else by_move.mean()
    if spec.initial.block is not None:
        of("initial")[:] = len(likelihood.problem.rules) / spec.regimes**2

    known = np.where(np.isfinite(curvature), curvature, 0.0)[plan.sources]
    return (np.bincount(plan.owners, plan.shares * known) + 1) ** -0.5
