"""The function that is maximised, whether it comes from formulas or from any ``pm.Model``."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from pymc_nhms.search.covariance import NUDGE
from pymc_nhms.search.optimum import Optimum

type Differentiable = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From a point to a value and its gradient."""


class Objective(ABC):
    """A sum over ``rows`` terms and any penalty, to be maximised along the columns of ``basis``."""

    rows: int
    basis: np.ndarray

    @abstractmethod
    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value and its gradient."""

    @abstractmethod
    def survey(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the value, and along ``basis`` the gradient and about one standard error."""

    @abstractmethod
    def unseen_widths(self, point: np.ndarray) -> np.ndarray:
        """Return the columns of ``basis`` that set only widths which no value shows at ``point``.

        That is the point of the latest survey.
        """

    @abstractmethod
    def judged(self, found: Optimum, is_level: bool) -> Optimum:
        """Return ``found``, which lies at the latest survey, with its status.

        Unless the objective ``is_level`` there, only a collapse is looked for.
        """

    def hessian_product(self, point: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return the Hessian times each of ``directions`` (n, size), a standard error long."""
        return gradient_differences(self.evaluate, point, directions)

    @np.errstate(all="ignore")
    def information(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return axes (n, size), about a standard error long, and minus the Hessian in them."""
        axes = (self.basis @ np.diag(self.survey(point)[2])).T
        return axes, -self.hessian_product(point, axes) @ axes.T


def gradient_differences(
    function: Differentiable, point: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return the Hessian's products by central differences, where it has no other form."""
    changes = np.empty(directions.shape)
    for change, step in zip(changes, NUDGE * directions, strict=True):
        # The gradient may come in a buffer that the next call overwrites.
        change[:] = function(point + step)[1]
        change -= function(point - step)[1]
    return changes / (2 * NUDGE)
