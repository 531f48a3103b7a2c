"""The profile likelihood of a Gaussian threshold regression, from running sums of products."""

import itertools

import numpy as np

from pymc_nhms.estimation.thresholds.cuts import with_ends
from pymc_nhms.families import Normal
from pymc_nhms.limits import check_array
from pymc_nhms.specification.problem import Problem

# Of a total sum of squares of 1: just above the rounding error of the running sums.
_RIDGE = 1e-12


def is_least_squares(problem: Problem) -> bool:
    """Tell whether the fit, given the regimes, is one separate regression in each."""
    part, *others = problem.spec.emissions
    if others or type(part.component) is not Normal or problem.evidence is not None:
        return False
    if len(part.blocks) != 2 or problem.spec.states > problem.spec.regimes:
        return False
    mean, scale = part.blocks
    all_switch = len(np.unique(mean.index[mean.index >= 0])) == mean.index.size
    return all_switch and scale.is_constant and scale.index.shape[1] == 1 and scale.index.min() >= 0


class GaussianProfile:
    """A :data:`Profile` over the steps ``order``, up to a constant. Its ceilings are proven.

    Adding rows never lowers a residual sum of squares, so the rows that a regime has throughout a
    box bound its sum from below.
    """

    def __init__(self, problem: Problem, order: np.ndarray) -> None:
        mean, scale = problem.spec.emissions[0].blocks
        self.rows, self.shares_scale = len(order), np.ptp(scale.index) == 0
        design = problem.matrix(mean)
        assert design is not None
        columns = np.vstack([design, problem.responses[0][0][0]])[:, order]
        check_array("The threshold search", self.rows, len(columns), len(columns))
        # Orthonormal columns leave the residuals the same, but for one common factor.
        white = np.linalg.qr(columns.T)[0]
        self.sums = np.zeros((self.rows + 1, len(columns), len(columns)))
        np.multiply(white[:, :, None], white[:, None, :], out=self.sums[1:])
        np.cumsum(self.sums, axis=0, out=self.sums)

    def __call__(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = with_ends(low, self.rows), with_ends(high, self.rows)
        squares = self._squares(low[:, :-1], low[:, 1:])
        fewest = self._squares(high[:, :-1], np.maximum(low[:, 1:], high[:, :-1]))
        # A regime that fits exactly is a collapse, not an optimum.
        is_exact = (squares == _RIDGE).any(axis=1) & (not self.shares_scale)
        values = np.where(is_exact, -np.inf, self._loglik(squares, np.diff(low)))
        # The bound is convex in the regimes' sizes, so it is highest at a corner.
        sides = [[False], *[[False, True]] * (0 if self.shares_scale else low.shape[1] - 2)]
        corners = (
            np.where(np.pad(side, (0, low.shape[1] - len(side))), high, low)
            for side in itertools.product(*sides)
        )
        return values, np.max([self._loglik(fewest, np.diff(edges)) for edges in corners], axis=0)

    def _squares(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Return the residual sums of squares of runs of rows, and ``_RIDGE`` for an exact fit."""
        products = self.sums[stop] - self.sums[first]
        ridge = _RIDGE * np.eye(products.shape[-1] - 1)
        slopes = np.linalg.solve(products[..., :-1, :-1] + ridge, products[..., :-1, -1:])
        penalty = _RIDGE * (slopes**2).sum(axis=(-2, -1))
        explained = (slopes[..., 0] * products[..., :-1, -1]).sum(axis=-1)
        squares = products[..., -1, -1] - explained - penalty
        return np.where(squares > _RIDGE + penalty, squares, _RIDGE)

    def _loglik(self, squares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        if self.shares_scale:
            return -self.rows / 2 * np.log(squares.sum(axis=1))
        # Where a box's cuts overlap, a corner has a size below zero and bounds nothing.
        terms = sizes / 2 * np.log(np.maximum(sizes, 1) / squares)
        return np.where(sizes > 0, terms, np.inf).sum(axis=1)
