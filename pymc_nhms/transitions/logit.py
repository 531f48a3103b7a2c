"""Multinomial-logit transitions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable
from scipy.special import softmax

from pymc_nhms.chain.state_space import StateSpace, by_regime, to_states
from pymc_nhms.components.component import Context
from pymc_nhms.distributions.transition_matrices import logit_transition
from pymc_nhms.limits import check_count
from pymc_nhms.parameters.blocks import REGIME, TO_REGIME, Block, SimplexBlock
from pymc_nhms.parameters.links import LOGIT
from pymc_nhms.transitions.transition import Transition, parse_right_side

_FIRST_FLOOR = 0.01


class FloorBlock(Block):
    """Estimated floors, as logits against what is left of each row."""

    def natural(self, predictor: np.ndarray) -> np.ndarray:
        return softmax(np.insert(predictor, 0, 0.0, axis=-1), axis=-1)[..., 1:]

    def linked(self, natural: np.ndarray) -> np.ndarray:
        return np.log(natural) - np.log1p(-natural.sum(axis=-1, keepdims=True))


class Logit(Transition):
    """Moves whose log-odds against staying, log P(i to j) / P(i to i), are linear in the terms.

    Parameters
    ----------
    formula
        ``"~ terms"``. Row t drives the move into step t, so yesterday's z is ``lag(z, 1)``.
    floor
        Least probabilities f, so that P = f + (1 - row sums of f) times the logit model: a number,
        a (K, K) matrix or ``"estimated"``.
    order
        How many of the latest regimes the move depends on. Each history has its own coefficients.
    allowed
        A (K, K) mask. The other moves have probability zero and no parameters. Where staying is
        forbidden, the logits are against the first move allowed.
    moves
        The pairs ``(i, j)`` that the terms apply to; other moves keep only their intercept.
    """

    def __init__(
        self,
        formula: str = "~ 1",
        *,
        floor: ArrayLike | Literal["estimated"] = 0,
        order: int = 1,
        allowed: ArrayLike | None = None,
        moves: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        self.formulas = {"transition": parse_right_side(formula, type(self).__name__)}
        self.order = check_count("order", order)
        self.estimates_floor = isinstance(floor, str)
        if self.estimates_floor and floor != "estimated":
            raise ValueError(f"floor must be a number, a matrix or 'estimated', not {floor!r}.")
        self.floor = np.asarray(0 if self.estimates_floor else floor, float)
        self.allowed = None if allowed is None else np.asarray(allowed, bool)
        self.moves = None if moves is None else np.asarray(moves)
        self.is_linear = not (self.estimates_floor or self.floor.any())
        if self.order > 1 and not self.is_linear:
            raise ValueError("floor= is for chains of order 1.")
        if self.estimates_floor and (allowed is not None or not self.inputs):
            raise ValueError("floor='estimated' needs terms in the formula, and all moves allowed.")
        self.arguments: dict[str, Any] = {
            "formula": formula,
            "floor": None if self.is_linear else np.asarray(floor).tolist(),
            "order": self.order if self.order > 1 else None,
            "allowed": None if self.allowed is None else self.allowed.tolist(),
            "moves": None if self.moves is None else self.moves.tolist(),
        }

    @property
    def graph_key(self) -> tuple:
        return type(self), self.estimates_floor

    def allowed_moves(self, regimes: int) -> np.ndarray:
        if self.allowed is None:
            return super().allowed_moves(regimes)
        if self.allowed.shape != (regimes, regimes) or not self.allowed.any(axis=1).all():
            raise ValueError(f"allowed must be {regimes} by {regimes}, with a move in every row.")
        return self.allowed

    def possible_moves(self, regimes: int, blocks: Sequence[Block]) -> np.ndarray:
        after_some_history = by_regime(~blocks[0].is_ruled_out, regimes) > 0
        return after_some_history | (self._floor_matrix(regimes) > 0) | self.estimates_floor

    def blocks(self, context: Context) -> list[Block]:
        regimes, design = context.regimes, context.design(self.formulas["transition"])
        allowed, floor = self.allowed_moves(regimes), self._floor_matrix(regimes)
        reference = np.where(allowed.diagonal(), np.arange(regimes), allowed.argmax(axis=1))
        latest = StateSpace.of_histories(regimes, self.order).regime
        earlier = [f"{REGIME}_lag{lag}" for lag in range(self.order - 1, 0, -1)]
        logits = SimplexBlock.against(
            reference[latest], "transition", regimes, design,
            row_dims=(*earlier, REGIME), width_dim=TO_REGIME, floor=floor[latest],
        )  # fmt: skip
        is_slope = np.arange(len(design.names)) > 0
        if not design.has_intercept and (self.allowed is not None or self.moves is not None):
            raise ValueError("allowed= and moves= need a formula with an intercept.")
        logits = logits.holding(~self._with_terms(regimes)[latest, :, None] & is_slope, 0.0)
        logits = logits.holding(~allowed[latest, :, None], np.where(is_slope, 0.0, -np.inf))
        if self.estimates_floor:
            labels = {"link": LOGIT, "width_dim": TO_REGIME, "centre": np.log(_FIRST_FLOOR)}
            return [logits, FloorBlock.free("transition_floor", regimes, regimes, None, **labels)]
        if self.is_linear:
            return [logits]
        floors = Block.given("transition_floor", floor[..., None])
        return [logits, replace(floors, row_dims=(REGIME,), width_dim=TO_REGIME)]

    def _floor_matrix(self, regimes: int) -> np.ndarray:
        if self.floor.shape not in ((), (regimes, regimes)):
            raise ValueError(f"floor must be a number or a {regimes} by {regimes} matrix.")
        floor = self.floor * self.allowed_moves(regimes)
        if not ((floor >= 0).all() and (floor.sum(axis=1) < 1).all()):
            raise ValueError("floor must not be negative, and must sum to under 1 in each row.")
        return floor

    def _with_terms(self, regimes: int) -> np.ndarray:
        if self.moves is None:
            return np.ones((regimes, regimes), bool)
        is_pairs = self.moves.shape[1:] == (2,) and np.isin(self.moves, range(regimes)).all()
        if not is_pairs or (self.moves[:, 0] == self.moves[:, 1]).any():
            raise ValueError(f"moves must list pairs (i, j) of different regimes below {regimes}.")
        chosen = np.zeros((regimes, regimes), bool)
        chosen[tuple(self.moves.astype(int).T)] = True
        return chosen

    def graph(self, predictors: Sequence[TensorVariable], *data: TensorVariable) -> TensorVariable:
        if self.is_linear:
            return predictors[0]
        logits, floor = predictors[0].transpose(2, 0, 1), predictors[1][..., 0]
        if self.estimates_floor:
            floor = pt.exp(floor) / (1 + pt.exp(floor).sum(axis=1, keepdims=True))
        return pt.log(logit_transition(logits, floor)).transpose(1, 2, 0)

    def start_coefs(self, blocks: Sequence[Block], matrix: np.ndarray) -> list[np.ndarray]:
        logits, *floors = blocks
        assert isinstance(logits, SimplexBlock)
        logs = np.log(to_states(matrix, len(logits.index)))
        against = np.take_along_axis(logs, logits.reference[:, None], axis=1)
        return [logits.level(logs - against), *(floor.fixed + floor.centre for floor in floors)]
