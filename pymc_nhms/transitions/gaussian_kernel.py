"""Gaussian-kernel transitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from pymc_nhms.components.component import Context
from pymc_nhms.parameters.blocks import REGIME, TO_REGIME, Block, Reported, SimplexBlock
from pymc_nhms.parameters.links import LOGIT
from pymc_nhms.transitions.logit import Logit

COVARIATE, OTHER_COVARIATE = "transition_covariate", "transition_other_covariate"


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelBlock(SimplexBlock):
    """Logits, with the covariates' ``mean`` and ``covariance`` that turn them into q and mu."""

    mean: np.ndarray
    covariance: np.ndarray


class GaussianKernel(Logit):
    """Moves with P(i to j) proportional to q[i, j] N(x - centre; mu[i, j], covariance).

    The quadratic term cancels along a row, so this is :class:`Logit` in other coordinates. It is
    fitted as ``transition_coef``, and also reports ``transition_q`` (rows sum to 1),
    ``transition_mu`` (sums to 0 over destinations), ``transition_centre`` (the covariates' mean)
    and ``transition_covariance``.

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
        design, rows = context.design(self.formulas["transition"]), len(context.rows)
        covariance, names = self.covariance, design.names[1:]
        if covariance is None:
            # The root's first row holds the means, and the rest the variation about them.
            covariance = design.root[1:, 1:].T @ design.root[1:, 1:] * rows / max(rows - 1, 1)
        if len(covariance) != len(names):
            raise ValueError(f"covariance must have a row and a column for each of {names}.")
        (logits,) = super().blocks(context)
        return [KernelBlock(**vars(logits), mean=design.centre[1:], covariance=covariance)]

    def derived_coords(self, blocks: Sequence[Block]) -> Mapping[str, Sequence]:
        return dict.fromkeys((COVARIATE, OTHER_COVARIATE), blocks[0].terms[1:])

    def derived(
        self, blocks: Sequence[Block], coefs: Sequence[np.ndarray]
    ) -> Mapping[str, Reported]:
        block, draws = blocks[0], coefs[0].shape[:-3]
        assert isinstance(block, KernelBlock)
        slopes = coefs[0][..., 1:] - coefs[0][..., 1:].mean(axis=-2, keepdims=True)
        mu = slopes @ block.covariance
        q = softmax(block.typical(coefs[0]) + (slopes * mu).sum(axis=-1) / 2, axis=-1)
        centre, covariance = (
            np.broadcast_to(value, draws + value.shape) for value in (block.mean, block.covariance)
        )
        return {
            "transition_q": Reported((REGIME, TO_REGIME), q, LOGIT),
            "transition_mu": Reported((REGIME, TO_REGIME, COVARIATE), mu),
            "transition_centre": Reported((COVARIATE,), centre),
            "transition_covariance": Reported((COVARIATE, OTHER_COVARIATE), covariance),
        }


def _checked(covariance: ArrayLike) -> np.ndarray:
    matrix = np.atleast_2d(np.asarray(covariance, float))
    is_square = matrix.shape == (len(matrix), len(matrix)) and np.isfinite(matrix).all()
    if not (is_square and np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 0):
        raise ValueError("covariance must be a symmetric, positive definite matrix.")
    return matrix
