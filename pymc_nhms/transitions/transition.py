"""The base class of transitions."""

from collections.abc import Sequence

import numpy as np

from pymc_nhms.components.component import Component
from pymc_nhms.data.formulas import Formula, parse_formula
from pymc_nhms.parameters.blocks import Block


class Transition(Component):
    """The law of the next regime. Its ``graph`` returns logits (K ** order, K, steps or 1)."""

    static_shapes = True
    #: How many of the latest regimes the move depends on.
    order = 1
    #: Whether the first predictor is the logits already, so that there is nothing to compile.
    is_linear = False
    #: False if the data alone give the regime, which leaves no initial law to choose.
    is_hidden = True
    #: What the first block's predictor is called in printed equations.
    scale = "logit"

    def allowed_moves(self, regimes: int) -> np.ndarray:
        """Mark the moves (K, K) that can happen."""
        return np.ones((regimes, regimes), bool)

    def possible_moves(self, regimes: int, blocks: Sequence[Block]) -> np.ndarray:
        """Mark the :meth:`allowed_moves` that no value held in ``blocks`` rules out."""
        return self.allowed_moves(regimes)

    def start_coefs(self, blocks: Sequence[Block], matrix: np.ndarray) -> list[np.ndarray]:
        """Return coefficients that give roughly the constant, positive ``matrix`` (K, K)."""
        raise NotImplementedError


def parse_right_side(text: str, owner: str) -> Formula:
    """Parse a formula that may not have a response."""
    formula = parse_formula(text)
    if formula.responses:
        raise ValueError(f"{owner} takes a right-hand side alone, as in '~ x', not {text!r}.")
    return formula
