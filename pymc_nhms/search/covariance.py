"""Standard errors from the curvature at a maximum, for any function of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

#: The step of a difference, as a share of an axis that is about one standard error long.
NUDGE = 1e-3
#: The least curvature that counts, along such an axis.
FLAT = 1e-6


@dataclass(frozen=True, eq=False)
class Covariance:
    """The estimate's uncertainty as independent ``directions`` (n, size) with their variances.

    Along the ``flat`` ones the likelihood has no curvature to speak of: a boundary, a threshold
    limit or regimes that coincide.
    """

    coefs: np.ndarray
    directions: np.ndarray
    variances: np.ndarray
    flat: np.ndarray

    @classmethod
    def of(
        cls,
        point: np.ndarray,
        axes: np.ndarray,
        information: np.ndarray,
        known_flat: list,
        least: float = FLAT,
    ) -> Self:
        """Invert the ``information`` along ``axes``, and add directions known to be flat."""
        information = np.nan_to_num(information, posinf=0, neginf=0)
        # Each pair has two estimates. A parameter that runs off, as a shape can, has a gradient of
        # mere rounding, which would tie it to the others and cost them their standard errors.
        information = np.where(abs(information) < abs(information.T), information, information.T)
        curvatures, rotation = np.linalg.eigh(information)
        directions = np.vstack([rotation.T @ axes, *known_flat])
        curvatures = np.append(curvatures, np.zeros(len(known_flat)))
        return cls(point, directions, 1 / np.maximum(curvatures, least), curvatures < least)

    def standard_errors(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply the delta method to a function from (n, size) to (n, ...).

        The result is NaN where flat directions make up most of the variance.
        """
        with np.errstate(all="ignore"):
            up, down = (function(self.coefs + s * self.directions) for s in (NUDGE, -NUDGE))
            slopes = np.where(up == down, 0.0, (up - down) / (2 * NUDGE))
            # A covariance is in squared units already, and its own square could overflow.
            unit = np.abs(slopes).max(axis=0, initial=np.finfo(float).tiny)
            squares = (slopes / unit) ** 2
        curved = np.tensordot(self.variances * ~self.flat, squares, 1)
        flat = np.tensordot(self.variances * self.flat, squares, 1)
        return unit * np.sqrt(np.where(flat > curved, np.nan, curved))
