"""Maximising a formula model's likelihood or posterior from one start."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_nhms.estimation.em import Ascent
from pymc_nhms.estimation.inspection import inspector_of
from pymc_nhms.estimation.scaling import step_sizes
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.priors import Prior
from pymc_nhms.search.objective import Differentiable, Objective, gradient_differences
from pymc_nhms.search.optimiser import DEFAULT_MAX_ITER, FINE, maximise
from pymc_nhms.search.optimum import REGULAR, THRESHOLD_LIMIT, Optimum


class FormulaObjective(Objective):
    """The log-likelihood from compiled pieces, plus any ``penalty``, such as a log prior."""

    def __init__(self, likelihood: Likelihood, penalty: Differentiable | None = None) -> None:
        self.likelihood, self.penalty = likelihood, penalty
        self.rows, self.basis = len(likelihood.terms), likelihood.layout.basis
        self.smoothed = np.empty((likelihood.problem.spec.states, self.rows))

    def evaluate(
        self, point: np.ndarray, smoothed: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        value, gradient = self.likelihood.value(point), self.likelihood.gradient(smoothed)
        if self.penalty is None:
            return value, gradient
        extra, extra_gradient = self.penalty(point)
        return value + extra, gradient + extra_gradient

    def survey(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient = self.evaluate(point, self.smoothed)
        return value, gradient @ self.basis, step_sizes(self.likelihood, point, self.smoothed)

    def hessian_product(self, point: np.ndarray, directions: np.ndarray) -> np.ndarray:
        products = self.likelihood.hessian_product(point, directions)
        if self.penalty is None:
            return products
        return products + gradient_differences(self.penalty, point, directions)

    def unseen_widths(self, point: np.ndarray) -> np.ndarray:
        if self.penalty is not None:
            return np.empty(0, int)
        return inspector_of(self.likelihood).unseen_widths(self.smoothed)

    def judged(self, found: Optimum, is_level: bool) -> Optimum:
        return inspector_of(self.likelihood).judged(found, self.smoothed, is_level)


@dataclass(frozen=True, eq=False)
class Estimator:
    """A method of estimation: of the likelihood, or with a ``prior`` of the posterior.

    It never works to a tolerance under ``finest``.
    """

    prior: Prior | None = None
    by_em: bool = False
    finest: float = 0.0

    def __call__(
        self,
        likelihood: Likelihood,
        coefs: np.ndarray,
        tolerance: float = FINE,
        max_iter: int = DEFAULT_MAX_ITER,
    ) -> Optimum | None:
        """Return the optimum above ``coefs``, or None if the likelihood there is zero."""
        start = likelihood.layout.constrained(coefs)
        start = start if self.prior is None else self.prior.supported(start)
        ascend = Ascent(likelihood.problem) if self.by_em else None
        objective = FormulaObjective(likelihood, self.prior)
        found = maximise(objective, start, max(tolerance, self.finest), max_iter, ascend)
        if self.prior and found and found.status == THRESHOLD_LIMIT and found.converged:
            # Steeper slopes would raise the likelihood, but the prior holds them.
            return replace(found, status=REGULAR, problem="")
        return found
