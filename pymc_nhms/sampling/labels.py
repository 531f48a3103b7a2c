"""The regimes' numbers in a formula model's draws: the same in all, and as a fit has them."""

import numpy as np

from pymc_nhms.estimation.numbering import regime_order
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.parameters.blocks import Block, SimplexBlock
from pymc_nhms.priors import Prior
from pymc_nhms.sampling.alignment import best_orders, by_order, candidate_orders
from pymc_nhms.specification.problem import Problem


def aligned(
    problem: Problem, prior: Prior, draws: np.ndarray, mode: np.ndarray, renumber: bool
) -> np.ndarray:
    """Return ``draws`` (n, size) aligned, starting from the numbering of ``mode``.

    Only renumberings that leave the posterior unchanged are used, so constraints, known regimes
    and priors that tell regimes apart keep their meaning.
    """
    effects, regimes = prior.effects, problem.spec.regimes
    layout, given = effects.layout, effects.conditional_problem(problem)
    likelihood = Likelihood(given)

    def loglik(coefs: np.ndarray) -> float:
        return likelihood.value(effects.conditional_coefs(coefs))

    def is_allowed(order: np.ndarray) -> bool:
        if not (prior.is_symmetric(order) and problem.spec.layout.is_symmetric(order)):
            return False
        return bool(np.isclose(loglik(layout.relabel(draws[0], order)), height, 1e-9, 1e-6))

    height = loglik(draws[0])
    candidates = list(filter(is_allowed, candidate_orders(regimes)))
    if not candidates:
        return draws
    spots = layout.split(np.arange(layout.size))

    def columns(order: np.ndarray) -> np.ndarray:
        return np.hstack(
            [b.move_regimes(spots[n], order).ravel() for n, b in layout.blocks.items()]
        )

    def features(coefs: np.ndarray) -> np.ndarray:
        parts = layout.split(np.where(np.isfinite(coefs), coefs, 0.0))
        return layout.join({n: _comparable(b, parts[n]) for n, b in layout.blocks.items()})

    pivot = np.append(mode, np.median(draws[:, len(mode) :], axis=0))
    orders = best_orders(features(draws), columns, candidates, regimes, features(pivot))
    draws = by_order(draws, orders, layout.relabel)
    if not renumber:
        return draws
    centre = effects.conditional_coefs(draws.mean(axis=0))
    order = regime_order(given, centre, likelihood.smoothed(centre))
    return layout.relabel(draws, order) if is_allowed(order) else draws


def _comparable(block: Block, coefs: np.ndarray) -> np.ndarray:
    """Return coefficients that renumbering only moves, and that no covariate's origin affects."""
    coefs = coefs.copy()
    if block.design is not None and block.design.has_intercept:
        coefs[..., 0] = block.typical(coefs)
    if isinstance(block, SimplexBlock) and not block.row_dims:
        coefs -= coefs.mean(axis=-2, keepdims=True)
    return coefs
