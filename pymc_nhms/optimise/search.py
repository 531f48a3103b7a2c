"""Many climbs, for as long as they keep finding something new."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from pymc_nhms.optimise.climb import FINE, OUT_OF_ITERATIONS, ROUGH
from pymc_nhms.optimise.optimum import (
    COLLAPSED,
    REGULAR,
    SAME_OPTIMUM,
    Optimum,
    Search,
    choose,
    record,
)

FEWEST_STARTS = 12
STARTS_PER_OPTIMUM = 7
# So many regular optima, this close below the best, make a crowd.
_CROWD, _CLOSE = 3, 1.0


@dataclass(eq=False, kw_only=True)
class Attempts(ABC):
    """At ``most`` so many climbs, from ``start`` if there is one and then from starts of our own.

    Each is known by its number, and is the same whichever worker makes it. Once there is a
    ``guide``, every other start is near that point.
    """

    regimes: int
    most: int
    max_iter: int
    seed: int
    start: np.ndarray | None = None
    guide: np.ndarray | None = None

    @abstractmethod
    def climb(self, point: np.ndarray, tolerance: float) -> Optimum | None:
        """Return the optimum above ``point``, or None if the likelihood there is zero."""

    @abstractmethod
    def fresh(self, number: int, rng: np.random.Generator) -> np.ndarray:
        """Return a start from the data alone."""

    @abstractmethod
    def near(self, guide: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a start that keeps part of ``guide``."""

    @abstractmethod
    def alike(self) -> np.ndarray:
        """Return a start at which all the regimes are alike."""

    def make(self, numbers: range, workers: int) -> Iterable[Optimum | None]:
        """Return where these climbs end, making each only when it is asked for."""
        return map(self.attempt, numbers)

    def attempt(self, number: int) -> Optimum | None:
        """Return where one climb ends."""
        return self.climb(self._point(number), ROUGH if self.most > 1 else FINE)

    def _point(self, number: int) -> np.ndarray:
        if self.start is not None and number == 0:
            return self.start
        rng = np.random.default_rng([self.seed, number])
        if self.guide is None:
            return self.fresh(number - (self.start is not None), rng)
        return self.fresh(number // 2, rng) if number % 2 else self.near(self.guide, rng)


def most_starts(rows: int, parameters: int, regimes: int) -> int:
    """Return the default limit on the number of starts, which is lower on large data."""
    return int(np.clip(3e7 / (rows * parameters), 2 * FEWEST_STARTS, 50 * regimes))


def best_of(
    attempts: Attempts, may_stop: bool, workers: int = 1, advance: Callable[[], None] = lambda: None
) -> Search:
    """Make the attempts, or as many as are of use if it ``may_stop``, and polish the best."""
    optima, failed = _explore(attempts, may_stop, workers, advance)
    if not optima:
        where = "the start given" if attempts.most == 1 else "every start"
        raise ValueError(
            f"The likelihood is zero at {where}. Do forbidden moves, fixed values or known regimes "
            "contradict the data?"
        )
    baseline = -np.inf
    if all(optimum.status == COLLAPSED for optimum in optima) and any(o.excusable for o in optima):
        alike = attempts.climb(attempts.alike(), ROUGH)
        baseline = -np.inf if alike is None or alike.status == COLLAPSED else alike.value
    best = choose(optima, baseline)
    # Polishing can turn an optimum into a collapse or a limit, and so change the choice.
    for _ in range(len(optima) if attempts.most > 1 else 0):
        if best.problem.startswith(OUT_OF_ITERATIONS):
            break
        optima[:] = [optimum for optimum in optima if optimum.coefs is not best.coefs]
        refined = attempts.climb(best.coefs, FINE) or best
        record(optima, replace(refined, starts=best.starts))
        best = choose(optima, baseline)
        if abs(best.value - refined.value) < SAME_OPTIMUM:
            break
    others = sorted((o for o in optima if o.coefs is not best.coefs), key=lambda o: -o.value)
    return Search((best, *others), failed)


def _explore(
    attempts: Attempts, may_stop: bool, workers: int, advance: Callable[[], None]
) -> tuple[list[Optimum], int]:
    """Return the optima that the attempts reach, and the number that fail.

    Workers run ahead. What they made under a guide since replaced is made again, so that the
    result is that of one worker.
    """
    optima: list[Optimum] = []
    regimes, most = attempts.regimes, attempts.most
    tried, failed, guide_value = 0, 0, np.inf
    while tried < most:
        numbers = range(tried, min(tried + max(2 * workers, FEWEST_STARTS), most))
        for found in attempts.make(numbers, min(workers, len(numbers))):
            tried, failed = tried + 1, failed + (found is None)
            if found is not None:
                record(optima, found)
            advance()
            if may_stop and _is_enough(optima, tried, regimes):
                return optima, failed
            if regimes > 2 and tried >= FEWEST_STARTS and optima:
                best = choose(optima)
                if abs(best.value - guide_value) >= SAME_OPTIMUM:
                    attempts.guide, guide_value = best.coefs, best.value
                    break
    return optima, failed


def _is_enough(optima: list[Optimum], tried: int, regimes: int) -> bool:
    """Stop when the starts agree, new optima have become rare, or the best has long stood."""
    if tried < FEWEST_STARTS or all(optimum.status == COLLAPSED for optimum in optima):
        return False
    best = choose(optima)
    hits = best.starts
    # Among many optima of nearly one height, as with too many regimes, standing long means little.
    rivals = sum(o.status == REGULAR and 0 < best.value - o.value < _CLOSE for o in optima)
    has_stood = hits >= 10 and tried >= 25 * regimes - 20 and rivals < _CROWD
    return hits >= 0.8 * tried or has_stood or tried >= STARTS_PER_OPTIMUM * (1 + len(optima))
