"""The derivatives of one compiled part at one point, along given directions.

They are exact where PyTensor has them. Where it has none, or they are not finite, as a branch that
is not taken can make them, they are central differences of that part alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pymc_nhms.components.compilation import Compiled

# The step of a difference, as a share of the predictors' units.
_NUDGE = 1e-6


class LocalDerivatives:
    """Of the ``arguments``, those marked ``is_free`` move, and have the ``units``."""

    def __init__(
        self,
        compiled: Compiled,
        arguments: Sequence[np.ndarray],
        is_free: Sequence[bool],
        units: Sequence[Any],
    ) -> None:
        self._compiled, self._arguments, self._exact = (
            compiled,
            arguments,
            compiled.second_derivatives(),
        )
        self._places, self._units = np.flatnonzero(is_free), units
        self._push = self._exact and self._exact.push(*arguments)
        self._pull: Callable | None = None

    def push(self, v_predictors: list[np.ndarray]) -> np.ndarray:
        """Return the rates at which the value changes."""
        if self._push and _are_finite(found := self._push(*v_predictors)):
            return found[0]
        rates = []
        for step, up, down in self._nudged(v_predictors):
            (above,), (below,) = self._compiled.value(*up), self._compiled.value(*down)
            rates.append(np.where(above == below, 0.0, above - below) / (2 * step))
        return np.array(rates)

    def pull(
        self, cotangent: np.ndarray, v_predictors: list[np.ndarray], h_cotangent: np.ndarray
    ) -> list[np.ndarray]:
        """Return the rates at which the pullback of ``cotangent``, always the same, changes."""
        if self._exact:
            self._pull = self._pull or self._exact.pull(*self._arguments, cotangent)
            if _are_finite(found := self._pull(*v_predictors, h_cotangent)):
                return found
        pullback, products = self._compiled.pullback, []
        for (step, up, down), change in zip(self._nudged(v_predictors), h_cotangent, strict=True):
            above = pullback(*up, cotangent + step * change)
            below = pullback(*down, cotangent - step * change)
            products.append([(a - b) / (2 * step) for a, b in zip(above, below, strict=True)])
        return [np.array(block) for block in zip(*products, strict=True)]

    def _nudged(self, v_predictors: list[np.ndarray]) -> Iterator[tuple[float, list, list]]:
        """Yield for each direction a step, and the arguments that far on either side."""
        for rates in zip(*v_predictors, strict=True):
            pairs = zip(rates, self._units, strict=True)
            step = _NUDGE / (max((abs(v).max(axis=-1) / unit).max() for v, unit in pairs) or 1.0)
            up, down = list(self._arguments), list(self._arguments)
            for place, v in zip(self._places, rates, strict=True):
                up[place], down[place] = up[place] + step * v, down[place] - step * v
            yield step, up, down


def _are_finite(arrays: list[np.ndarray]) -> bool:
    # The quickest single pass.
    return math.isfinite(sum(np.vdot(array, array) for array in arrays))
