"""The values that a family's responses can take."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Support:
    """A test of values, with words for an error: "... needs <description>"."""

    description: str
    contains: Callable[[np.ndarray], np.ndarray]


REAL = Support("numbers", np.isfinite)
POSITIVE = Support("numbers above 0", lambda y: y > 0)
NON_NEGATIVE = Support("numbers of at least 0", lambda y: y >= 0)
COUNTS = Support("whole numbers of at least 0", lambda y: (y >= 0) & (y % 1 == 0))
