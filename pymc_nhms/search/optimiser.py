"""From one start to the optimum above it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from pymc_nhms.search.covariance import FLAT
from pymc_nhms.search.objective import Objective
from pymc_nhms.search.optimum import REGULAR, STALLED, Optimum
from pymc_nhms.threads import one_blas_thread

# Tolerances bound the gradient per standard error; about half their square is left to gain.
ROUGH, FINE = 5e-3, 1e-6
# What rounding may leave on long series, and still counts as converged.
ACCEPTABLE = 2e-3
# Iterations between fresh looks at the step sizes and at the regimes.
ROUND = 40
# A climb into a collapse spends many evaluations on each iteration.
_CALLS_IN_ROUND = 50
DEFAULT_MAX_ITER = 2000
OUT_OF_ITERATIONS = "it reached max_iter"
_LONGEST_STRIDE = 100.0
# A Newton step takes one product with the Hessian for each parameter.
_MOST_FOR_NEWTON = 100


def maximise(
    objective: Objective,
    point: np.ndarray,
    tolerance: float,
    max_iter: int,
    ascend: Callable | None = None,
) -> Optimum | None:
    """Maximise from ``point`` by L-BFGS and Newton's method, or by another ``ascend``.

    Returns None if the value at the start is not finite.
    """
    is_fine = ascend is None and tolerance <= FINE and objective.basis.shape[1] <= _MOST_FOR_NEWTON
    ascend = ascend or by_lbfgs
    left, before, rounds = max_iter, -np.inf, 0
    # Any closer, and what is left to gain would be lost in the rounding of a long sum.
    tolerance = max(tolerance, 1e-7 * objective.rows**0.5)
    # Trial steps overflow, and are then shortened.
    with np.errstate(all="ignore"), one_blas_thread():
        while True:
            value, gradient, sizes = objective.survey(point)
            if not np.isfinite(value + gradient.sum()):
                return None
            sizes[objective.unseen_widths(point)] = 0.0
            slope, gain = np.abs(gradient * sizes).max(initial=0.0), value - before
            found = Optimum(point, value, slope <= max(2 * tolerance, ACCEPTABLE))
            is_done = slope <= 2 * tolerance or gain <= tolerance**2 or left <= 0
            if (is_level := is_done or gain < tolerance) or rounds >= 2:
                found = objective.judged(found, is_level)
                if is_done or found.status != REGULAR:
                    break
            basis, gradient, move = objective.basis * sizes, gradient * sizes, None
            # L-BFGS ends most runs in a round or two. It crawls along a narrow ridge.
            if is_fine and rounds >= 2 and rounds % 2 == 0 and slope < 1:
                move, used = newton_step(objective, point, value, gradient, basis), 1
            if move is None:
                move, used = ascend(
                    objective.evaluate, point, value, gradient, basis, tolerance, min(left, ROUND)
                )
            point, left, before = point + basis @ move, left - max(used, 1), value
            rounds += 1
    if found.converged or found.problem:
        return found
    reason = f"{OUT_OF_ITERATIONS}={max_iter}" if left <= 0 else STALLED
    return replace(found, problem=f"{reason} while the gradient is still {slope:.2g}")


def newton_step(
    objective: Objective, origin: np.ndarray, height: float, gradient: np.ndarray, basis: np.ndarray
) -> np.ndarray | None:
    """Return a move along ``basis`` that gains, or None. The rest is as for :func:`by_lbfgs`."""
    information = -objective.hessian_product(origin, basis.T) @ basis
    curvatures, rotation = np.linalg.eigh(np.nan_to_num(information, posinf=0, neginf=0))
    # No step goes further than a stride in any direction, however flat that is.
    slopes = gradient @ rotation
    least = np.maximum(np.abs(slopes) / _LONGEST_STRIDE, FLAT)
    move = rotation @ (slopes / np.maximum(np.abs(curvatures), least))
    tried = (move / 4**n for n in range(4))
    return next((m for m in tried if objective.evaluate(origin + basis @ m)[0] > height), None)


def by_lbfgs(
    evaluate: Callable,
    origin: np.ndarray,
    height: float,
    gradient: np.ndarray,
    basis: np.ndarray,
    tolerance: float,
    max_iter: int,
) -> tuple[np.ndarray, int]:
    """Return the move along ``basis`` that SciPy finds, and the iterations it took.

    ``height`` and ``gradient`` are those at ``origin``, the latter along ``basis``.
    """
    latest: list[np.ndarray] = []
    # SciPy's first step has length 1, and a long series starts many standard errors away.
    stride = min(max(1.0, np.linalg.norm(gradient) / 4), _LONGEST_STRIDE)
    basis = stride * basis
    downhill = -basis.T

    def loss(move: np.ndarray) -> float:
        # SciPy begins at the origin.
        if not latest:
            latest.append(-stride * gradient)
            return 0.0
        value, slope = evaluate(origin + basis.dot(move))
        slope = downhill.dot(slope)
        is_finite = abs(value) + slope.dot(slope) < np.inf
        latest[0] = slope if is_finite else np.zeros_like(move)
        return height - value if is_finite else 1e3

    # SciPy asks for the gradient right after the value; passing it apart spares a comparison.
    move, _, info = fmin_l_bfgs_b(
        loss, np.zeros(basis.shape[1]), lambda _: latest[0],
        m=ROUND, factr=10.0, pgtol=stride * tolerance, maxiter=max_iter, maxfun=_CALLS_IN_ROUND,
    )  # fmt: skip
    return stride * move, info["nit"]
