"""The values that a response can take."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def no_advice(value: float) -> str:
    """Say nothing about a value outside a support."""
    return ""


@dataclass(frozen=True)
class Support:
    """A test of values, with words for an error: "... needs <description>".

    ``is_discrete`` says that the values are whole numbers. ``advice`` says what would take a value
    outside, in sentences that end with a space.
    """

    description: str
    contains: Callable[[np.ndarray], np.ndarray]
    is_discrete: bool = False
    advice: Callable[[float], str] = no_advice


def _for_amounts(value: float) -> str:
    if value == 0:
        return "For amounts that can be exactly 0, use HurdleGamma. "
    return "For values of either sign, use Normal or StudentT. "


def _for_proportions(value: float) -> str:
    if value in (0, 1):
        return "For shares that can be 0 or 1, give Binomial the successes and their trials. "
    return "Divide percentages by 100. " * bool(1 < value <= 100)


def _for_counts(value: float) -> str:
    return ("For amounts, use Gamma or HurdleGamma; for rates, the counts with an offset. ") * bool(
        value > 0
    )


def _for_binary(value: float) -> str:
    if 0 < value < 1:
        return "For proportions, use Beta. "
    return "For successes in several trials, use Binomial; for labels, Categorical. "


# Lets 3.142 and 6.284 pass for pi and 2 pi.
ANGLE_ROUNDING = 0.01

REAL = Support("numbers", np.isfinite)
POSITIVE = Support("numbers above 0", lambda y: y > 0, advice=_for_amounts)
NON_NEGATIVE = Support("numbers of at least 0", lambda y: y >= 0, advice=_for_amounts)
UNIT_INTERVAL = Support(
    "numbers strictly between 0 and 1", lambda y: (y > 0) & (y < 1), advice=_for_proportions
)
COUNTS = Support(
    "whole numbers of at least 0", lambda y: (y >= 0) & (y % 1 == 0), True, _for_counts
)
BINARY = Support("0 or 1", lambda y: (y == 0) | (y == 1), True, _for_binary)
ANGLES = Support(
    "angles in radians, from -pi to pi or from 0 to 2 pi (numpy.radians converts degrees)",
    lambda y: (y >= -np.pi - ANGLE_ROUNDING) & (y <= 2 * np.pi + ANGLE_ROUNDING),
)
