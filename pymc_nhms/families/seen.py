"""The emission of a chain that is seen: the regime's own number."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.components.component import Context
from pymc_nhms.data.formulas import quote
from pymc_nhms.data.tables import Table
from pymc_nhms.families.density import Predictors
from pymc_nhms.families.outcomes import Categorical
from pymc_nhms.parameters.blocks import REGIME, Block


class Seen(Categorical):
    """Stands in for a missing ``emission``, so that simulations and forecasts have the column."""

    def __init__(self, known: str, regimes: int) -> None:
        super().__init__(f"{quote(known)} ~ 1", levels=range(regimes))

    def read(self, table: Table) -> np.ndarray:
        column = np.asarray(table.columns[self.responses[0]])
        return np.where(np.isin(column, self.levels), column, np.nan)[None].astype(float)

    def blocks(self, context: Context) -> list[Block]:
        logits = np.where(np.eye(context.regimes), 0.0, -np.inf)[..., None]
        return [replace(Block.given(self.prefixed("p"), logits), row_dims=(REGIME,))]

    def start_coefs(self, blocks: Sequence[Block], *args: Any) -> list[np.ndarray]:
        return [blocks[0].fixed]

    def graph(self, predictors: Predictors, *data: TensorVariable) -> TensorVariable:
        """Rule out the other regimes, which takes less than a categorical's general form."""
        (y, observed), regimes = data, pt.arange(predictors[0].shape[0])[:, None]
        return pt.switch(observed[0] & pt.neq(y[0], regimes), np.float64(-np.inf), 0.0)

    def __repr__(self) -> str:
        return f"none: the regime is seen, in {self.responses[0]!r}"
