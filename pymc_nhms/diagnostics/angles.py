"""Angles as checks need them: free of the place where the circle is cut, and of rounding."""

import numpy as np

from pymc_nhms.distributions.support import wrapped

# Angles that differ by less are one value, written as pi and -pi, say, to three decimals.
_SAME_ANGLE = 1e-3
_DECIMALS = 9


def resolution(angles: np.ndarray) -> float:
    """Return the step to which angles were rounded, such as 10 degrees, or else 0."""
    ordered = np.sort(wrapped(angles[~np.isnan(angles)]))
    gaps = np.diff(ordered, append=ordered[:1] + 2 * np.pi).round(_DECIMALS)
    is_tie, steps = gaps == 0, gaps[gaps > _SAME_ANGLE]
    if 2 * (is_tie | np.roll(is_tie, 1)).sum() <= len(gaps) or not len(steps):
        return 0.0
    step = np.quantile(steps, 0.5, method="lower")
    # A pile on one value among unrounded ones is no grid, nor is a coarser one than the compass's.
    is_grid = 2 * (np.abs(steps - step) < 2 * _SAME_ANGLE).sum() >= len(steps)
    return float(step) if is_grid and step < np.pi / 2 + _SAME_ANGLE else 0.0


def mean_direction(angles: np.ndarray) -> float:
    """Return the mean direction of the angles that are not missing."""
    return float(np.angle(np.nansum(np.exp(1j * angles))))


def deviations(angles: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the turns from the ``observed`` angles' mean direction, rounded as those are."""
    centre, step = mean_direction(observed), resolution(observed)
    turns = signed(angles - centre)
    if not step:
        return turns
    # Each angle goes to the nearest point of the grid, counted round from the most central value.
    own = signed(observed[~np.isnan(observed)] - centre)
    anchor, points = own[np.abs(own).argmin()], 2 * np.pi / step
    step = 2 * np.pi / round(points) if abs(points - round(points)) < 0.05 else step
    return signed(anchor + signed(step * np.round(signed(turns - anchor) / step)))


def signed(turns: np.ndarray) -> np.ndarray:
    """Return turns from -pi to pi, rounded so that arithmetic breaks no tie, at the cut either."""
    turns = wrapped(turns).round(_DECIMALS)
    return np.where(turns == round(np.pi, _DECIMALS), -turns, turns)
