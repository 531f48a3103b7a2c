"""A function to climb, whose step sizes are measured since nothing is known of its parameters."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_nhms.mle.chain_inspection import Inspector
from pymc_nhms.search.covariance import NUDGE
from pymc_nhms.search.optimum import Optimum

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MOST_PASSES = 6
# A search for a distance changes it by at most this factor at a time, and in all by this one.
_STRIDE, _FURTHEST = 1e3, 1e24


@np.errstate(all="ignore")
def distance(
    objective: Objective, point: np.ndarray, value: float, step: np.ndarray, bend: float = 1.0
) -> float:
    """Return how many ``step``s from ``point``, on both sides, its ``value`` has bent by ``bend``.

    Unlike a curvature, it is finite on level ground beside a slope. It is inf if nothing bends.
    """
    low, high, size = 0.0, np.inf, 1.0
    bend = max(bend, 1e-10 * abs(value))  # less would be lost in rounding
    while high > 1.5 * low and 1 / _FURTHEST < size < _FURTHEST:
        sides = objective(point + size * step)[0] + objective(point - size * step)[0]
        factor = np.sqrt(bend / np.abs(sides - 2 * value))
        if 0.5 < factor < 2:
            return size * factor
        low, high = (size, high) if factor > 1 else (low, size)
        size *= np.clip(np.nan_to_num(factor), 1 / _STRIDE, _STRIDE)
        size = size if low < size < high else np.sqrt(low * high)
    return np.inf if high == np.inf else max(low, 1 / _FURTHEST)


class ModelSurface:
    """An objective along a ``basis`` whose columns are the longest steps worth taking."""

    def __init__(
        self,
        objective: Objective,
        basis: np.ndarray,
        rows: int,
        inspectors: Sequence[Inspector] = (),
    ) -> None:
        self.objective, self.basis, self.rows, self.inspectors = objective, basis, rows, inspectors

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value and its gradient."""
        value, gradient = self.objective(point)
        return float(value), gradient

    def survey(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray] | None:
        """Return the value, and along the basis the gradient and about one standard error."""
        value, gradient = self.evaluate(point)
        if not np.isfinite(value + gradient.sum()):
            return None
        sizes = self.sizes(point, value, gradient)
        for inspector in self.inspectors:
            sizes[inspector.unseen_widths(point)] = 0.0
        return value, gradient @ self.basis, sizes

    def sizes(self, point: np.ndarray, value: float, gradient: np.ndarray) -> np.ndarray:
        """Return about one standard error along each column, from its curvature."""
        sizes = np.full(self.basis.shape[1], self.rows**-0.5)
        for column, axis in enumerate(self.basis.T):
            for _ in range(_MOST_PASSES):  # a step that proves too long is taken again
                step = NUDGE * sizes[column]
                curvature = abs((self.objective(point + step * axis)[1] - gradient) @ axis) / step
                sizes[column] = (curvature + 1) ** -0.5 if curvature < np.inf else step
                if sizes[column] > 10 * step:
                    break
        return sizes

    def judged(self, found: Optimum, is_level: bool) -> Optimum:
        """Return ``found`` with the worst verdict on any of its chains."""
        verdicts = (inspector.judged(found, is_level) for inspector in self.inspectors)
        return min(verdicts, key=lambda optimum: optimum.merit, default=found)


class UnknownSurface(ModelSurface):
    """An objective whose parameters may be in any units, and begin any distance from the top."""

    def __init__(self, objective: Objective, size: int, rows: int) -> None:
        super().__init__(objective, np.eye(size), rows)
        #: The latest sizes, from which the next are sought.
        self.latest = np.ones(size)

    def sizes(self, point: np.ndarray, value: float, gradient: np.ndarray) -> np.ndarray:
        """Return the distance over which each parameter matters, if it does."""
        factors = [distance(self.objective, point, value, step) for step in np.diag(self.latest)]
        self.latest = self.latest * np.nan_to_num(factors, posinf=1.0)
        return self.latest
