"""Many starts, and the choice among the optima that they reach."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from rich.progress import track

from pymc_nhms.inference.climb import DEFAULT_MAX_ITER, FINE, ROUGH, Optimum, climb
from pymc_nhms.inference.starts import Starts
from pymc_nhms.inference.verdict import COLLAPSED, REGULAR, THRESHOLD_LIMIT
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.problem import Problem

type Climber = Callable[[Likelihood, np.ndarray, float, int], Optimum | None]
"""From a start, a tolerance and the most iterations to an optimum, as :func:`climb`."""

# A rough climb toward a probability of zero can stop this far short.
SAME_OPTIMUM = 0.02
THRESHOLD_MARGIN = 2.0
RARE_REGIME_MARGIN = 20.0
FEWEST_STARTS = 12
STARTS_PER_OPTIMUM = 7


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
    progressbar: bool = False,
) -> Search:
    """Climb from ``start``, if given, and from starts of our own: ``starts`` in all.

    By default a given start is the only one, and otherwise the search goes on while new optima
    keep turning up.
    """
    likelihood = Likelihood(problem)
    is_single = start is not None or problem.spec.regimes == 1
    most = starts or (1 if is_single else _most_starts(problem))
    optima: list[Optimum] = []
    points, failed = _points(likelihood, start, rng, optima), 0
    for tried in track(range(1, most + 1), "Fitting") if progressbar else range(1, most + 1):
        found = climber(likelihood, next(points), ROUGH if most > 1 else FINE, max_iter)
        if found is None:
            failed += 1
        else:
            _record(optima, found)
        if starts is None and _is_enough(optima, tried, problem.spec.regimes):
            break
    if not optima:
        raise ValueError(
            f"The likelihood is zero at {'the start given' if most == 1 else 'every start'}. Do "
            "forbidden moves, fixed values or known regimes contradict the data?"
        )
    baseline = -np.inf
    if all(optimum.status == COLLAPSED for optimum in optima) and any(o.excusable for o in optima):
        baseline = _alike_regimes(likelihood, climber, rng, max_iter)
    best = choose(optima, baseline)
    # Polishing can turn an optimum into a collapse or a limit, and so change the choice.
    for _ in range(len(optima) if most > 1 else 0):
        optima[:] = [optimum for optimum in optima if optimum.coefs is not best.coefs]
        refined = climber(likelihood, best.coefs, FINE, max_iter) or best
        _record(optima, replace(refined, starts=best.starts))
        best = choose(optima, baseline)
        if abs(best.value - refined.value) < SAME_OPTIMUM:
            break
    others = sorted((o for o in optima if o.coefs is not best.coefs), key=lambda o: -o.value)
    return Search((best, *others), failed)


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


def _alike_regimes(
    likelihood: Likelihood, climber: Climber, rng: np.random.Generator, max_iter: int
) -> float:
    """Return the value reached with all the regimes alike, or -inf if they do not stay so."""
    problem = likelihood.problem
    start = Starts(problem, rng).from_weights(np.ones((problem.spec.regimes, len(problem.steps))))
    found = climber(likelihood, start, ROUGH, max_iter)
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


def _points(
    likelihood: Likelihood,
    start: np.ndarray | None,
    rng: np.random.Generator,
    optima: list[Optimum],
) -> Iterator[np.ndarray]:
    """Yield fresh starts and, after the first few, others near the best of ``optima`` so far."""
    if start is not None:
        yield start
    starts = Starts(likelihood.problem, rng)
    for number, fresh in enumerate(starts, 1):
        yield fresh
        if number >= FEWEST_STARTS and starts.regimes > 2 and optima:
            yield starts.near(likelihood.smoothed(choose(optima).coefs))


def _record(optima: list[Optimum], found: Optimum) -> None:
    for place, known in enumerate(optima):
        if abs(known.value - found.value) < SAME_OPTIMUM and known.status == found.status:
            better = found if found.value > known.value else known
            optima[place] = replace(better, starts=known.starts + found.starts)
            return
    optima.append(found)
