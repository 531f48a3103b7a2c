"""Probit transitions between two regimes."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import ndtr, ndtri

from pymc_nhms.components.component import Context
from pymc_nhms.distributions.transition_matrices import probit_transition
from pymc_nhms.parameters.blocks import TO_REGIME, Block, SimplexBlock
from pymc_nhms.transitions.transition import Transition, parse_right_side

_STAYS = np.eye(2, dtype=bool)


class ProbitBlock(SimplexBlock):
    """The probits of leaving, off a diagonal of zeros."""

    def admits(self, coefs: np.ndarray) -> np.ndarray:
        return super().admits(-np.abs(coefs))

    def natural(self, predictor: np.ndarray) -> np.ndarray:
        return ndtr(np.where(_STAYS, -predictor[..., ::-1], predictor))

    def linked(self, natural: np.ndarray) -> np.ndarray:
        sums_to_one = np.isclose(natural.sum(axis=-1, keepdims=True), 1, rtol=0, atol=1e-6)
        return np.where(sums_to_one, np.where(_STAYS, 0.0, ndtri(natural)), np.nan)


class Probit(Transition):
    """Two regimes, each left with probability Phi(a linear function of the terms).

    Parameters
    ----------
    formula
        ``"~ terms"``. Row t drives the move into step t, so yesterday's z is ``lag(z, 1)``.
    """

    scale = "probit"

    def __init__(self, formula: str = "~ 1") -> None:
        self.formulas = {"transition": parse_right_side(formula, "Probit")}
        self.arguments = {"formula": formula}

    def blocks(self, context: Context) -> list[Block]:
        if context.regimes != 2:
            raise ValueError(f"Probit is for regimes=2, not {context.regimes}. Use Logit.")
        design = context.design(self.formulas["transition"])
        return [ProbitBlock.against(np.arange(2), "transition", 2, design, width_dim=TO_REGIME)]

    def possible_moves(self, regimes: int, blocks: Sequence[Block]) -> np.ndarray:
        return ~blocks[0].is_ruled_out

    def graph(self, predictors: Sequence[TensorVariable], *data: TensorVariable) -> TensorVariable:
        leaving = pt.stack([predictors[0][0, 1], predictors[0][1, 0]], axis=-1)
        # A probit that is fixed at an infinity would make every gradient NaN.
        is_certain = pt.isinf(leaving)
        logs = pt.log(probit_transition(pt.switch(is_certain, 0.0, leaving)))
        certain = pt.switch(pt.eq((leaving < 0)[..., None], _STAYS), np.float64(0), -np.inf)
        return pt.switch(is_certain[..., None], certain, logs).transpose(1, 2, 0)

    def start_coefs(self, blocks: Sequence[Block], matrix: np.ndarray) -> list[np.ndarray]:
        return [blocks[0].level(blocks[0].linked(matrix))]
