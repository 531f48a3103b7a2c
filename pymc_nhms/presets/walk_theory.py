"""What the law of an environment implies for a random walk in it: its paths and its speed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy.special import expit, softmax

from pymc_nhms.limits import MAX_ROWS, MAX_STATES, check_count
from pymc_nhms.transitions.environment import grid_logits, grid_nodes

_CONTINUOUS = "logit_mean", "logit_sd", "correlation"
# Far finer and wider than a fit needs, since no likelihood is computed on it.
_FINE_GRID = 401


class Sites(NamedTuple):
    """An environment: its ``support`` (K,), ``matrix`` (K, K) and stationary ``law`` (K,)."""

    support: np.ndarray
    matrix: np.ndarray
    law: np.ndarray


def checked_support(support: Any) -> np.ndarray:
    """Return the probabilities of a step to the right, which must be distinct."""
    values = np.atleast_1d(np.asarray(support, float))
    if values.size > MAX_STATES:
        raise ValueError(f"support has {values.size:,} values; the limit is {MAX_STATES:,}.")
    is_inside = values.ndim == 1 and len(values) and ((values > 0) & (values < 1)).all()
    if not is_inside or len(np.unique(values)) < len(values):
        raise ValueError(f"support must hold different numbers between 0 and 1, not {support!r}.")
    return values


def sites_of(params: Mapping[Any, Any], nodes: int = _FINE_GRID) -> Sites:
    """Read parameters as a random-walk fit reports them."""
    names = set(params) if isinstance(params, Mapping) else set()
    if names.issuperset(_CONTINUOUS):
        mean, sd, correlation = (np.asarray(params[name], float) for name in _CONTINUOUS)
        if not (np.isfinite(mean) and 0 < sd < np.inf and abs(correlation) < 1):
            raise ValueError("logit_sd must be above 0, and correlation between -1 and 1.")
        grid = grid_nodes(nodes)
        logits = grid_logits(grid[:, None, None], correlation)[:, :, 0]
        support = expit(mean + sd * grid).clip(1e-300, 1 - 1e-16)
        # The chain is reversible, which gives its law without a solve, accurate in the tails.
        law = np.exp(logits).sum(axis=1) * np.exp(-(grid**2) / 2)
        return Sites(support, softmax(logits, axis=1), law / law.sum())
    if not names.issuperset({"support", "environment"}):
        raise ValueError(
            f"params must be like a random walk's fit.params: support and environment, or "
            f"{', '.join(_CONTINUOUS)}."
        )
    support, matrix = checked_support(params["support"]), np.asarray(params["environment"], float)
    count = len(support)
    is_shaped = matrix.shape in ((count,), (count, count))
    if not (is_shaped and (matrix >= 0).all() and np.allclose(matrix.sum(axis=-1), 1, 0, 1e-6)):
        raise ValueError(
            f"environment must be {count} weights or a {count} by {count} matrix, with "
            "probabilities that sum to 1 in each row."
        )
    matrix = np.broadcast_to(matrix, (count, count))
    try:
        law = np.linalg.solve(np.eye(count) - matrix.T + 1, np.ones(count)).clip(0)
    except np.linalg.LinAlgError:
        raise ValueError("environment must have one stationary law only.") from None
    return Sites(support, matrix, law)


@dataclass(frozen=True)
class WalkSpeed:
    """Where a walk goes in the long run, and how fast. Below, r = (1 - w) / w at a site.

    Attributes
    ----------
    direction : str
        "right" or "left" if the walk is transient, and "recurrent" otherwise.
    mean_log_odds : float
        E log r, which is negative for a walk that goes right.
    radius : float
        The spectral radius of Q diag(r), or with 1 / r for a walk that goes left. The speed is not
        zero only if this is under 1.
    steps_per_site : float
        The limit of the steps taken over the sites gained, which may be infinite.
    """

    direction: str
    mean_log_odds: float
    radius: float
    steps_per_site: float

    @property
    def transient(self) -> bool:
        """Whether the walk leaves every site for good."""
        return self.direction != "recurrent"

    @property
    def speed(self) -> float:
        """Sites gained per step: negative to the left."""
        return (-1 if self.direction == "left" else 1) / self.steps_per_site

    def __str__(self) -> str:
        odds = f"E log r = {self.mean_log_odds:.4g}"
        if not self.transient:
            return f"Recurrent ({odds})."
        pace = f"at {self.steps_per_site:.5g} steps per site" if self.speed else "at zero speed"
        radius = f"spectral radius {self.radius:.4g}"
        return f"Transient to the {self.direction} ({odds}), {pace} ({radius})."


def walk_speed(params: Mapping[Any, Any]) -> WalkSpeed:
    """Return the verdict on transience and speed, for ``params`` like a random walk's."""
    support, matrix, law = sites_of(params)
    odds = (1 - support) / support
    drift = float(law @ np.log(odds))
    direction = "recurrent" if abs(drift) < 1e-12 else "right" if drift < 0 else "left"
    odds = 1 / odds if direction == "left" else odds
    radius, steps = float(np.abs(np.linalg.eigvals(matrix * odds)).max()), np.inf
    if radius < 1 and direction != "recurrent":
        returns = np.linalg.solve(np.eye(len(law)) - matrix * odds, np.ones(len(law)))
        steps = float(1 + 2 * (law * odds) @ returns)
    return WalkSpeed(direction, drift, radius, steps)


