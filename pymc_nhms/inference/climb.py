"""From one start to the optimum above it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from pymc_nhms.inference import verdict
from pymc_nhms.inference.scaling import step_sizes
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.threads import one_blas_thread

type LogPrior = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From coefficients to a term added to the log-likelihood, and its gradient."""

type Climber = Callable[[Likelihood, np.ndarray, float, int], Optimum | None]
"""From a start, a tolerance and the most iterations to an optimum, as :func:`climb`."""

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


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a climb ended. ``value`` is the log-likelihood plus any log prior.

    ``problem`` says why it is not regular or has not converged, and ``excusable`` marks a collapse
    that may be a real, rare regime. ``starts`` counts the starts that led here.
    """

    coefs: np.ndarray
    value: float
    converged: bool
    status: str = verdict.REGULAR
    problem: str = ""
    excusable: bool = False
    starts: int = 1


def climb(
    likelihood: Likelihood,
    coefs: np.ndarray,
    tolerance: float = FINE,
    max_iter: int = DEFAULT_MAX_ITER,
    log_prior: LogPrior | None = None,
    ascend: Callable | None = None,
) -> Optimum | None:
    """Maximise from ``coefs`` by L-BFGS, or by another ``ascend`` like :func:`by_lbfgs`.

    Returns None if the likelihood at the start is not finite.
    """
    ascend = ascend or by_lbfgs
    layout, spec = likelihood.layout, likelihood.problem.spec
    coefs = layout.constrained(coefs)
    smoothed = np.empty((spec.states, len(likelihood.terms)))
    left, before, rounds = max_iter, -np.inf, 0
    # Any closer, and what is left to gain would be lost in the rounding of a long sum.
    tolerance = max(tolerance, 1e-7 * len(likelihood.terms) ** 0.5)

    def evaluate(point: np.ndarray, smoothed: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        value, gradient = likelihood.value(point), likelihood.gradient(smoothed)
        if log_prior is None:
            return value, gradient
        extra, extra_gradient = log_prior(point)
        return value + extra, gradient + extra_gradient

    # Trial steps overflow, and are then shortened.
    with np.errstate(all="ignore"), one_blas_thread():
        while True:
            value, gradient = evaluate(coefs, smoothed)
            gradient = gradient @ layout.basis
            if not np.isfinite(value + gradient.sum()):
                return None
            sizes = step_sizes(likelihood, coefs, smoothed)
            slope, gain = np.abs(gradient * sizes).max(initial=0.0), value - before
            found = Optimum(coefs, value, slope <= max(2 * tolerance, ACCEPTABLE))
            is_done = slope <= 2 * tolerance or gain <= tolerance**2 or left <= 0
            if is_done or rounds:
                found = judged(likelihood, found, smoothed)
                is_hopeless = found.status == verdict.COLLAPSED and not found.excusable
                is_levelling = found.status == verdict.THRESHOLD_LIMIT and gain < tolerance
                if is_done or is_levelling or (is_hopeless and rounds >= 2):
                    break
            basis = layout.basis * sizes
            move, used = ascend(
                evaluate, coefs, value, gradient * sizes, basis, tolerance, min(left, ROUND)
            )
            coefs, left, before = coefs + basis @ move, left - max(used, 1), value
            rounds += 1
    if found.converged or found.problem:
        return found
    reason = f"{OUT_OF_ITERATIONS}={max_iter}" if left <= 0 else "no step raises the likelihood"
    return replace(found, problem=f"{reason} while the gradient is still {slope:.2g}")


def judged(likelihood: Likelihood, found: Optimum, smoothed: np.ndarray) -> Optimum:
    """Return ``found`` with its status, given the smoothed probabilities there."""
    rows = verdict.regime_rows(likelihood, smoothed)
    problem, excusable = verdict.collapse(likelihood.problem.spec, found.coefs, rows)
    if problem:
        return replace(found, status=verdict.COLLAPSED, problem=problem, excusable=excusable)
    problem = verdict.threshold_limit(likelihood, found.coefs, float(likelihood.terms.sum()), rows)
    status = verdict.THRESHOLD_LIMIT if problem else verdict.REGULAR
    return replace(found, status=status, problem=problem)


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
