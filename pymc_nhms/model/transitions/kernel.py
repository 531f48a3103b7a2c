"""Gaussian-kernel transitions."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from pymc_nhms.model.blocks import REGIME, TO_REGIME, Block, Reported
from pymc_nhms.model.component import Context
from pymc_nhms.model.formulas import Design
from pymc_nhms.model.links import LOGIT
from pymc_nhms.model.transitions.logit import Logit

COVARIATE = "transition_covariate"


class GaussianKernel(Logit):
    """Moves with P(i to j) proportional to q[i, j] N(x - centre; mu[i, j], covariance).

    The quadratic term cancels along a row, so this is :class:`Logit` in other coordinates. It is
    fitted as ``transition_coef``, and also reports ``transition_q`` (rows sum to 1),
    ``transition_mu`` (sums to 0 over destinations) and ``transition_centre``, the covariates' mean.

    Parameters
    ----------
    formula
        ``"~ covariates"``. Row t drives the move into step t, so yesterday's z is ``lag(z, 1)``.
    covariance : (p, p), optional
        By default the covariates' sample covariance. It changes q and mu, never the likelihood.
    """

    def __init__(self, formula: str, covariance: ArrayLike | None = None) -> None:
        super().__init__(formula)
        if not self.inputs or () not in self.formulas["transition"].terms:
            raise ValueError(
                f"GaussianKernel needs covariates and an intercept, as in '~ x', not {formula!r}."
            )
        self.covariance = None if covariance is None else _checked(covariance)
        self.arguments = {
            "formula": formula,
            "covariance": None if self.covariance is None else self.covariance.tolist(),
        }

    def blocks(self, context: Context) -> list[Block]:
        names = context.design(self.formulas["transition"]).names[1:]
        if self.covariance is not None and len(self.covariance) != len(names):
            raise ValueError(f"covariance must have a row and a column for each of {names}.")
        return super().blocks(context)

    def derived_coords(self, blocks: Sequence[Block]) -> Mapping[str, Sequence]:
        return {COVARIATE: blocks[0].terms[1:]}

    def derived(
        self, blocks: Sequence[Block], coefs: Sequence[np.ndarray]
    ) -> Mapping[str, Reported]:
        design = blocks[0].design
        assert design is not None
        covariance = _sample_covariance(design) if self.covariance is None else self.covariance
        slopes = coefs[0][..., 1:] - coefs[0][..., 1:].mean(axis=-2, keepdims=True)
        mu = slopes @ covariance
        q = softmax(blocks[0].typical(coefs[0]) + (slopes * mu).sum(axis=-1) / 2, axis=-1)
        centre = np.broadcast_to(design.centre[1:], (*mu.shape[:-3], len(covariance)))
        return {
            "transition_q": Reported((REGIME, TO_REGIME), q, LOGIT),
            "transition_mu": Reported((REGIME, TO_REGIME, COVARIATE), mu),
            "transition_centre": Reported((COVARIATE,), centre),
        }


def _sample_covariance(design: Design) -> np.ndarray:
    """Return the covariance, with divisor n. The root's first row holds the means."""
    return design.root[1:, 1:].T @ design.root[1:, 1:]


def _checked(covariance: ArrayLike) -> np.ndarray:
    matrix = np.atleast_2d(np.asarray(covariance, float))
    is_square = matrix.shape == (len(matrix), len(matrix)) and np.isfinite(matrix).all()
    if not (is_square and np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 0):
        raise ValueError("covariance must be a symmetric, positive definite matrix.")
    return matrix
