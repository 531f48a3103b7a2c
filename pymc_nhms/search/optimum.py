"""The ends of climbs, and the choice among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

REGULAR, THRESHOLD_LIMIT, COLLAPSED = "regular", "threshold limit", "collapsed"

STALLED, EQUAL = "no step raises the likelihood", "are equal"
#: The remedies for a collapse that lies in the data.
ODD_VALUES = (
    "If such values are mistakes or one-off events, make them missing or give them a term of their "
    "own. Otherwise use a family that expects them, such as StudentT for outliers."
)

# A rough climb toward a probability of zero can stop this far short.
SAME_OPTIMUM = 0.02
# What a climb that runs to a limit must gain over the best regular optimum to be chosen instead.
THRESHOLD_MARGIN = 2.0


class FitWarning(UserWarning):
    """A fit has not converged, has collapsed, has run to a threshold limit or is in doubt."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a climb ended. ``value`` is the log-likelihood plus any log prior.

    ``problem`` says why it is not regular or has not converged, and ``is_in_data`` marks a collapse
    onto outliers or a tied value. ``starts`` counts the starts that led here.

    A narrow regime must beat other optima by the ``handicap`` that chance could have given it. If
    it does not, it has collapsed, as ``if_passed_over`` says.
    """

    coefs: np.ndarray
    value: float
    converged: bool
    status: str = REGULAR
    problem: str = ""
    starts: int = 1
    is_in_data: bool = False
    handicap: float = 0.0
    if_passed_over: str = ""

    @property
    def label(self) -> str:
        """The status as a table of optima shows it."""
        return "not converged" if self.status == REGULAR and self.problem else self.status

    @property
    def merit(self) -> tuple[int, float]:
        """What optima are ranked by: first their kind, then their value less what it must gain."""
        if self.status == COLLAPSED:
            # Only a finite optimum has a value that means anything.
            return int(self.converged) - 2, self.value
        margin = THRESHOLD_MARGIN * (self.status == THRESHOLD_LIMIT)
        # A climb that stalls while still steep is mostly on its way into a collapse.
        return int(not self.problem.startswith(STALLED)), self.value - self.handicap - margin


@dataclass(frozen=True, eq=False)
class Search:
    """The distinct optima met, the chosen one first and the rest by falling value.

    ``caution`` is what the search knows against an optimum that is sound in itself.
    """

    optima: tuple[Optimum, ...]
    failed_starts: int = 0
    caution: str = ""


def choose(optima: Iterable[Optimum]) -> Optimum:
    """Return the best regular optimum or a limit that beats it well, or else a collapse."""
    return max(optima, key=lambda optimum: optimum.merit)


def ranked(optima: Sequence[Optimum], best: Optimum) -> tuple[Optimum, ...]:
    """Return ``best``, then the others. Those that lost by their handicap have collapsed."""
    others = [
        replace(o, status=COLLAPSED, problem=o.if_passed_over)
        if o.handicap
        and o.status != COLLAPSED
        and o.value > best.value + THRESHOLD_MARGIN * (o.status != REGULAR)
        else o
        for o in sorted(optima, key=lambda optimum: -optimum.value)
        if o is not best
    ]
    return replace(best, converged=best.converged and best.status != COLLAPSED), *others


def record(optima: list[Optimum], found: Optimum) -> None:
    """Add ``found`` to the distinct ``optima``, or count it toward the one that it equals."""
    for place, known in enumerate(optima):
        if abs(known.value - found.value) < SAME_OPTIMUM and known.status == found.status:
            better = found if found.value > known.value else known
            optima[place] = replace(better, starts=known.starts + found.starts)
            return
    optima.append(found)
