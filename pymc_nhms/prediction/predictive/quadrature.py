"""Many integrals, or sums over whole numbers, refined together by bisection.

SciPy's adaptive rules take one integral at a time, and no sums. The nodes here include each
panel's ends, so that no rise of a distribution function can hide between them.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

DEGREE = 16
_MOST_ROUNDS = 120
# Past this many terms, a sum's weights are an integral's to within rounding.
_LONGEST_SUM = 2**20

type Integrand = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the numbers of some integrals (n,) and points (n, m) to the values (n, m) there."""


class Panels(NamedTuple):
    """Stretches of the integrals numbered ``owners``. A negative width runs to the left.

    An open panel is followed by one twice as wide, and so on, until the integrand dies away.
    """

    owners: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    is_open: np.ndarray


@cache
def _rule(terms: float) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes on [0, 1], and the weights (nodes, 3) of the mean and of two error terms.

    That is the Clenshaw-Curtis rule or, for a sum of so many ``terms``, its like on whole numbers.
    """
    orders = np.arange(DEGREE + 1)
    nodes = (1 - np.cos(np.pi * orders / DEGREE)) / 2
    means = np.zeros(DEGREE + 1)
    means[::2] = 1 / (1 - orders[::2] ** 2)
    if terms:
        nodes = (orders + np.round(nodes * (terms - DEGREE))) / terms
    if 0 < terms < _LONGEST_SUM:
        grid = np.linspace(-1, 1, int(terms) + 1)
        means[:] = np.trapezoid(chebyshev.chebvander(grid, DEGREE), axis=0) / terms
    to_coefs = np.linalg.inv(chebyshev.chebvander(2 * nodes - 1, DEGREE))
    if terms == DEGREE:
        return nodes, np.c_[np.r_[0.5, np.ones(DEGREE - 1), 0.5] / DEGREE, 0 * to_coefs[-2:].T]
    return nodes, np.c_[means @ to_coefs, to_coefs[-2:].T]


def refined(
    integrand: Integrand, panels: Panels, tolerance: float, is_sum: bool = False, sides: int = 2
) -> tuple[Panels, np.ndarray]:
    """Return panels on which the rule is accurate, with their integrals.

    So many ``sides`` in turn make up one integral, to whose size the ``tolerance`` is relative. A
    sum's widths are ``DEGREE`` times a power of 2, and it counts its panels' end terms by half.
    """
    sizes, done = np.zeros(panels.owners.max() // sides + 1), []
    for remaining in reversed(range(_MOST_ROUNDS)):
        owners, starts, widths, is_open = panels
        terms, which = np.unique(np.abs(widths) * is_sum, return_inverse=True)
        nodes, weights = (np.array(part)[which] for part in zip(*map(_rule, terms), strict=True))
        values = integrand(owners, starts[:, None] + widths[:, None] * nodes)
        areas, *errors = np.abs(widths) * (values[:, None] @ weights)[:, 0].T
        allowed = tolerance * (sizes + np.bincount(owners // sides, np.abs(areas), len(sizes)))
        allowed = allowed[owners // sides] if remaining else np.inf
        is_rough = np.abs(errors).sum(axis=0) > allowed
        goes_on = is_open & (np.abs(values[:, -1] * widths) > allowed)
        sizes += np.bincount(owners // sides, np.abs(areas) * ~is_rough, len(sizes))
        done.append([part[~is_rough] for part in (*panels, areas)])
        if not (is_rough | goes_on).any():
            break
        halves, never = widths / 2, np.zeros(len(owners), bool)
        following = (
            [part[is_rough] for part in (owners, starts, halves, never)],
            [part[is_rough] for part in (owners, starts + halves, halves, never)],
            [part[goes_on] for part in (owners, starts + widths, 2 * widths, is_open)],
        )
        panels = Panels(*map(np.concatenate, zip(*following, strict=True)))
    *parts, areas = map(np.concatenate, zip(*done, strict=True))
    return Panels(*parts), areas


def integrate(
    integrand: Integrand, panels: Panels, tolerance: float, is_sum: bool = False, sides: int = 2
) -> np.ndarray:
    """Return the integrals (n, sides) that begin with one panel each. See :func:`refined`."""
    accurate, areas = refined(integrand, panels, tolerance, is_sum, sides)
    totals = np.bincount(accurate.owners, areas, len(panels.owners))
    if is_sum:
        totals += integrand(panels.owners, panels.starts[:, None])[:, 0] / 2
    return totals.reshape(-1, sides)
