"""The verdict on an optimum: regular, collapsed or at a threshold limit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from pymc_nhms.chain.state_space import StateSpace, by_regime
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.search.collapse import CollapseTest, Occupancy, narrow_by_chance
from pymc_nhms.search.optimum import COLLAPSED, EQUAL, REGULAR, THRESHOLD_LIMIT, Optimum
from pymc_nhms.search.separation import separated_regime

# Climbs that end this close in value are taken to have the same transitions.
_SAME_VALUE = 2e-3
# Densities this far apart, in squared standard errors, belong to one regime.
_EQUAL = 1e-2
# If each regime's log density is the highest by this much on one of so many steps, they all differ.
_CLEAR, _SAMPLED = 0.2, 1000


@dataclass(eq=False)
class Judge:
    """Judges one hidden chain, of a formula model or of any other.

    ``chain`` gives it at a point. If its transitions have slopes to estimate, ``floors`` gives
    their least probabilities there (K, K), or None for none. Its complaints begin with ``where``.
    """

    collapse: CollapseTest
    chain: Callable[[np.ndarray], Chain]
    floors: Callable[[np.ndarray], np.ndarray | None] | None
    where: str = ""
    _finite: list[float] = field(default_factory=list)

    def judged(self, found: Optimum, occupancy: Occupancy, is_level: bool = True) -> Optimum:
        """Return ``found`` with its status. Only a climb that ``is_level`` can be at a limit."""
        chain = cache(lambda: self.chain(found.coefs))
        problem, is_in_data, handicap, suspect = self.collapse(occupancy, chain)
        found = replace(
            found, status=REGULAR, problem="", is_in_data=is_in_data, handicap=handicap,
            if_passed_over=self.where + narrow_by_chance(suspect) if handicap else "",
        )  # fmt: skip
        if problem:
            return replace(found, status=COLLAPSED, problem=self.where + problem)
        if self.floors is None or not is_level:
            return found
        if any(abs(found.value - value) < _SAME_VALUE for value in self._finite):
            return found
        regime = separated_regime(chain(), self.floors(found.coefs))
        if regime is None:
            self._finite.append(found.value)
            return found
        problem = f"the slopes for leaving regime {regime} run to infinity"
        return replace(found, status=THRESHOLD_LIMIT, problem=self.where + problem)

    @np.errstate(invalid="ignore")
    def equal_regimes(self, point: np.ndarray) -> str:
        """Say which regimes have one density, though the model lets them differ ("" if none)."""
        chain, own = self.chain(point), self.collapse.own
        density = chain.log_emission[StateSpace.of_moves(chain.log_transition).held]
        sample = density[:, :: density.shape[1] // _SAMPLED + 1]
        is_clear = (np.diff(np.sort(sample, axis=0)[-2:], axis=0) > _CLEAR).all(axis=0)
        if len(np.unique(sample.argmax(axis=0)[is_clear])) == len(own):
            return ""
        weights = by_regime(chain.smoothed(), len(own))
        for i in np.flatnonzero(own):
            apart = np.vecdot(
                weights + weights[i], np.nan_to_num(density - density[i]).clip(-9, 9) ** 2
            )
            for j in np.flatnonzero((apart < _EQUAL) & (np.arange(len(own)) != i)):
                return f"{self.where}regimes {min(i, j)} and {max(i, j)} {EQUAL}"
        return ""
