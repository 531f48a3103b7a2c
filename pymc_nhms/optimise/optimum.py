"""The ends of climbs, and the choice among them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

REGULAR, THRESHOLD_LIMIT, COLLAPSED = "regular", "threshold limit", "collapsed"

STALLED = "no step raises the likelihood"

# A rough climb toward a probability of zero can stop this far short.
SAME_OPTIMUM = 0.02
# What a climb must gain over the best regular optimum to be chosen in its place.
THRESHOLD_MARGIN = 2.0  # if it runs to a limit
RARE_REGIME_MARGIN = 20.0  # if it has a narrow regime on few rows


class FitWarning(UserWarning):
    """A fit has not converged, has a collapsed regime or has run to a threshold limit."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a climb ended. ``value`` is the log-likelihood plus any log prior.

    ``problem`` says why it is not regular or has not converged, and ``excusable`` marks a collapse
    that may be a real, rare regime. ``starts`` counts the starts that led here.
    """

    coefs: np.ndarray
    value: float
    converged: bool
    status: str = REGULAR
    problem: str = ""
    excusable: bool = False
    starts: int = 1

    @property
    def label(self) -> str:
        """The status as a table of optima shows it."""
        return "not converged" if self.status == REGULAR and self.problem else self.status


@dataclass(frozen=True, eq=False)
class Search:
    """The distinct optima met, the chosen one first and the rest by falling value."""

    optima: tuple[Optimum, ...]
    failed_starts: int = 0


def choose(optima: list[Optimum], baseline: float = -np.inf) -> Optimum:
    """Return the best regular optimum, unless a limit or a rare regime beats it by its margin.

    If all have collapsed, a rare regime must beat a finite ``baseline`` instead.
    """

    def best(candidates: Iterator[Optimum]) -> Optimum | None:
        return max(candidates, key=lambda optimum: optimum.value, default=None)

    regular = [o for o in optima if o.status == REGULAR]
    # A climb that stalls while still steep is mostly on its way into a collapse.
    chosen = best(o for o in regular if not o.problem.startswith(STALLED)) or best(iter(regular))
    limit = best(o for o in optima if o.status == THRESHOLD_LIMIT)
    if chosen is None or (limit is not None and limit.value > chosen.value + THRESHOLD_MARGIN):
        chosen = limit
    rare = best(o for o in optima if o.excusable and o.converged)
    baseline = baseline if chosen is None else chosen.value
    if rare is not None and -np.inf < baseline < rare.value - RARE_REGIME_MARGIN:
        return replace(rare, status=REGULAR, problem="", excusable=False)
    return chosen or replace(rare or max(optima, key=lambda o: o.value), converged=False)


def record(optima: list[Optimum], found: Optimum) -> None:
    """Add ``found`` to the distinct ``optima``, or count it toward the one that it equals."""
    for place, known in enumerate(optima):
        if abs(known.value - found.value) < SAME_OPTIMUM and known.status == found.status:
            better = found if found.value > known.value else known
            optima[place] = replace(better, starts=known.starts + found.starts)
            return
    optima.append(found)
