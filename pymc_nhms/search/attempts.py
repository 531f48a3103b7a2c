"""The starts of a search, and the climbs from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from pymc_nhms.search.guesses import MANY_REGIMES, Guesses
from pymc_nhms.search.neighbours import Neighbourhood
from pymc_nhms.search.optimiser import FINE, ROUGH
from pymc_nhms.search.optimum import Optimum
from pymc_nhms.search.verdict import Judge

_PATIENCE = 8


@dataclass(frozen=True, eq=False)
class Guide:
    """An optimum at ``point`` to start near. The ways of doing so count from start ``since``."""

    point: np.ndarray
    since: int


@dataclass(eq=False, kw_only=True)
class Attempts(ABC):
    """At ``most`` so many climbs, from ``start`` if there is one and then from starts of our own.

    Each is known by its number, and is the same whichever worker makes it. A result that no
    user will see need not be ``is_checked`` for what a warning would say.
    """

    regimes: int
    most: int
    max_iter: int
    seed: int
    start: np.ndarray | None = None
    is_checked: bool = True
    guide: Guide | None = None
    _explored: tuple[np.ndarray | None, list[Neighbourhood]] = field(default=(None, []), init=False)

    @abstractmethod
    def optimise(self, point: np.ndarray, tolerance: float) -> Optimum | None:
        """Return the optimum above ``point``, or None if the likelihood there is zero."""

    @property
    @abstractmethod
    def judges(self) -> Sequence[Judge]:
        """One for each hidden chain of the model."""

    @property
    @abstractmethod
    def guesses(self) -> Sequence[Guesses]:
        """One for each hidden chain of the model."""

    @abstractmethod
    def suited(self, weights: list[np.ndarray]) -> np.ndarray:
        """Return the point that suits each chain's positive ``weights`` (K, T) of the regimes."""

    @property
    @abstractmethod
    def density_axes(self) -> np.ndarray:
        """Steps (n, size) in the densities' parameters, each of which matters to one row."""

    @abstractmethod
    def entries_of(self, chain: int, regime: int, response: int) -> np.ndarray:
        """Mark the entries of a point that belong to one regime's density of one response."""

    def make(self, numbers: range, workers: int) -> Iterable[Optimum | None]:
        """Return where these climbs end, making each only when it is asked for."""
        return map(self.attempt, numbers)

    def attempt(self, number: int) -> Optimum | None:
        """Return where one climb ends."""
        return self.optimise(self._point(number), ROUGH if self.most > 1 else FINE)

    def is_guided(self, number: int) -> bool:
        """Tell whether a start is near the guide. The rest owe nothing to any optimum."""
        return self.guide is not None and number % self._period != self._period - 1

    def has_failed_enough(self, setbacks: int) -> bool:
        """Tell whether so many starts near the guide are all that are worth making."""
        spare = setbacks - _PATIENCE - self.regimes // 3
        if self.guide is None or spare < 0:
            return False
        thin = sum(len(own.thin) for own in self._around(self.guide.point))
        return spare >= min(2 * thin, 2 * _PATIENCE)

    def fresh(self, number: int, rng: np.random.Generator) -> np.ndarray:
        """Return a start from the data alone."""
        return self.suited([guesses.fresh(number) for guesses in self._seeded(rng)])

    @property
    def _period(self) -> int:
        return 4 if self.regimes >= MANY_REGIMES else 2

    def _point(self, number: int) -> np.ndarray:
        if self.start is not None and number == 0:
            return self.start
        rng = np.random.default_rng([self.seed, number])
        if self.guide is None:
            return self.fresh(number - (self.start is not None), rng)
        if not self.is_guided(number):
            return self.fresh(number // self._period, rng)
        return self._near(
            self.guide.point, sum(map(self.is_guided, range(self.guide.since, number))), rng
        )

    def _near(self, point: np.ndarray, turn: int, rng: np.random.Generator) -> np.ndarray:
        """Return a start near the optimum at ``point``. The ways to leave it take turns."""
        self._seeded(rng)
        around = self._around(point)
        weights, chain = [own.same() for own in around], int(rng.integers(len(around)))
        optimum, regimes = around[chain], self.guesses[chain].regimes
        if len(optimum.thin):
            if turn % 3:
                regime, response = optimum.thin[(turn - turn // 3) % len(optimum.thin)]
                weights[chain] = optimum.widened(regime, response)
                is_changed = self.entries_of(chain, regime, response)
                return np.where(is_changed, self.suited(weights), point)
            turn //= 3
        if regimes > 2 and turn % 2 == 0:
            weights[chain] = optimum.split_and_merged(turn // 2)
        elif regimes == 2 and turn % 2 == 0:
            weights[chain] = optimum.with_stretches()
        elif regimes > 1 and turn % 4 == 3:
            weights[chain] = (optimum.redivided, optimum.same, optimum.blurred)[turn // 4 % 3]()
        return self.suited(weights)

    def _around(self, point: np.ndarray) -> list[Neighbourhood]:
        if self._explored[0] is not point:
            pairs = zip(self.guesses, self.judges, strict=True)
            axes = self.density_axes
            self._explored = point, [Neighbourhood(g, j.chain, point, axes) for g, j in pairs]
        return self._explored[1]

    def _seeded(self, rng: np.random.Generator) -> Sequence[Guesses]:
        for guesses in self.guesses:
            guesses.rng = rng
        return self.guesses
