"""Following an optimum with starts near it, for as long as they improve on it."""

from dataclasses import dataclass, field

from pymc_nhms.search.attempts import Guide
from pymc_nhms.search.guesses import MANY_REGIMES
from pymc_nhms.search.optimum import COLLAPSED, SAME_OPTIMUM, Optimum

# After a smaller gain, the ways of leaving an optimum that failed before would fail again.
_SMALL_GAIN = 3.0
# What a collapse must gain over a regular optimum to lead a run in its place.
_COLLAPSE_MARGIN = 20.0


@dataclass(eq=False)
class Runs:
    """One run after another. Each follows its ``leader``, the best optimum that it has met.

    A start near an optimum often just returns to it, which says nothing of whether it is the best.
    So ``arrivals`` holds only the values at which unguided climbs and whole runs have ended, and
    ``exhausted`` those of the leaders that no start nearby could improve on.
    """

    regimes: int
    leader: Optimum | None = None
    setbacks: int = 0
    arrivals: list[float] = field(default_factory=list)
    exhausted: list[float] = field(default_factory=list)
    _since: int | None = None
    _follows_collapses: bool = True

    def add(self, found: Optimum | None, is_guided: bool) -> None:
        """Take in the end of the next climb."""
        leader, self.setbacks = self.leader, self.setbacks + is_guided
        if found is None:
            return
        if leader is not None and self._promise(found) <= self._promise(leader, SAME_OPTIMUM):
            self.arrivals += [] if is_guided else [found.value]
            return
        if is_guided and leader is not None and leader.value in self.arrivals:
            self.arrivals.remove(leader.value)
        self.arrivals.append(found.value)
        if not self.is_exhausted(found, SAME_OPTIMUM):
            self.leader, self.setbacks = found, 0
            if leader is None or abs(found.value - leader.value) > _SMALL_GAIN:
                self._since = None
        elif is_guided:
            self.leader = None

    def guide(self, number: int) -> Guide | None:
        """Return the guide for the starts from ``number`` on."""
        if self.leader is None:
            return None
        self._since = number if self._since is None else self._since
        return Guide(self.leader.coefs, self._since)

    def give_up(self) -> None:
        """End the run. The next climb that finds something else begins another."""
        assert self.leader is not None
        self.exhausted.append(self.leader.value)
        self._follows_collapses, self.leader = self.leader.status != COLLAPSED, None

    def revalue(self, rough: float, fine: float) -> None:
        """Note that the optimum of one value has proved to have another."""
        for values in self.arrivals, self.exhausted:
            values[:] = [fine if abs(value - rough) < SAME_OPTIMUM else value for value in values]

    def is_exhausted(self, optimum: Optimum, reach: float) -> bool:
        """Tell whether a run has been given up within ``reach`` of an optimum's value."""
        return any(abs(value - optimum.value) < reach for value in self.exhausted)

    def _promise(self, optimum: Optimum, bonus: float = 0.0) -> tuple[int, float]:
        """Rank leaders. Among many regimes, one that has collapsed can be put to better use."""
        kind, value = optimum.merit
        if optimum.status == COLLAPSED and self.regimes >= MANY_REGIMES and self._follows_collapses:
            kind, value = 1, value - _COLLAPSE_MARGIN
        return kind, value + bonus
