"""Finding coordinates, whatever the units and origins of the data."""

import numpy as np
from scipy.optimize import bisect

from pymc_nhms.mle.coordinates import Coordinates
from pymc_nhms.mle.model_objective import UnscaledObjective, distance
from pymc_nhms.search.covariance import NUDGE
from pymc_nhms.search.objective import Differentiable
from pymc_nhms.search.optimiser import maximise

_TOLERANCE, _ITERATIONS = 0.05, 400
# A parameter that the earlier ones can stand in for, to one part in this many, adds nothing.
_REDUNDANT = 1e9
# One that they can stand in for to one part in this many gets an axis that is cleared of them.
_ENTANGLED = 2.0
_MOST_PASSES = 4


@np.errstate(all="ignore")
def find_coordinates(
    alike: Differentiable, loglik: Differentiable, origin: np.ndarray, rows: int
) -> Coordinates:
    """Return coordinates at the maximum of ``alike``, a likelihood whose regimes are alike.

    Each parameter's axis is cleared of what the earlier ones can do in its place, which in effect
    centres the covariates.
    """
    objective = UnscaledObjective(alike, len(origin), rows)
    top = maximise(objective, origin, _TOLERANCE, _ITERATIONS)
    steps = np.diag(objective.latest)
    centre = origin if top is None else _off_the_edges(alike, top.coefs, top.value, steps)
    value = alike(centre)[0]
    curved: list[np.ndarray] = []
    columns, doubtful = [], {}
    for index, step in enumerate(steps):
        size = distance(alike, centre, value, step)
        own = step * (size if size < np.inf else 1.0)
        axis, curvature = own, None
        if size < np.inf:
            axis, curvature = _cleared(alike, centre, value, own, curved)
        if curvature is None:
            doubtful[index], axis = axis, own
        else:
            curved += [axis / np.sqrt(curvature)] * int(curvature > 0.1)
            # Needless mixing would tie a scale to the mean of a regime that has become narrow.
            axis = np.sqrt(rows) * (axis if abs(axis[index]) > _ENTANGLED * own[index] else own)
            axis = axis * min(distance(alike, centre, value, axis, rows), 1.0)
        columns.append(axis)

    return _sorted_out(loglik, centre, np.transpose(columns), doubtful)


def _sorted_out(
    loglik: Differentiable, centre: np.ndarray, basis: np.ndarray, doubtful: dict[int, np.ndarray]
) -> Coordinates:
    """Return the coordinates, less the columns whose ``doubtful`` axes have no effect anywhere."""
    typical = centre + basis @ np.random.default_rng(0).uniform(-0.1, 0.1, len(centre))
    value, gradient = loglik(typical)

    def is_level(step: np.ndarray) -> bool:
        return bool(abs(loglik(typical + step)[0] - value) < 1e-7 + 1e-10 * abs(value))

    held = {index: axis for index, axis in doubtful.items() if is_level(10 * axis)}
    # A parameter that only a sequence's first row has matters to ``alike``, and to nothing else.
    unread = {index: basis[:, index] for index in np.flatnonzero(gradient @ basis == 0).tolist()}
    held |= {i: axis for i, axis in unread.items() if is_level(3 * axis) and is_level(-3 * axis)}
    basis = np.delete(basis, list(held), axis=1)
    blind = basis.T[gradient @ basis == 0] if np.isfinite(value) else []
    return Coordinates(
        centre, typical, basis, list(held.values()), [a for a in blind if not is_level(a)]
    )


def _off_the_edges(
    objective: Differentiable, point: np.ndarray, value: float, steps: np.ndarray
) -> np.ndarray:
    """Bring back the parameters that have run onto level ground, where no climb would move them."""
    for step in steps:
        level, ways = value - 0.5, (4 * step, -4 * step)
        falling = [way for way in ways if _above(1, objective, point, way, level) < 0]
        if len(falling) == 1:
            share = bisect(_above, 0, 1, (objective, point, falling[0], level), 1e-6, disp=False)
            point = point + share * falling[0]
            value = objective(point)[0]
    return point


def _above(
    share: float, objective: Differentiable, point: np.ndarray, way: np.ndarray, level: float
) -> float:
    return 1.0 if objective(point + share * way)[0] >= level else -1.0


def _cleared(
    objective: Differentiable,
    point: np.ndarray,
    value: float,
    axis: np.ndarray,
    curved: list[np.ndarray],
) -> tuple[np.ndarray, float | None]:
    """Make ``axis`` conjugate to the ``curved`` ones and one distance long; add its curvature.

    If nothing is left of its effect, the curvature is None and the length stays as it was.
    """
    earlier, stretch = np.reshape(curved, (-1, len(point))), 1.0
    for _ in range(_MOST_PASSES):  # each removes what rounding left of the last
        behind, ahead = (objective(point + step * axis)[1] for step in (-NUDGE, NUDGE))
        change = np.nan_to_num((behind - ahead) / (2 * NUDGE), posinf=0, neginf=0)
        axis = axis - (earlier @ change) @ earlier
        size = distance(objective, point, value, axis)
        if size * stretch > _REDUNDANT:
            return axis / stretch, None
        axis, stretch = axis * size, stretch * size
        if size < 2:
            break
    return axis, size * axis @ change
