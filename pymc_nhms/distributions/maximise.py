"""Local maximisation of a smooth function, and its curvature, from the gradient alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

# A maximum is reached when a Newton step would gain less log-likelihood than this.
SMALLEST_GAIN = 1e-7
# The least eigenvalue of the information, scaled to a unit diagonal, that differences can resolve.
SMALLEST_CURVATURE = 1e-8


@dataclass(frozen=True)
class Maximum:
    """The end of a climb. ``covariance`` is None where the curvature is not that of a maximum."""

    point: np.ndarray
    value: float
    idle: np.ndarray  # the coordinates that have no effect on the value
    covariance: np.ndarray | None
    converged: bool


def jacobian(function: Callable, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the central differences (outputs, inputs) of a function of a vector."""
    columns = [function(point + shift) - function(point - shift) for shift in np.diag(steps)]
    return np.transpose(columns) / (2 * steps)


def _information(objective: Objective, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return minus the Hessian, and the distance along each axis over which it matters."""
    scales = np.maximum(np.abs(point), 1.0)
    for _ in range(2):  # the first pass finds the steps for the second, whatever the units
        information = -jacobian(lambda x: objective(x)[1], point, 1e-4 * scales)
        curvature = np.abs(information.diagonal())
        usable = np.isfinite(curvature) & (curvature > 0)
        scales[usable] = np.minimum(curvature[usable] ** -0.5, 1e3 * scales[usable])
    return (information + information.T) / 2, scales


def _covariance(information: np.ndarray, idle: np.ndarray) -> np.ndarray | None:
    block = np.ix_(~idle, ~idle)
    diagonal = information[block].diagonal()
    if not np.isfinite(information).all() or not (diagonal > 0).all():
        return None
    units = np.sqrt(np.outer(diagonal, diagonal))
    if (linalg.eigvalsh(information[block] / units) < SMALLEST_CURVATURE).any():
        return None
    covariance = np.zeros_like(information)
    covariance[block] = linalg.inv(information[block] / units) / units
    return covariance


def _loss(
    move: np.ndarray, objective: Objective, origin: np.ndarray, scales: np.ndarray
) -> tuple[float, np.ndarray]:
    value, gradient = objective(origin + scales * move)
    if np.isfinite(value) and np.isfinite(gradient).all():
        return -value, -gradient * scales
    return np.inf, np.zeros_like(move)


def maximise(objective: Objective, point: np.ndarray, max_iter: int) -> Maximum:
    """Climb from ``point`` by BFGS, rescaling the axes by their curvature between rounds."""
    with np.errstate(all="ignore"):  # trial steps overflow, and are then shortened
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
            gain = np.inf if covariance is None else gradient @ covariance @ gradient / 2
            if gain < SMALLEST_GAIN or max_iter <= 0:
                break
    return Maximum(point, float(value), idle, covariance, bool(gain < SMALLEST_GAIN))