def simulate_walk(
    params: Mapping[Any, Any],
    sites: int,
    *,
    seed: int | np.random.Generator | None = None,
    max_steps: int = MAX_ROWS,
) -> np.ndarray:
    """Draw an environment, and a walk in it from 0 until it first reaches ``sites``.

    Parameters
    ----------
    params
        Like ``fit.params``: ``support`` and ``environment``, or ``logit_mean``, ``logit_sd`` and
        ``correlation``.
    sites
        Where the walk ends.
    seed
        Anything that ``numpy.random.default_rng`` takes.
    max_steps
        The walk may never arrive; past this many steps that is an error.

    Returns
    -------
    (steps + 1,) integers
        The positions.
    """
    sites, max_steps = check_count("sites", sites), check_count("max_steps", max_steps)
    if max(sites, max_steps) > 10 * MAX_ROWS:
        raise ValueError(f"sites and max_steps may be at most {10 * MAX_ROWS:,}.")
    support, matrix, law = sites_of(params)
    backwards = law * matrix.T / np.maximum(law, 1e-300)[:, None]
    totals = (np.cumsum(p, axis=-1)[..., :-1].copy() for p in (law, matrix, backwards))
    steps, end = _walk(support, *totals, sites, max_steps, np.random.default_rng(seed))
    if end < sites:
        raise ValueError(
            f"The walk had not reached site {sites:,} after max_steps={max_steps:,}. "
            f"{walk_speed(params)}"
        )
    return np.cumsum(steps, dtype=np.int64)


@numba.njit(cache=True, nogil=True)
def _walk(
    support: np.ndarray,
    first: np.ndarray,
    forwards: np.ndarray,
    backwards: np.ndarray,
    sites: int,
    max_steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, int]:
    """Return a zero and the steps, and where they end. A site is drawn at its first visit."""
    # Memory that is never touched costs nothing. Sites below 0 count back from the end.
    steps, states = np.empty(max_steps + 1, np.int8), np.empty(max_steps + 1, np.int16)
    steps[0], states[0] = 0, np.searchsorted(first, rng.random())
    site = lowest = highest = taken = 0
    while site < sites and taken < max_steps:
        state, taken = states[site], taken + 1
        steps[taken] = 1 if rng.random() < support[state] else -1
        site += steps[taken]
        if site > highest:
            highest, states[site] = site, np.searchsorted(forwards[state], rng.random())
        elif site < lowest:
            lowest, states[site] = site, np.searchsorted(backwards[state], rng.random())
    return steps[: taken + 1], site
