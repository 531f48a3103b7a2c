"""Many climbs of one likelihood, and the choice among their ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_nhms.distributions.maximise import Maximum, Objective, maximise
from pymc_nhms.distributions.verdict import Inspector

# What a climb must gain over the best regular maximum to be reported in its place.
THRESHOLD_MARGIN = 2.0  # if it runs to a limit
RARE_REGIME_MARGIN = 20.0  # if it has a narrow regime on few rows

_NOT_STRICT = (
    "it ran out of iterations, a parameter runs to a limit or is not identified, or the regimes "
    "are equal. Centre the covariates, or pass another start=, more starts= or a larger max_iter="
)
_COLLAPSED = "It has collapsed: try fewer regimes, a shared scale, heavier tails or more starts="
_THRESHOLD = (
    "The regime is a threshold of its inputs: use nhms.Threshold, or pm.find_MAP and a prior"
)


@dataclass(frozen=True)
class _End:
    maximum: Maximum
    problem: str = ""
    is_collapsed: bool = False
    is_excusable: bool = False


def starting_points(
    origin: np.ndarray, shifts: np.ndarray, pooled: Objective | None, n_obs: int
) -> np.ndarray:
    """Return the origin, and one more point for each row of ``shifts``, which lie within 1 of 0.

    Half of the shifts apply to the origin. The others apply to the maximum of ``pooled``, where
    every regime explains all the data, on the scale of one observation: units do not matter there.
    """
    points = origin + shifts
    if pooled is not None and len(shifts):
        alike = maximise(pooled, origin, max_iter=1000)
        if np.isfinite(alike.value):
            spread = np.where(alike.idle, 0.0, alike.scales * np.sqrt(n_obs))
            points[::2] = alike.point + spread * shifts[::2]
    return np.vstack([origin, points])


def search(
    objective: Objective,
    natural: Callable,
    inspectors: Sequence[Inspector],
    points: np.ndarray,
    max_iter: int,
) -> tuple[Maximum, str]:
    """Climb from each point; return the end to report, and what is wrong with it if anything."""
    with np.errstate(all="ignore"):
        matters = np.any([np.abs(objective(point)[1]) > 1e-6 for point in points], axis=0)
    maxima = [maximise(objective, point, max_iter, natural) for point in points]
    ends = [_judge(end, inspectors, matters) for end in maxima if np.isfinite(end.value)]

    def standing(end: _End) -> float:
        margin = RARE_REGIME_MARGIN if end.is_collapsed else THRESHOLD_MARGIN
        return end.maximum.value - margin * bool(end.problem)

    sound = [end for end in ends if not end.is_collapsed]
    best = max(
        [*sound, *(end for end in ends if end.is_excusable)] if sound else ends, key=standing
    )
    if not best.problem or (sound and best.is_excusable):
        return best.maximum, ""
    highest = max(ends, key=lambda end: end.maximum.value)
    problem = best.problem
    if highest.is_collapsed and highest is not best:
        problem += f". Another climb went higher, but {highest.problem}"
    return replace(best.maximum, converged=False, covariance=None), problem


def _judge(end: Maximum, inspectors: Sequence[Inspector], matters: np.ndarray) -> _End:
    # A parameter that has ceased to matter has run to a limit.
    is_strict = end.converged and not (end.idle & matters).any()
    faults = [inspector.collapse(end.point, is_strict) for inspector in inspectors]
    for fault, excusable in sorted(faults, key=lambda verdict: verdict[1]):
        if fault:
            return _End(end, f"{fault}. {_COLLAPSED}", True, excusable and is_strict)
    for inspector in inspectors:
        if limit := inspector.threshold_limit(end.point):
            return _End(end, f"{limit}. {_THRESHOLD}")
    return _End(end, "" if is_strict else _NOT_STRICT)
