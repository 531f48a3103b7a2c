"""The mode of the posterior, and the normal approximation there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_nhms.estimation.curvature import information_at
from pymc_nhms.estimation.maximisation import climb
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.priors import Prior
from pymc_nhms.search.optimiser import DEFAULT_MAX_ITER, FINE
from pymc_nhms.search.optimum import REGULAR, THRESHOLD_LIMIT, Optimum

# No direction is taken for wider than this many of the standard errors with known regimes.
_WIDEST = 30.0


@dataclass(frozen=True, eq=False)
class PosteriorClimber:
    """Climbs the likelihood times the ``prior``, as :func:`climb` does the likelihood."""

    prior: Prior

    def __call__(
        self,
        likelihood: Likelihood,
        coefs: np.ndarray,
        tolerance: float = FINE,
        max_iter: int = DEFAULT_MAX_ITER,
    ) -> Optimum | None:
        start = self.prior.supported(likelihood.layout.constrained(coefs))
        found = climb(likelihood, start, tolerance, max_iter, self.prior)
        if found is not None and found.status == THRESHOLD_LIMIT and found.converged:
            # Steeper slopes would raise the likelihood, but the prior holds them.
            return replace(found, status=REGULAR, problem="")
        return found


def with_rivals(optima: Sequence[Optimum], margin: float) -> list[Optimum]:
    """Return the first mode, and the regular ones less than ``margin`` below it in log density."""
    best, *others = optima
    regular = (o for o in others if o.status == REGULAR and o.converged)
    return [best, *(o for o in regular if o.value > best.value - margin)]


def laplace_axes(likelihood: Likelihood, prior: Prior, coefs: np.ndarray) -> np.ndarray:
    """Return independent directions (free, size) at a mode, each one standard deviation long."""
    return whitened(*information_at(likelihood, coefs, prior))[0]


def whitened(axes: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return new axes in which ``information`` is the identity, and the matrix that makes them."""
    curvatures, rotation = np.linalg.eigh(np.nan_to_num(information + information.T) / 2)
    # The symmetric root stays nearest to the parameters, whose tails differ.
    mixing = rotation / np.sqrt(np.maximum(np.abs(curvatures), _WIDEST**-2)) @ rotation.T
    return mixing @ axes, mixing
