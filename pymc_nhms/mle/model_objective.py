"""The objective of any model. Nothing is known of its parameters, so step sizes are measured."""

from collections.abc import Sequence

import numpy as np

from pymc_nhms.mle.chain_inspection import Inspector
from pymc_nhms.search.covariance import NUDGE
from pymc_nhms.search.objective import Differentiable, Objective
from pymc_nhms.search.optimum import Optimum

_MOST_PASSES = 6
# A search for a distance changes it by at most this factor at a time, and in all by this one.
_STRIDE, _FURTHEST = 1e3, 1e24


@np.errstate(all="ignore")
def distance(
    function: Differentiable, point: np.ndarray, value: float, step: np.ndarray, bend: float = 1.0
) -> float:
    """Return how many ``step``s from ``point``, on both sides, its ``value`` has bent by ``bend``.

    Unlike a curvature, it is finite on level ground beside a slope. It is inf if nothing bends.
    """
    low, high, size = 0.0, np.inf, 1.0
    bend = max(bend, 1e-10 * abs(value))  # less would be lost in rounding
    while high > 1.5 * low and 1 / _FURTHEST < size < _FURTHEST:
        sides = function(point + size * step)[0] + function(point - size * step)[0]
        factor = np.sqrt(bend / np.abs(sides - 2 * value))
        if 0.5 < factor < 2:
            return size * factor
        low, high = (size, high) if factor > 1 else (low, size)
        size *= np.clip(np.nan_to_num(factor), 1 / _STRIDE, _STRIDE)
        size = size if low < size < high else np.sqrt(low * high)
    return np.inf if high == np.inf else max(low, 1 / _FURTHEST)


class ModelObjective(Objective):
    """An objective along a ``basis`` whose columns are the longest steps worth taking."""

    def __init__(
        self,
        function: Differentiable,
        basis: np.ndarray,
        rows: int,
        inspectors: Sequence[Inspector] = (),
    ) -> None:
        self.function, self.basis, self.rows, self.inspectors = function, basis, rows, inspectors

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.function(point)
        return float(value), gradient

    def survey(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient = self.evaluate(point)
        if not np.isfinite(value + gradient.sum()):
            return value, gradient @ self.basis, np.zeros(self.basis.shape[1])
        return value, gradient @ self.basis, self.sizes(point, value, gradient)

    def unseen_widths(self, point: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.any([own.unseen_widths(point) for own in self.inspectors], axis=0))

    def sizes(self, point: np.ndarray, value: float, gradient: np.ndarray) -> np.ndarray:
        """Return about one standard error along each column, from its curvature."""
        sizes = np.full(self.basis.shape[1], self.rows**-0.5)
        for column, axis in enumerate(self.basis.T):
            for _ in range(_MOST_PASSES):  # a step that proves too long is taken again
                step = NUDGE * sizes[column]
                curvature = abs((self.function(point + step * axis)[1] - gradient) @ axis) / step
                sizes[column] = (curvature + 1) ** -0.5 if curvature < np.inf else step
                if sizes[column] > 10 * step:
                    break
        return sizes

    def judged(self, found: Optimum, is_level: bool) -> Optimum:
        """Return ``found`` with the worst verdict on any of its chains."""
        verdicts = (inspector.judged(found, is_level) for inspector in self.inspectors)
        return min(verdicts, key=lambda optimum: optimum.merit, default=found)


class UnscaledObjective(ModelObjective):
    """An objective whose parameters may be in any units, and begin any distance from the top."""

    def __init__(self, function: Differentiable, size: int, rows: int) -> None:
        super().__init__(function, np.eye(size), rows)
        #: The latest sizes, from which the next are sought.
        self.latest = np.ones(size)

    def sizes(self, point: np.ndarray, value: float, gradient: np.ndarray) -> np.ndarray:
        """Return the distance over which each parameter matters, if it does."""
        factors = [distance(self.function, point, value, step) for step in np.diag(self.latest)]
        self.latest = self.latest * np.nan_to_num(factors, posinf=1.0)
        return self.latest
