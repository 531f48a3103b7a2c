"""The profile likelihood of a threshold model with any family, by a fit at each choice of cuts."""

from collections.abc import Callable
from itertools import islice

import numpy as np

from pymc_nhms.estimation.thresholds.cuts import with_ends
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.search.optimiser import ROUGH
from pymc_nhms.search.optimum import COLLAPSED, Optimum
from pymc_nhms.specification.problem import Problem

# A ceiling allows these multiples of the gain from refitting: as seen, and as chance would give.
_SEEN, _BY_CHANCE = 2.0, 4.0
# A fit starts from one within this share of the rows, among so many of the latest.
_NEAR, _RECENT = 0.05, 200


class RefitProfile:
    """A :data:`Profile` over the steps ``order``. ``fit`` takes cuts and a start to an optimum.

    With the parameters held, running sums give the likelihood at every cut. A ceiling adds what
    refitting could gain, judged from the fits at a box's two corners. That is an estimate, so it
    is trusted only where few of any regime's rows are in doubt, and never if ``exhaustive``.
    """

    def __init__(
        self,
        problem: Problem,
        order: np.ndarray,
        fit: Callable[[np.ndarray, np.ndarray | None], Optimum | None],
        exhaustive: bool,
    ) -> None:
        self.order, self._fit, self._weights = order, fit, Weights(problem)
        self.exhaustive = exhaustive or problem.spec.states > problem.spec.regimes
        self._found: dict[tuple, Optimum | None] = {}
        self._parameters = max(problem.spec.layout.n_free / problem.spec.regimes, 1)

    def __call__(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = [-np.inf if found is None else found.value for found in map(self._optimum, low)]
        edges = with_ends(low, len(self.order)), with_ends(high, len(self.order))
        certain = edges[0][:, 1:] - edges[1][:, :-1]
        doubtful = edges[1][:, 1:] - edges[0][:, :-1] - certain
        is_narrow = (2 * doubtful <= certain).all(axis=1) & (low < high).any(axis=1)
        ceilings = np.full(len(low), np.inf)
        for box in np.flatnonzero(is_narrow & (not self.exhaustive)):
            by_chance = self._parameters / 2 * (doubtful[box] / certain[box]).sum()
            ceilings[box] = self._ceiling(low[box], high[box]) + _BY_CHANCE * by_chance + ROUGH
        return np.array(values), ceilings

    def _optimum(self, cuts: np.ndarray) -> Optimum | None:
        key = tuple(cuts)
        if key not in self._found:
            found = self._fit(cuts, self._start_for(cuts))
            is_sound = found is not None and found.status != COLLAPSED
            self._found[key] = found if is_sound else None
        return self._found[key]

    def _start_for(self, cuts: np.ndarray) -> np.ndarray | None:
        """Return the coefficients of the nearest recent fit, if it is near enough."""
        recent = list(islice(reversed(self._found), _RECENT))
        if not recent:
            return None
        distances = np.abs(np.array(recent) - cuts).max(axis=1)
        nearest = self._found[recent[distances.argmin()]]
        return nearest.coefs if nearest and distances.min() <= _NEAR * len(self.order) else None

    def _ceiling(self, low: np.ndarray, high: np.ndarray) -> float:
        bottom, top = self._optimum(low), self._optimum(high)
        if bottom is None or top is None:
            return np.inf
        peaks, gains = [], []
        with np.errstate(all="ignore"):
            for own, other, end in ((bottom, top, 0), (top, bottom, -1)):
                changes = [run - run[end] for run in self._running_sums(own.coefs, low, high)]
                peaks.append(own.value + sum(change.max() for change in changes))
                gains.append(other.value - own.value - sum(change[-1 - end] for change in changes))
            ceiling = np.max(peaks) + _SEEN * np.max(gains)
        return ceiling if np.isfinite(ceiling) else np.inf

    def _running_sums(self, coefs: np.ndarray, low: np.ndarray, high: np.ndarray) -> list:
        """Return for each cut the change in likelihood as it rises from ``low`` to ``high``."""
        self._weights.coefs[:] = coefs
        densities = self._weights.log_emission()
        runs = (self.order[first:stop] for first, stop in zip(low, high, strict=True))
        return [
            np.append(0.0, np.cumsum(densities[k, steps] - densities[k + 1, steps]))
            for k, steps in enumerate(runs)
        ]
