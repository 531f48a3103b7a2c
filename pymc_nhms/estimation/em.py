"""The EM algorithm, for any family and transition, accelerated without losing its monotonicity."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from pymc_nhms.likelihood.complete_data import CompleteData
from pymc_nhms.specification.problem import Problem

# An M-step ends when its gradient has fallen by this factor, or after so many iterations.
_M_TOLERANCE, _M_ITERATIONS = 1e-2, 25
# The factor by which the longest extrapolation grows after a success, and shrinks after a failure.
_STRETCH = 4.0


def em_step(complete: CompleteData, coefs: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the move along ``basis`` (size, free) that one E-step and one M-step make.

    The M-step is numerical, because logits, a stationary start and most families have no closed
    form. It never lowers the expected log-likelihood, and so never the likelihood.
    """
    _, chances = complete.expect(complete.log_weights(coefs))
    height, gradient = complete.expected(coefs, chances)
    gradient = gradient @ basis
    # In standard errors the curvature is near 1, so the best move is about as long as the gradient.
    length = np.linalg.norm(gradient)
    if not 0 < length < np.inf:
        return np.zeros(basis.shape[1])

    def loss(move: np.ndarray) -> tuple[float, np.ndarray]:
        if not move.any():
            return 0.0, -gradient / length
        value, slope = complete.expected(coefs + basis @ (length * move), chances)
        slope = slope @ basis
        if not abs(value) + slope @ slope < np.inf:
            return 1e3, np.zeros_like(move)
        return (height - value) / length**2, -slope / length

    move, lost, _ = fmin_l_bfgs_b(
        loss, np.zeros(len(gradient)), m=_M_ITERATIONS, maxiter=_M_ITERATIONS, maxls=10,
        pgtol=_M_TOLERANCE * np.abs(gradient).max() / length,
    )  # fmt: skip
    return length * move * (lost < 0)


class Ascent:
    """EM steps, extrapolated by SQUAREM (Varadhan and Roland, 2008).

    A cycle takes two steps, leaps along their path and takes a third. It keeps the result only
    if that beats the two steps alone.
    """

    def __init__(self, problem: Problem) -> None:
        self.complete, self.longest = CompleteData(problem), _STRETCH

    def __call__(
        self,
        evaluate: Callable,
        origin: np.ndarray,
        height: float,
        gradient: np.ndarray,
        basis: np.ndarray,
        tolerance: float,
        max_iter: int,
    ) -> tuple[np.ndarray, int]:
        """Return the move from ``origin`` along ``basis``, and the EM steps that it took."""

        def step(move: np.ndarray) -> np.ndarray:
            return em_step(self.complete, origin + basis @ move, basis)

        def rated(move: np.ndarray) -> tuple[float, float, np.ndarray]:
            value, rise = evaluate(origin + basis @ move)
            slope = np.abs(rise @ basis).max()
            return (value if np.isfinite(value + slope) else -np.inf), slope, move

        move, used = np.zeros(basis.shape[1]), 0
        while used < max_iter:
            first = step(move)
            second = step(move + first) if used + 1 < max_iter else np.zeros_like(move)
            best, bend = rated(move + first + second), second - first
            used = min(used + 2, max_iter)
            reach = min(np.linalg.norm(first) / np.linalg.norm(bend), self.longest)
            if reach > 1 and used < max_iter:
                used += 1
                leap = move + 2 * reach * first + reach**2 * bend
                landed = rated(leap + step(leap))
                if landed[0] < best[0]:
                    self.longest = max(reach / _STRETCH, _STRETCH)
                else:
                    best, self.longest = landed, max(self.longest, reach * _STRETCH)
            if not best[0] > height:
                return move, used
            height, slope, move = best
            if slope <= tolerance:
                break
        return move, used
