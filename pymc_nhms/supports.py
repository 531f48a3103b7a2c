"""The values that a response can take."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Support:
    """A test of values, with words for an error: "... needs <description>".

    ``is_discrete`` says that the values are whole numbers.
    """

    description: str
    contains: Callable[[np.ndarray], np.ndarray]
    is_discrete: bool = False


# Lets 3.142 and 6.284 pass for pi and 2 pi.
ANGLE_ROUNDING = 0.01

REAL = Support("numbers", np.isfinite)
POSITIVE = Support("numbers above 0", lambda y: y > 0)
NON_NEGATIVE = Support("numbers of at least 0", lambda y: y >= 0)
UNIT_INTERVAL = Support("numbers strictly between 0 and 1", lambda y: (y > 0) & (y < 1))
COUNTS = Support("whole numbers of at least 0", lambda y: (y >= 0) & (y % 1 == 0), True)
BINARY = Support("0 or 1", lambda y: (y == 0) | (y == 1), True)
ANGLES = Support(
    "angles in radians, from -pi to pi or from 0 to 2 pi (numpy.radians converts degrees)",
    lambda y: (y >= -np.pi - ANGLE_ROUNDING) & (y <= 2 * np.pi + ANGLE_ROUNDING),
)
