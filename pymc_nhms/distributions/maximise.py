"""Local maximisation of a smooth function, and its curvature, from the gradient alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from pymc_nhms.threads import one_blas_thread

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

# A maximum is reached when a Newton step would gain less log-likelihood than this.
SMALLEST_GAIN = 1e-7
# The least eigenvalue of the information, scaled to a unit diagonal, that differences can resolve.
SMALLEST_CURVATURE = 1e-8
_MOST_PASSES = 6
# A slope of the natural values, or a curvature, below which the edge of a support is reached.
_EDGE = 1e-4


@dataclass(frozen=True)
class Maximum:
    """The end of a climb. ``covariance`` is None where the curvature is not that of a maximum."""

    point: np.ndarray
    value: float
    scales: np.ndarray  # the distance along each axis over which the value changes
    idle: np.ndarray  # the coordinates that have no effect on the value
    covariance: np.ndarray | None
    converged: bool


def jacobian(function: Callable, point: np.ndarray) -> np.ndarray:
    """Return the central differences (outputs, inputs) of a function of a vector."""
    steps = 1e-6 * np.maximum(np.abs(point), 1.0)
    columns = [function(point + shift) - function(point - shift) for shift in np.diag(steps)]
    return np.transpose(columns) / (2 * steps)


def _information(objective: Objective, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return minus the Hessian, and the distance along each axis over which it matters."""
    scales, value = np.maximum(np.abs(point), 1.0), objective(point)[0]
    for passes in range(_MOST_PASSES):  # each finds the steps for the next, whatever the units
        steps = 1e-4 * scales
        ahead, behind = ([objective(point + move) for move in np.diag(h)] for h in (steps, -steps))
        pairs = list(zip(ahead, behind, strict=True))
        information = np.array([b[1] - a[1] for a, b in pairs]) / (2 * steps[:, None])
        curvature = np.abs(information.diagonal())
        usable = np.isfinite(curvature) & (curvature > 0)
        before, scales = scales, scales.copy()
        scales[usable] = np.minimum(curvature[usable] ** -0.5, 1e3 * scales[usable])
        # A step can overshoot a peak, onto ground as flat as that of an idle parameter.
        overshot = ~(np.abs([a[0] + b[0] - 2 * value for a, b in pairs]) < 0.1)
        scales[overshot] = np.fmin(scales, 1e-3 * before)[overshot]
        if passes and (scales > before / 10).all():
            break
    return (information + information.T) / 2, scales


def _covariance(information: np.ndarray, idle: np.ndarray) -> np.ndarray | None:
    block = np.ix_(~idle, ~idle)
    diagonal = information[block].diagonal()
    if not np.isfinite(information).all() or not (diagonal > 0).all():
        return None
    units = np.outer(np.sqrt(diagonal), np.sqrt(diagonal))
    scaled = information[block] / units
    if not np.isfinite(scaled).all() or (linalg.eigvalsh(scaled) < SMALLEST_CURVATURE).any():
        return None
    covariance = np.zeros_like(information)
    covariance[block] = linalg.inv(scaled) / units
    return covariance


def _held_at_edges(information: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Give a curvature to the directions that move neither the value nor the natural parameters.

    They lead to the edge of a support, as where a probability is 0, and a maximum may lie there.
    """
    if not (np.isfinite(information).all() and np.isfinite(slopes).all()):
        return information
    _, sizes, directions = np.linalg.svd(slopes, full_matrices=False)
    still = directions[sizes < _EDGE]
    curvatures, mixtures = np.linalg.eigh(still @ information @ still.T)
    edges = mixtures.T[np.abs(curvatures) < _EDGE] @ still
    return information + edges.T @ edges


def _loss(
    move: np.ndarray, objective: Objective, origin: np.ndarray, scales: np.ndarray
) -> tuple[float, np.ndarray]:
    value, gradient = objective(origin + scales * move)
    if np.isfinite(value) and np.isfinite(gradient).all():
        return -value, -gradient * scales
    return np.inf, np.zeros_like(move)


def maximise(
    objective: Objective, point: np.ndarray, max_iter: int, natural: Callable | None = None
) -> Maximum:
    """Climb from ``point`` by BFGS, rescaling the axes by their curvature between rounds.

    ``natural`` maps a point to the parameters in their supports, where the axes are transformed.
    """
    # Trial steps overflow, and are then shortened.
    with np.errstate(all="ignore"), one_blas_thread():
        scales = np.minimum(_information(objective, point)[1], np.maximum(np.abs(point), 1.0))
        for _ in range(3):
            result = optimize.minimize(
                _loss, np.zeros_like(point), (objective, point, scales), "BFGS", jac=True,
                options={"maxiter": max_iter, "gtol": 1e-6},
            )  # fmt: skip
            point, max_iter = point + scales * result.x, max_iter - result.nit
            value, gradient = objective(point)
            information, scales = _information(objective, point)
            idle = ~information.any(axis=0) & (gradient == 0)
            covariance = _covariance(information, idle)
            if covariance is None and natural is not None:
                information = _held_at_edges(information, jacobian(natural, point))
                covariance = _covariance(information, idle)
            gain = np.inf if covariance is None else gradient @ covariance @ gradient / 2
            if gain < SMALLEST_GAIN or max_iter <= 0:
                break
    return Maximum(point, float(value), scales, idle, covariance, bool(gain < SMALLEST_GAIN))
