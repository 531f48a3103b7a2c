"""A chain in continuous time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from pymc_nhms.components.component import Context
from pymc_nhms.data.formulas import parse_formula, quote
from pymc_nhms.data.tables.table import ELAPSED
from pymc_nhms.ops.exponential_op import Exponentials
from pymc_nhms.parameters.blocks import REGIME, TO_REGIME, Block, Reported
from pymc_nhms.parameters.links import LOG
from pymc_nhms.transitions.transition import ENTRY_SCALE, Transition, parse_right_side


@dataclass(frozen=True, eq=False, kw_only=True)
class RateBlock(Block):
    """Log rates. A constant is reported as the generator, whose rows sum to 0."""

    def natural(self, predictor: np.ndarray) -> np.ndarray:
        is_stay = np.eye(predictor.shape[-1], dtype=bool)
        rates = np.where(is_stay, 0.0, np.exp(predictor))
        return rates - is_stay * rates.sum(axis=-1, keepdims=True)

    def read(self, values: np.ndarray) -> np.ndarray:
        """Take any values on the diagonal, and any coefficients for a move that is forbidden."""
        is_idle = np.eye(len(self.index), dtype=bool) | (self.is_ruled_out & (not self.is_constant))
        return np.where(is_idle[..., None], self.fixed, super().read(values))


class Rates(Transition):
    """Moves at any moment, so that rows may lie any time apart: P = expm(Q * elapsed).

    The elapsed time comes from the model's ``time`` column. The fit reports ``rate``, the matrix Q
    or, with terms, ``rate_coef`` on the log scale and each term's ``hazard_ratio``.

    Parameters
    ----------
    formula
        ``"~ terms"`` for the log rates. Row t's terms hold over the interval that ends at row t, so
        a covariate from the last visit is ``lag(x, 1)``.
    allowed
        A (K, K) mask of the direct moves. Its diagonal is not read.
    exact
        The regimes whose moment of entry is seen, as a death's is. A row that is known to be in
        one of them is that moment.
    unit
        For dates, the time that rates are per, such as "D" or "365.25D". By default a day.
    """

    is_continuous = True

    def __init__(
        self,
        formula: str = "~ 1",
        *,
        allowed: ArrayLike | None = None,
        exact: int | Sequence[int] = (),
        unit: Any = None,
    ) -> None:
        self.formulas = {
            "rate": parse_right_side(formula, type(self).__name__),
            ELAPSED: parse_formula(f"0 + {quote(ELAPSED)}"),
        }
        self.allowed = None if allowed is None else np.asarray(allowed, bool)
        self.exact, self.unit = np.ravel(exact).tolist(), _read_unit(unit)
        self.arguments = {
            "formula": formula,
            "allowed": None if self.allowed is None else (1 * self.allowed).tolist(),
            "exact": self.exact,
            "unit": unit if unit is None or isinstance(unit, str) else str(self.unit),
        }

    def _direct(self, regimes: int) -> np.ndarray:
        if self.allowed is not None and self.allowed.shape != (regimes, regimes):
            raise ValueError(f"allowed must be {regimes} by {regimes}.")
        if regimes < 2:
            raise ValueError("Rates needs two regimes or more.")
        if not all(type(regime) is int and 0 <= regime < regimes for regime in self.exact):
            raise ValueError(f"exact must list regimes from 0 to {regimes - 1}, not {self.exact}.")
        return ~np.eye(regimes, dtype=bool) & (True if self.allowed is None else self.allowed)

    def allowed_moves(self, regimes: int) -> np.ndarray:
        return reachable(self._direct(regimes))

    def possible_moves(self, regimes: int, blocks: Sequence[Block]) -> np.ndarray:
        return reachable(~blocks[0].is_ruled_out)

    def blocks(self, context: Context) -> list[Block]:
        regimes, design = context.regimes, context.design(self.formulas["rate"])
        if not design.has_intercept:
            raise ValueError(
                "Rates needs a formula with an intercept, which takes the unit of time."
            )
        rows = context.rows[context.table.positions[context.rows] > 0]
        typical = np.median(context.table.columns[ELAPSED][rows]) if len(rows) else 1.0
        rates = RateBlock.free(
            "rate", regimes, regimes, design,
            link=LOG, width_dim=TO_REGIME, centre=-np.log(typical), may_vanish=True,
        )  # fmt: skip
        never = np.where(np.arange(len(design.names)) > 0, 0.0, -np.inf)
        rates = rates.holding(~self._direct(regimes)[..., None], never)
        rates = rates.holding(np.eye(regimes, dtype=bool)[..., None], 0.0)
        elapsed = context.design(self.formulas[ELAPSED])
        return [rates, Block.given("elapsed", np.ones((1, 1, 1)), elapsed)]

    def graph(self, predictors: Sequence[TensorVariable], *data: TensorVariable) -> TensorVariable:
        """Return logits (K, K, steps). Any ``data`` mark the exact entries (1, K, steps)."""
        log_rates, elapsed = predictors
        is_stay = np.eye(log_rates.type.shape[0], dtype=bool)[..., None]
        rates = pt.switch(is_stay, 0.0, pt.exp(log_rates))
        weights = Exponentials()(rates * elapsed)
        for enters in data:
            # The density of an entry stands in its column, too small to add to the row's total.
            # The other columns, which the known regime rules out, keep that total at 1.
            entering = pt.switch(enters, rates, 0.0).sum(axis=1)
            density = (weights * entering[None]).sum(axis=1, keepdims=True)
            others = pt.switch(enters, 0.0, weights + 1e-100 * enters.any(axis=1, keepdims=True))
            weights = pt.switch(
                enters, density / ENTRY_SCALE, others / others.sum(1, keepdims=True)
            )
        # The inner switch keeps the gradient finite at a probability of zero.
        is_zero = pt.eq(weights, 0)
        return pt.switch(is_zero, -np.inf, pt.log(pt.switch(is_zero, 1.0, weights)))

    def start_coefs(self, blocks: Sequence[Block], matrix: np.ndarray) -> list[np.ndarray]:
        return [blocks[0].level(np.log(matrix) + blocks[0].centre), blocks[1].fixed]

    def derived_coords(self, blocks: Sequence[Block]) -> Mapping[str, Sequence]:
        return {} if blocks[0].is_constant else {"hazard_ratio_term": blocks[0].terms[1:]}

    def derived(
        self, blocks: Sequence[Block], coefs: Sequence[np.ndarray]
    ) -> Mapping[str, Reported]:
        if blocks[0].is_constant:
            return {}
        with np.errstate(over="ignore"):
            ratios = np.exp(coefs[0][..., 1:])
        return {"hazard_ratio": Reported((REGIME, TO_REGIME, "hazard_ratio_term"), ratios, LOG)}


def reachable(direct: np.ndarray) -> np.ndarray:
    """Mark the regimes (K, K) that any number of ``direct`` moves lead to, none included."""
    return np.linalg.matrix_power(direct | np.eye(len(direct), dtype=bool), len(direct))


def _read_unit(unit: Any) -> pd.Timedelta | None:
    if unit is None:
        return None
    try:
        length = pd.Timedelta(f"1{unit}" if isinstance(unit, str) and unit.isalpha() else unit)
    except ValueError:
        length = pd.NaT
    if isinstance(unit, int | float) or not length > pd.Timedelta(0):
        raise ValueError(f"unit must be a length of time, such as 'h' or '365.25D', not {unit!r}.")
    return length
