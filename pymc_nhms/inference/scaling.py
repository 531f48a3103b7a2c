"""The size of a natural step in each free parameter, from the complete-data information.

A quiet or a rare regime needs steps thousands of times smaller, or larger, than the others.
"""

import numpy as np

from pymc_nhms.model.blocks import SimplexBlock
from pymc_nhms.model.likelihood import Likelihood

_NUDGE = 1e-3


def step_sizes(likelihood: Likelihood, coefs: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    """Return roughly each free parameter's standard error, were the regimes known.

    The likelihood's latest evaluation must be at ``coefs``, which gave ``smoothed`` (S, T).
    """
    spec, layout = likelihood.problem.spec, likelihood.layout
    curvature = np.zeros(layout.size)
    by_block = layout.split(curvature)

    for block in spec.transition.blocks:
        rows, width, _ = block.index.shape
        by_move = likelihood.move_variances.reshape(-1, rows, spec.regimes).sum(axis=0)
        by_block[block.name][:] = by_move[..., None] if width == spec.regimes else by_move.mean()
    if spec.initial.block is not None:
        by_block["initial"][:] = len(likelihood.problem.rules) / spec.regimes**2

    gradient = likelihood.emission_gradient(coefs, smoothed)
    for block in (block for part in spec.emissions for block in part.blocks if block.is_free):
        # Moving all the logits of a simplex together changes nothing, so they go one at a time.
        width = block.index.shape[1]
        for columns in np.eye(width, dtype=bool) if isinstance(block, SimplexBlock) else [True]:
            direction = block.level(np.broadcast_to(block.unit * columns, block.index.shape[:2]))
            span, nudged = layout.spans[block.name], coefs.copy()
            nudged[span] += _NUDGE * direction.ravel()
            change = (gradient - likelihood.emission_gradient(nudged, smoothed))[span]
            along = (change.reshape(direction.shape) * direction).sum(axis=2, keepdims=True)
            by_block[block.name] += np.abs(along) / _NUDGE

    is_free = layout.owner >= 0
    owners, known = layout.owner[is_free], np.nan_to_num(curvature[is_free], posinf=0.0)
    return (np.bincount(owners, known) / np.bincount(owners) + 1) ** -0.5
