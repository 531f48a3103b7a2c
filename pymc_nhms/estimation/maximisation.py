"""Maximising a formula model's likelihood or posterior from one start."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_nhms.components.capping import Capping, capped_block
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


class CappedObjective(Objective):
    """Another objective in the coordinates of :mod:`pymc_nhms.components.capping`."""

    def __init__(self, inner: Objective, capping: Capping, owners: np.ndarray) -> None:
        self.inner, self.capping, self._owners = inner, capping, owners[capping.own]
        self.rows, self.basis = inner.rows, inner.basis

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        coefs, slopes = self.capping.to_coefs(point)
        if not np.isfinite(slopes).all():
            return np.nan, np.zeros(len(point))
        value, gradient = self.inner.evaluate(coefs)
        through, gradient[self.capping.own] = slopes * gradient[self.capping.own], 0.0
        gradient[self.capping.inputs] += through
        return value, gradient

    def survey(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient = self.evaluate(point)
        gradient, (coefs, slopes) = gradient @ self.basis, self.capping.to_coefs(point)
        sizes, own = self.inner.survey(coefs)[2], self.capping.inputs == self.capping.own
        sizes[self._owners] = np.minimum(sizes[self._owners] / slopes[own], 1.0)
        return value, gradient, sizes

    def unseen_widths(self, point: np.ndarray) -> np.ndarray:
        return self.inner.unseen_widths(self.capping.to_coefs(point)[0])

    def judged(self, found: Optimum, is_level: bool) -> Optimum:
        moved = replace(found, coefs=self.capping.to_coefs(found.coefs)[0])
        return replace(self.inner.judged(moved, is_level), coefs=found.coefs)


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
        objective: Objective = FormulaObjective(likelihood, self.prior)
        parts = () if self.by_em else filter(capped_block, likelihood.problem.spec.parts)
        cappings = [Capping(part, likelihood.layout) for part in parts]
        for capping in cappings:
            objective = CappedObjective(objective, capping, likelihood.layout.owner)
            start = capping.to_point(start)
        found = maximise(objective, start, max(tolerance, self.finest), max_iter, ascend)
        for capping in cappings:
            found = found and replace(found, coefs=capping.to_coefs(found.coefs)[0])
        if self.prior and found and found.status == THRESHOLD_LIMIT and found.converged:
            # Steeper slopes would raise the likelihood, but the prior holds them.
            return replace(found, status=REGULAR, problem="")
        return found
