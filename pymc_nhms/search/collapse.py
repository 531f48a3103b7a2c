"""Telling a real regime from one that rests on an outlier, a tied value or a chance alignment.

A regime's *gain* is the log-likelihood that is lost if the chain may not enter it. Among all the
ways to draw a narrow regime through a few rows, the best gains about the logarithm of their number:
for each parameter, that of the other regimes' width over this one's standard error. Rows that share
one value each gain the log ratio of the widths. A real regime gains more than these.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_nhms.chain.state_space import StateSpace
from pymc_nhms.kernels.chain import Chain

VANISHED = 1e-7  # of the width of the data
NARROW = 1 / 3  # of the typical regime's width
FEW_ROWS = 10  # for each parameter of a regime's density
FEWEST_VALUES = 0.5  # for a width to mean anything
# With fewer values, a climb leaves a width alone. It could only shrink onto some value, and so
# turn a sound optimum, in which a regime is always dry, into a collapse.
UNSEEN = 0.1
# So many rows do not make a regime, nor can they carry one if they gain this much.
OUTLIERS, _OUTLYING = 2, 20.0
# A value is tied if it has this share of a regime, and this many times the rows of any other value.
_TIED_SHARE, _TIED_RATIO = 0.05, 5.0
_RULED_OUT = 50.0  # taken from a logit
_NAMED = 3  # rows in a message


class Occupancy(NamedTuple):
    """The regimes' probabilities (K, T) on the scored rows, and their widths in n responses.

    ``widths`` (K, n) are relative to the data's, and rest on so many ``values`` (K, n): dry days
    and missing values say nothing of a width.
    """

    probabilities: np.ndarray
    widths: np.ndarray
    values: np.ndarray


class Collapse(NamedTuple):
    """How a regime has collapsed, or "" if none has.

    ``is_in_data`` marks a collapse onto outliers or a tied value. Without a collapse, ``handicap``
    is what chance could have given the narrow regimes, of which ``suspect`` has the most.
    """

    problem: str = ""
    is_in_data: bool = False
    handicap: float = 0.0
    suspect: int = 0


@dataclass(frozen=True, eq=False)
class CollapseTest:
    """The test for one chain and its data.

    For one response, each regime has ``own`` (K,) parameters to itself, and its density ``reads``
    (K,) so many in all. ``observations`` (n, T) are the values behind the widths, NaN elsewhere.
    ``name_row`` describes a step to a user. Regimes that the data give are not ``hidden``.
    A width has ``vanished`` at this share of the data's.
    """

    own: np.ndarray
    reads: np.ndarray
    observations: np.ndarray
    name_row: Callable[[int], str]
    hidden: bool = True
    vanished: float = VANISHED

    @np.errstate(all="ignore")
    def __call__(self, occupancy: Occupancy, chain: Callable[[], Chain]) -> Collapse:
        """Judge the regimes. The cached ``chain`` is called only if one of them is in doubt."""
        probabilities, widths, values = occupancy
        rows = probabilities.sum(axis=1)
        if (found := self._without_support(occupancy, rows)) is not None:
            return found
        is_rare = self._can_choose & (rows < FEW_ROWS * self.reads)
        if not (is_rare.any() or (widths < NARROW * widths.max(axis=0)).any()):
            return Collapse()

        narrowness = np.log(_typical(widths, values) / widths)
        narrowness[~(narrowness > -np.log(NARROW)) | (values <= FEWEST_VALUES)] = 0.0
        by_chance = self.reads[:, None] * (narrowness + np.log(np.maximum(values, 1)) / 2)
        by_chance *= (narrowness > 0) & (values < FEW_ROWS * self.reads[:, None])
        by_ties = narrowness.copy()
        for k, response in np.argwhere(narrowness):
            by_ties[k, response] *= self._tied_rows(probabilities[k], response)
        # Where most of a regime's rows lack a value, its gain says nothing of this width.
        is_unfounded = (values < rows[:, None] / 2) & (values * narrowness < by_chance)
        for k in np.flatnonzero(is_unfounded.any(axis=1)).tolist():
            return Collapse(narrow_by_chance(k))

        handicaps = (by_chance + by_ties).sum(axis=1)
        for k in np.flatnonzero(is_rare | (handicaps > 0)).tolist():
            gains = chain().terms() - _without(chain(), k).terms()
            if not np.isfinite(gains.sum()):
                continue
            gain, farthest = max(gains.sum(), 0.0), np.argsort(-gains)[:OUTLIERS]
            outlying = gains[farthest].sum()
            least = max(handicaps[k], self.reads[k] * np.log(rows[k]) / 2)
            if is_rare[k] and outlying > max(_OUTLYING, gain / 2, gain - least):
                return self._outlier(k, farthest[gains[farthest] > outlying / 10])
            if by_ties[k].sum() > gain / 2:
                place = self._resting_on(probabilities[k], int(by_ties[k].argmax()))
                return Collapse(f"regime {k} is a narrow peak{place}", is_in_data=True)
            if handicaps[k] > gain:
                return Collapse(narrow_by_chance(k))
        return Collapse(handicap=handicaps.sum(), suspect=int(handicaps.argmax()))

    @cached_property
    def _can_choose(self) -> np.ndarray:
        """Marks the regimes that can shape themselves to any rows that they like."""
        return (self.own > 0) & (self.hidden and len(self.own) > 1)

    def _without_support(self, occupancy: Occupancy, rows: np.ndarray) -> Collapse | None:
        """Find a regime that has no width left, or too few ``rows``."""
        probabilities, widths, values = occupancy
        for k, response in np.argwhere((values > FEWEST_VALUES) & ~(widths >= self.vanished)):
            place = self._resting_on(probabilities[k], response)
            return Collapse(f"the scale of regime {k} runs to zero{place}", bool(place))
        is_tiny = self._can_choose & (rows < OUTLIERS + 0.5)
        # The slack lets a regime have exactly as many rows as parameters.
        for k in np.flatnonzero(is_tiny | (rows < self.own - 0.01)).tolist():
            steps = np.flatnonzero(probabilities[k] > 0.5)
            if is_tiny[k] and 0 < len(steps) <= OUTLIERS:
                return self._outlier(k, steps)
            problem = f"regime {k} has {rows[k]:.1f} rows for its {self.own[k]:g} parameters"
            return Collapse(problem)
        return None

    def _outlier(self, regime: int, steps: np.ndarray) -> Collapse:
        what = "an outlier" if len(steps) == 1 else "a pair of outliers"
        return Collapse(f"regime {regime} is {what}, at {self._name_rows(np.sort(steps))}", True)

    def _name_rows(self, steps: np.ndarray) -> str:
        names = [self.name_row(step) for step in steps[:_NAMED]]
        *first, last = names + [f"{len(steps) - _NAMED:,} more"] * (len(steps) > _NAMED)
        return f"{', '.join(first)} and {last}" if first else last

    @cached_property
    def _distinct(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each response its distinct values, NaN last, and which of them each step has."""
        return [np.unique(y, return_inverse=True) for y in self.observations]

    def _counts(self, weights: np.ndarray, response: int) -> np.ndarray:
        distinct, which = self._distinct[response]
        return np.bincount(which, weights) * ~np.isnan(distinct)

    def _tied_rows(self, weights: np.ndarray, response: int) -> float:
        """Return the rows of a regime's commonest value, or 0 if rounding could explain them."""
        counts = self._counts(weights, response)
        second, most = np.partition(np.append(counts, 1.0), -2)[-2:]
        return most * (most > max(_TIED_SHARE * counts.sum(), _TIED_RATIO * second))

    def _resting_on(self, weights: np.ndarray, response: int) -> str:
        """Name the value that carries a regime, if one does, and its rows."""
        (distinct, which), counts = self._distinct[response], self._counts(weights, response)
        place = counts.argmax()
        if not (counts[place] > counts.sum() / 2 or self._tied_rows(weights, response)):
            return ""
        steps = np.flatnonzero(which == place)
        steps = steps[weights[steps] > weights[steps].max() / 2]
        return f" on the value {distinct[place]:g}, at {self._name_rows(steps)}"


def narrow_by_chance(regime: int) -> str:
    """Say that a narrow regime does not make up for its handicap."""
    return f"regime {regime} is very narrow, and fits its few rows no better than chance would"


def _typical(widths: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each response the median width, when each value has that of its regime."""
    order = np.argsort(-widths, axis=0)
    counted = np.take_along_axis(values, order, axis=0).cumsum(axis=0)
    middle = (counted < counted[-1] / 2).sum(axis=0, keepdims=True)
    return np.take_along_axis(widths, np.take_along_axis(order, middle, axis=0), axis=0)


def _without(chain: Chain, regime: int) -> Chain:
    """Return the chain in which the moves into ``regime`` go to the others instead."""
    emission, moves, first = (
        array.copy() for array in (chain.log_emission, chain.log_transition, chain.log_initial)
    )
    states = StateSpace.of_moves(moves).regime == regime
    emission[states] = -np.inf
    moves[:, regime] -= _RULED_OUT
    first[:, states] -= _RULED_OUT
    return Chain(emission, moves, first, chain.starts, normalise=True)
