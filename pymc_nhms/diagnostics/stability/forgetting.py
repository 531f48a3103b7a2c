"""How fast the filter forgets the regime that it started from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from pymc_nhms.kernels.chain import Chain
from pymc_nhms.kernels.first_state import start_laws
from pymc_nhms.specification.problem import Problem

#: Filters this close, in total variation, count as the same.
FORGOTTEN = 1e-8


@dataclass(frozen=True, eq=False)
class Forgetting:
    """The effect of the regime before a chain's first row. With many chains, on the worst one.

    Attributes
    ----------
    rho : float
        1 - p_min / p_max over the fitted steps. After k steps, two filters differ by at most
        ``rho ** k``. It is 1, no bound, if some move between states is impossible.
    loglik_bound : float
        1 / (1 - rho) ** 2, the most by which the start can move a chain's log-likelihood.
    distance : pandas.Series
        The largest total variation distance between two filters, by the number of steps.
    steps : int or None
        The steps after which it stays under 1e-8, or None if the data end before that.
    observed_rate : float
        The factor by which it falls in a step, as a geometric mean up to then.
    loglik_effect : float
        The range of a chain's log-likelihood over the starting regimes.
    """

    rho: float
    loglik_bound: float
    distance: pd.Series
    steps: int | None
    observed_rate: float
    loglik_effect: float

    def lines(self) -> list[tuple[str, str]]:
        """Return the findings as (label, text) lines."""
        rho = f"1 - {self.loglik_bound**-0.5:.2g}" if self.rho > 0.999 else f"{self.rho:.3g}"
        bound = f"rho = {rho}" if np.isfinite(self.loglik_bound) else "none"
        seen = (
            "not within the data" if self.steps is None else f"complete after {self.steps} step(s)"
        )
        return [
            ("Forgetting", f"{seen}, at a rate of {self.observed_rate:.3g} (bound: {bound})"),
            (
                "Effect of start",
                f"{self.loglik_effect:.3g} on the log-likelihood (bound: {self.loglik_bound:.3g})",
            ),
        ]


def forgetting(problem: Problem, chain: Chain) -> Forgetting:
    """Filter the data of ``chain`` from each regime in turn, and compare with the bounds."""
    spec, starts, logits = problem.spec, chain.starts, chain.log_transition
    logs = log_softmax(logits, axis=1)
    ratio = np.exp(logs.min() - logs.max()) if spec.states == spec.regimes else np.float64(0)
    if not spec.transition.component.is_hidden:
        # The data alone give the regime.
        ratio = np.float64(1)
    filters, logliks = [], []
    for state in spec.state_space.held:
        laws = np.empty((len(starts), spec.states))
        start_laws(logits, starts, np.full(len(starts), state), chain.log_initial, laws)
        started = Chain(chain.log_emission, logits, laws, starts, normalise=True)
        # A start that known regimes or forbidden moves rule out has no filter.
        if np.isfinite(started.terms()).all():
            filters.append(started.filtered())
            logliks.append(np.add.reduceat(started.terms(), starts))
    apart, distance = np.zeros(len(problem.steps)), np.zeros(problem.steps.lengths.max())
    for place, one in enumerate(filters):
        for other in filters[:place]:
            np.maximum(apart, np.abs(one - other).sum(axis=0) / 2, out=apart)
    np.maximum.at(distance, np.arange(len(apart)) - starts.repeat(problem.steps.lengths), apart)
    remembered = int(np.flatnonzero(distance >= FORGOTTEN).max(initial=-1)) + 1
    steps = min(remembered + 1, len(distance))
    with np.errstate(divide="ignore", over="ignore"):
        bound = float(ratio**-2.0)
    return Forgetting(
        float(1 - ratio),
        bound,
        pd.Series(distance, pd.RangeIndex(1, len(distance) + 1, name="steps"), name="distance"),
        steps if remembered < len(distance) else None,
        float(distance[steps - 1] ** (1 / steps)),
        float(np.ptp(logliks, axis=0).max()) if logliks else np.nan,
    )
