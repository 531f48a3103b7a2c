"""From one start to the optimum above it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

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


class Surface(Protocol):
    """A sum over ``rows`` terms, to be maximised along the columns of ``basis``."""

    rows: int
    basis: np.ndarray

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value and its gradient."""

    def survey(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray] | None:
        """Return the value, and along ``basis`` the gradient and about one standard error.

        Returns None where they are not finite.
        """

    def judged(self, found: Optimum, is_level: bool) -> Optimum:
        """Return ``found``, which lies at the latest survey, with its status.

        Unless the climb ``is_level``, only a collapse is looked for.
        """


def climb_surface(
    surface: Surface,
    point: np.ndarray,
    tolerance: float,
    max_iter: int,
    ascend: Callable | None = None,
) -> Optimum | None:
    """Maximise from ``point`` by L-BFGS, or by another ``ascend`` like :func:`by_lbfgs`.

    Returns None if the value at the start is not finite.
    """
    ascend = ascend or by_lbfgs
    left, before, rounds = max_iter, -np.inf, 0
    # Any closer, and what is left to gain would be lost in the rounding of a long sum.
    tolerance = max(tolerance, 1e-7 * surface.rows**0.5)
    # Trial steps overflow, and are then shortened.
    with np.errstate(all="ignore"), one_blas_thread():
        while True:
            if (surveyed := surface.survey(point)) is None:
                return None
            value, gradient, sizes = surveyed
            slope, gain = np.abs(gradient * sizes).max(initial=0.0), value - before
            found = Optimum(point, value, slope <= max(2 * tolerance, ACCEPTABLE))
            is_done = slope <= 2 * tolerance or gain <= tolerance**2 or left <= 0
            if (is_level := is_done or gain < tolerance) or rounds >= 2:
                found = surface.judged(found, is_level)
                if is_done or found.status != REGULAR:
                    break
            basis = surface.basis * sizes
            move, used = ascend(
                surface.evaluate, point, value, gradient * sizes, basis, tolerance, min(left, ROUND)
            )
            point, left, before = point + basis @ move, left - max(used, 1), value
            rounds += 1
    if found.converged or found.problem:
        return found
    reason = f"{OUT_OF_ITERATIONS}={max_iter}" if left <= 0 else STALLED
    return replace(found, problem=f"{reason} while the gradient is still {slope:.2g}")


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
