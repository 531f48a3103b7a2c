"""Default priors: independent normals on the link scale, in units taken from the data.

An intercept's prior is placed on the predictor at the mean of the terms, so that neither the units
nor the origin of a covariate matter.
"""

from dataclasses import dataclass

import numpy as np

from pymc_nhms.parameters.blocks import Block
from pymc_nhms.priors.pieces import held, places
from pymc_nhms.specification.problem import Problem

# Standard deviations of (the predictor at the mean of the terms, the effect of one standard
# deviation of a term), in the block's units.
LOCATION, SCALE, OTHER, MOVES = (2.0, 1.0), (1.0, 1.0), (1.5, 1.0), (2.5, 2.5)
# An angle's is pi, which is all but uniform on the circle.
# A response's slope on the past gets less, or most draws from the prior would explode.
FEEDBACK = 0.5
STAYING = 0.8


@dataclass(frozen=True, eq=False)
class Default:
    """The ``mean`` and ``sd`` (rows, width, terms) of a block's default prior."""

    mean: np.ndarray
    sd: np.ndarray


def default_priors(problem: Problem) -> dict[str, Default]:
    """Return the default of each free block, by name."""
    spec = problem.spec
    plans: list[tuple] = []
    for part, (y, observed) in zip(spec.emissions, problem.responses, strict=True):
        matrices, weights = map(problem.matrix, part.blocks), np.ones((spec.regimes, y.shape[2]))
        with np.errstate(all="ignore"):
            pooled = part.component.start_coefs(
                part.blocks, list(matrices), y[0], observed[0], weights
            )
        roles = {part.component.prefixed(p.name): p.role for p in part.component.parameters}
        for block, coefs in zip(part.blocks, pooled, strict=True):
            role, centre = roles.get(block.name), block.centre
            # A scale is that of what a regression with one regime leaves unexplained.
            if role == "scale" and problem.n_obs > 1 and np.isfinite(coefs).all():
                centre = block.typical(coefs)
            widths = LOCATION if role == "location" else SCALE if role == "scale" else OTHER
            if block.link.name == "angle":
                widths = np.pi / np.min(block.unit), widths[1]
            plans.append((block, centre, widths, FEEDBACK))

    sticky = np.full((spec.regimes,) * 2, (1 - STAYING) / max(spec.regimes - 1, 1))
    np.fill_diagonal(sticky, STAYING)
    blocks = spec.transition.blocks
    for block, coefs in zip(
        blocks, spec.transition.component.start_coefs(blocks, sticky), strict=True
    ):
        if block.is_free:
            plans.append((block, block.typical(coefs), MOVES if block is blocks[0] else OTHER, 1.0))
    if spec.initial.block is not None:
        plans.append((spec.initial.block, 0.0, MOVES, 1.0))
    return {plan[0].name: _default(problem, *plan) for plan in plans if plan[0].is_free}


def _default(
    problem: Problem, block: Block, centre: np.ndarray, widths: tuple[float, float], feedback: float
) -> Default:
    shape, design = block.index.shape, block.design
    mean, sd = block.level(np.broadcast_to(centre, shape[:2])), np.array([widths[0]])
    if design is not None and not design.is_constant:
        matrix = np.asarray(problem.matrix(block))
        low, high = matrix.min(axis=1, keepdims=True), matrix.max(axis=1, keepdims=True)
        # A rare indicator has a tiny standard deviation, which would make its prior absurd.
        is_binary = ((matrix == low) | (matrix == high)).all(axis=1)
        spread = np.where(is_binary, (high - low)[:, 0] / 2, design.spread)
        if not design.has_intercept:
            spread = np.hypot(design.centre, spread)
        responses = problem.spec.needs.responses
        fed = [
            name
            for name, term in zip(design.formula.term_names, design.formula.terms, strict=True)
            if any(column in responses for factor in term for column, _ in factor.inputs)
        ]
        sd = widths[1] * np.where(np.isin(design.terms, fed), feedback, 1.0)
        sd = sd / np.where(spread > 0, spread, 1.0)
        if design.has_intercept:
            sd[0] = widths[0]
    return Default(mean, np.broadcast_to(np.reshape(block.unit, (-1, 1)) * sd, shape))


def standardising(
    block: Block, default: Default, chosen: np.ndarray, is_contrast: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``reading`` and ``shift`` that make the ``chosen`` parameters standard normal.

    ``is_contrast`` marks logits against regime 0, which must be correlated like differences from
    it if that regime is to be like the others.
    """
    first, marks = places(block)
    first, weights = first[chosen], (marks / marks.sum(axis=0))[:, chosen].T
    terms, functions = block.index.shape[2], weights.copy()
    if block.design is not None and block.design.has_intercept:
        by_term = functions.reshape(len(first), -1, terms)
        by_term[..., 1:] += by_term[..., :1] * block.design.centre[1:]
    mean = np.where(block.index >= 0, default.mean, 0.0).ravel()
    shift = weights @ mean - functions @ np.nan_to_num(held(block), posinf=0.0, neginf=0.0)
    scaling = np.diag(1 / default.sd.ravel()[first])
    if is_contrast:
        row, term = first // block.index[0].size, first % terms
        correlation = (((row == row[:, None]) & (term == term[:, None])) + np.eye(len(first))) / 2
        scaling = np.linalg.solve(np.linalg.cholesky(correlation), scaling)
    return scaling @ functions @ marks, scaling @ shift
