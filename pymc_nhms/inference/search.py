"""Many starts, and the choice among the optima that they reach."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pymc_nhms.distributions.search import RARE_REGIME_MARGIN, THRESHOLD_MARGIN
from pymc_nhms.inference.attempts import Attempts
from pymc_nhms.inference.climb import (
    DEFAULT_MAX_ITER,
    FINE,
    OUT_OF_ITERATIONS,
    ROUGH,
    Climber,
    Optimum,
    climb,
)
from pymc_nhms.inference.starts import Starts
from pymc_nhms.inference.verdict import COLLAPSED, REGULAR, THRESHOLD_LIMIT
from pymc_nhms.inference.workers import count_workers, progress
from pymc_nhms.model.problem import Problem

# A rough climb toward a probability of zero can stop this far short.
SAME_OPTIMUM = 0.02
FEWEST_STARTS = 12
STARTS_PER_OPTIMUM = 7
_SECONDS_WITHOUT_BAR = 1.0


@dataclass(frozen=True, eq=False)
class Search:
    """The distinct optima met, the chosen one first and the rest by falling value."""

    optima: tuple[Optimum, ...]
    failed_starts: int = 0


def search(
    problem: Problem,
    *,
    starts: int | None = None,
    start: np.ndarray | None = None,
    rng: np.random.Generator,
    max_iter: int = DEFAULT_MAX_ITER,
    climber: Climber = climb,
    n_jobs: int | None = 1,
    progressbar: bool | None = False,
) -> Search:
    """Climb from ``start``, if given, and from starts of our own: ``starts`` in all.

    By default a given start is the only one, and otherwise the search goes on while new optima
    keep turning up.
    """
    is_single = start is not None or problem.spec.regimes == 1
    most = starts or (1 if is_single else _most_starts(problem))
    seed = int(rng.integers(2**63))
    attempts = Attempts(problem, climber, ROUGH if most > 1 else FINE, max_iter, seed, start)
    with progress("Fitting", most, progressbar, _SECONDS_WITHOUT_BAR) as advance:
        optima, failed = _explore(attempts, most, starts is None, count_workers(n_jobs), advance)
    if not optima:
        raise ValueError(
            f"The likelihood is zero at {'the start given' if most == 1 else 'every start'}. Do "
            "forbidden moves, fixed values or known regimes contradict the data?"
        )
    baseline = -np.inf
    if all(optimum.status == COLLAPSED for optimum in optima) and any(o.excusable for o in optima):
        baseline = _alike_regimes(attempts)
    best = choose(optima, baseline)
    # Polishing can turn an optimum into a collapse or a limit, and so change the choice.
    for _ in range(len(optima) if most > 1 else 0):
        if best.problem.startswith(OUT_OF_ITERATIONS):
            break
        optima[:] = [optimum for optimum in optima if optimum.coefs is not best.coefs]
        refined = climber(attempts.likelihood, best.coefs, FINE, max_iter) or best
        _record(optima, replace(refined, starts=best.starts))
        best = choose(optima, baseline)
        if abs(best.value - refined.value) < SAME_OPTIMUM:
            break
    others = sorted((o for o in optima if o.coefs is not best.coefs), key=lambda o: -o.value)
    return Search((best, *others), failed)


def _explore(
    attempts: Attempts, most: int, may_stop: bool, workers: int, advance: Callable[[], None]
) -> tuple[list[Optimum], int]:
    """Return the optima that the attempts reach, and the number that fail.

    Workers run ahead. What they made under a guide since replaced is made again, so that the
    result is that of one worker.
    """
    optima: list[Optimum] = []
    regimes, tried, failed, guide_value = attempts.problem.spec.regimes, 0, 0, np.inf
    while tried < most:
        numbers = range(tried, min(tried + max(2 * workers, FEWEST_STARTS), most))
        for found in attempts.make(numbers, min(workers, len(numbers))):
            tried, failed = tried + 1, failed + (found is None)
            if found is not None:
                _record(optima, found)
            advance()
            if may_stop and _is_enough(optima, tried, regimes):
                return optima, failed
            if regimes > 2 and tried >= FEWEST_STARTS and optima:
                best = choose(optima)
                if abs(best.value - guide_value) >= SAME_OPTIMUM:
                    attempts.guide, guide_value = best.coefs, best.value
                    break
    return optima, failed


def choose(optima: list[Optimum], baseline: float = -np.inf) -> Optimum:
    """Return the best regular optimum, unless a limit or a rare regime beats it by its margin.

    If all have collapsed, a rare regime must beat a finite ``baseline`` instead.
    """

    def best(candidates: Iterator[Optimum]) -> Optimum | None:
        return max(candidates, key=lambda optimum: optimum.value, default=None)

    chosen = best(o for o in optima if o.status == REGULAR)
    limit = best(o for o in optima if o.status == THRESHOLD_LIMIT)
    if chosen is None or (limit is not None and limit.value > chosen.value + THRESHOLD_MARGIN):
        chosen = limit
    rare = best(o for o in optima if o.excusable and o.converged)
    baseline = baseline if chosen is None else chosen.value
    if rare is not None and -np.inf < baseline < rare.value - RARE_REGIME_MARGIN:
        return replace(rare, status=REGULAR, problem="", excusable=False)
    return chosen or replace(rare or max(optima, key=lambda o: o.value), converged=False)


def _alike_regimes(attempts: Attempts) -> float:
    """Return the value reached with all the regimes alike, or -inf if they do not stay so."""
    problem = attempts.problem
    starts = Starts(problem, np.random.default_rng(attempts.seed))
    start = starts.from_weights(np.ones((problem.spec.regimes, len(problem.steps))))
    found = attempts.climber(attempts.likelihood, start, ROUGH, attempts.max_iter)
    return -np.inf if found is None or found.status == COLLAPSED else found.value


def _most_starts(problem: Problem) -> int:
    work = len(problem.steps) * problem.spec.layout.size
    return int(np.clip(3e7 / work, 2 * FEWEST_STARTS, 50 * problem.spec.regimes))


def _is_enough(optima: list[Optimum], tried: int, regimes: int) -> bool:
    """Stop when the starts agree, new optima have become rare, or the best has long stood."""
    if tried < FEWEST_STARTS or all(optimum.status == COLLAPSED for optimum in optima):
        return False
    hits = choose(optima).starts
    has_stood = hits >= 10 and tried >= 25 * regimes - 20
    return hits >= 0.8 * tried or has_stood or tried >= STARTS_PER_OPTIMUM * (1 + len(optima))


def _record(optima: list[Optimum], found: Optimum) -> None:
    for place, known in enumerate(optima):
        if abs(known.value - found.value) < SAME_OPTIMUM and known.status == found.status:
            better = found if found.value > known.value else known
            optima[place] = replace(better, starts=known.starts + found.starts)
            return
    optima.append(found)
