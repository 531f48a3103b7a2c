"""Climbing a formula model's likelihood from one start."""

from collections.abc import Callable

import numpy as np

from pymc_nhms.estimation.inspection import inspector_of
from pymc_nhms.estimation.scaling import step_sizes
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.search.optimiser import DEFAULT_MAX_ITER, FINE, climb_surface
from pymc_nhms.search.optimum import Optimum

type LogPrior = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From coefficients to a term added to the log-likelihood, and its gradient."""

type Climber = Callable[[Likelihood, np.ndarray, float, int], Optimum | None]
"""From a start, a tolerance and the most iterations to an optimum, as :func:`climb`."""


def climb(
    likelihood: Likelihood,
    coefs: np.ndarray,
    tolerance: float = FINE,
    max_iter: int = DEFAULT_MAX_ITER,
    log_prior: LogPrior | None = None,
    ascend: Callable | None = None,
) -> Optimum | None:
    """Maximise the likelihood, plus any ``log_prior``, as :func:`climb_surface` does."""
    surface, start = _Surface(likelihood, log_prior), likelihood.layout.constrained(coefs)
    return climb_surface(surface, start, tolerance, max_iter, ascend)


class _Surface:
    def __init__(self, likelihood: Likelihood, log_prior: LogPrior | None) -> None:
        self.likelihood, self.log_prior = likelihood, log_prior
        self.inspector = inspector_of(likelihood)
        self.rows, self.basis = len(likelihood.terms), likelihood.layout.basis
        self.smoothed = np.empty((likelihood.problem.spec.states, self.rows))

    def evaluate(
        self, point: np.ndarray, smoothed: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        value, gradient = self.likelihood.value(point), self.likelihood.gradient(smoothed)
        if self.log_prior is None:
            return value, gradient
        extra, extra_gradient = self.log_prior(point)
        return value + extra, gradient + extra_gradient

    def survey(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray] | None:
        value, gradient = self.evaluate(point, self.smoothed)
        gradient = gradient @ self.basis
        if not np.isfinite(value + gradient.sum()):
            return None
        sizes = step_sizes(self.likelihood, point, self.smoothed)
        if self.log_prior is None:
            sizes[self.inspector.unseen_widths(self.smoothed)] = 0.0
        return value, gradient, sizes

    def judged(self, found: Optimum, is_level: bool) -> Optimum:
        return self.inspector.judged(found, self.smoothed, is_level)
