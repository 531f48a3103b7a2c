"""Many climbs, until the best optimum has been reached again and nothing new turns up."""

from collections.abc import Callable
from dataclasses import replace

from pymc_nhms.search.attempts import Attempts
from pymc_nhms.search.guesses import MANY_REGIMES
from pymc_nhms.search.optimiser import FINE, OUT_OF_ITERATIONS
from pymc_nhms.search.optimum import (
    COLLAPSED,
    ODD_VALUES,
    REGULAR,
    Optimum,
    Search,
    choose,
    ranked,
    record,
)
from pymc_nhms.search.runs import Runs
from pymc_nhms.threads import one_blas_thread

FEWEST_STARTS = 12
STARTS_PER_OPTIMUM = 7
# So many regular optima, this close below the best, make a crowd.
_CROWD, _CLOSE = 3, 1.0
# A run that ends this close to the best confirms it.
_CONFIRMING = 0.5
# A collapse onto outliers or a tied value that gains this much is worth a warning.
_NOTABLE_GAIN = 20.0


def most_starts(rows: int, parameters: int, regimes: int) -> int:
    """Return the default limit on the number of starts, which is lower on large data."""
    least = 2 * FEWEST_STARTS if regimes < MANY_REGIMES else 40 + 6 * regimes
    return int(max(min(3e7 / (rows * parameters), 50 * regimes), least))


@one_blas_thread()
def best_of(
    attempts: Attempts, may_stop: bool, workers: int = 1, advance: Callable[[], None] = lambda: None
) -> Search:
    """Make the attempts, or as many as are of use if it ``may_stop``, and polish the best.

    Workers run ahead. What they made under a guide since replaced is made again, so that the
    result is that of one worker.
    """
    progress, most = _Progress(attempts), attempts.most
    while progress.tried < most:
        guide, first = attempts.guide, progress.tried
        numbers = range(first, min(first + max(2 * workers, FEWEST_STARTS), most))
        for found in attempts.make(numbers, min(workers, len(numbers))):
            progress.add(found)
            advance()
            if may_stop and progress.is_enough():
                progress.polish()
                if progress.is_enough():
                    return progress.result()
            if attempts.guide is not guide:
                break
    if not progress.optima:
        where = "the start given" if most == 1 else "every start"
        raise ValueError(
            f"The likelihood is zero at {where}. Do forbidden moves, fixed values or known regimes "
            "contradict the data?"
        )
    if most > 1:
        progress.polish()
    return progress.result()


class _Progress:
    """The optima that the attempts have reached so far."""

    def __init__(self, attempts: Attempts) -> None:
        self.attempts, self.runs = attempts, Runs(attempts.regimes)
        self.optima: list[Optimum] = []
        self._polished: list[Optimum] = []
        self.tried = self.failed = 0

    def add(self, found: Optimum | None) -> None:
        """Take in the end of the next climb, and choose the guide for those after it."""
        attempts, runs = self.attempts, self.runs
        runs.add(found, attempts.is_guided(self.tried))
        self.tried, self.failed = self.tried + 1, self.failed + (found is None)
        if found is not None:
            record(self.optima, found)
            self._lift_handicaps()
        if runs.leader is not None and attempts.has_failed_enough(runs.setbacks):
            runs.give_up()
        guide = runs.guide(self.tried) if self._needs_guide() else None
        if guide is None or attempts.guide is None or guide.point is not attempts.guide.point:
            attempts.guide = guide

    def _lift_handicaps(self) -> None:
        """Few starts come upon a chance alignment of rows, so what most of them reach is none."""
        most = max(self.tried, FEWEST_STARTS) / 2
        self.optima = [
            replace(o, handicap=0.0) if o.handicap and self._witnesses(o) > most else o
            for o in self.optima
        ]

    def _needs_guide(self) -> bool:
        if self.tried < FEWEST_STARTS or not self.attempts.judges or self.attempts.regimes == 1:
            return False
        # With two regimes new starts do better, unless nearly each finds an optimum of its own.
        lone = sum(o.starts == 1 and o.status != COLLAPSED for o in self.optima)
        is_rugged = lone >= FEWEST_STARTS / 2 and self._witnesses(choose(self.optima)) < 2
        return self.attempts.regimes > 2 or is_rugged

    def _witnesses(self, best: Optimum) -> int:
        """Count the times that an optimum was reached without starting from it."""
        near = sum(abs(value - best.value) < _CONFIRMING for value in self.runs.arrivals)
        return min(best.starts, near)

    def is_enough(self) -> bool:
        """Stop when the starts agree, new optima have become rare, or the best has long stood."""
        optima, tried, regimes = self.optima, self.tried, self.attempts.regimes
        if tried < FEWEST_STARTS or not optima or (best := choose(optima)).status == COLLAPSED:
            return False
        if (witnesses := self._witnesses(best)) >= 0.8 * tried:
            return True
        if witnesses < 2 or (regimes > 2 and not self.runs.is_exhausted(best, _CONFIRMING)):
            return False
        if regimes >= MANY_REGIMES and witnesses >= 3 and tried >= 3 * FEWEST_STARTS:
            return True
        # Among many optima of nearly one height, standing long means little.
        rivals = sum(o.status == REGULAR and 0 < best.value - o.value < _CLOSE for o in optima)
        has_stood = best.starts >= 10 and tried >= 25 * regimes - 20 and rivals < _CROWD
        return has_stood or tried >= STARTS_PER_OPTIMUM * (1 + len(optima))

    def polish(self) -> None:
        """Climb on from the best optimum, and from the next if that one proves unsound."""
        for _ in range(len(self.optima)):
            best = choose(self.optima)
            is_polished = any(best.coefs is optimum.coefs for optimum in self._polished)
            if is_polished or best.problem.startswith(OUT_OF_ITERATIONS):
                return
            refined = self.attempts.optimise(best.coefs, FINE) or best
            self.optima.remove(best)
            self._polished.append(refined)
            record(self.optima, replace(refined, starts=best.starts))
            self.runs.revalue(best.value, refined.value)
            self._lift_handicaps()

    def result(self) -> Search:
        """Return the optima, with whatever is known against the best."""
        optima, best, cautions = self.optima, choose(self.optima), []
        if best.status == COLLAPSED or not self.attempts.is_checked:
            return Search(ranked(optima, best), self.failed)
        odd = [o for o in optima if o.is_in_data and o.converged]
        odd = [o for o in odd if o.value > best.value + _NOTABLE_GAIN]
        for equal in filter(
            None, (judge.equal_regimes(best.coefs) for judge in self.attempts.judges)
        ):
            merged = replace(best, converged=False, problem=equal)
            optima = [merged if optimum is best else optimum for optimum in optima]
            # If there is an odd regime, the data have none but that one.
            return Search(ranked(optima, choose(odd) if odd else merged), self.failed)
        if odd:
            cautions.append(
                f"A much higher optimum was set aside: {choose(odd).problem}. {ODD_VALUES}"
            )
        if self.tried > FEWEST_STARTS and self._witnesses(best) < 2:
            cautions.append(
                f"In {self.tried} starts the search came upon this optimum only once, so there may "
                "be higher ones. Try more starts=, or a model with fewer regimes or terms."
            )
        return Search(ranked(optima, best), self.failed, " ".join(cautions))
