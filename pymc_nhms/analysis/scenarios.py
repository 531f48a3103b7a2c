"""A transition's inputs held at chosen values, while one of them runs over a range."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_nhms.model.formulas import parse_formula, spelt
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.tables import Column
from pymc_nhms.model.tables.columns import read_column

_GRID = 101
_FEW_VALUES = 12


class Scenario:
    """``over`` runs through ``values``, and other inputs stay ``at`` given or typical values.

    An input is named by its column, for all of its lags, or as one lag such as ``"lag(y, 2)"``.
    """

    def __init__(
        self, problem: Problem, over: str | None, values: ArrayLike | None, at: Mapping | None
    ) -> None:
        self._problem, self._inputs = problem, problem.spec.transition.component.inputs
        if over is None and values is not None:
            raise ValueError("values= needs over=, the input that takes them.")
        running = [] if over is None else self._named(over)
        self.values = self._grid(*running[0]) if running and values is None else _column(values)
        self.size = len(self.values) if running else 1
        self._held = {pair: self._typical(*pair) for pair in self._inputs}
        for name, value in (at or {}).items():
            if np.ndim(value):
                raise ValueError(f"at= takes one value for {name!r}; over= runs through several.")
            self._held |= dict.fromkeys(self._named(name), _column(value))
        self._held = {pair: v[np.zeros(self.size, int)] for pair, v in self._held.items()}
        self._held |= dict.fromkeys(running, self.values)

    def source(self, name: str, lag: int) -> Column:
        """Return an input's values, as a design reads them."""
        return self._held[name, lag]

    def _named(self, text: str) -> list[tuple[str, int]]:
        pairs = [pair for pair in sorted(self._inputs) if pair[0] == text]
        if not pairs and str(text).startswith("lag("):
            pairs = sorted(parse_formula(text).inputs & self._inputs)
        if not pairs:
            known = spelt(self._inputs) or "none"
            raise ValueError(f"{text!r} is no input of the transition, which has {known}.")
        return pairs

    def _observed(self, name: str, lag: int) -> Column:
        table, rows = self._problem.table, self._problem.steps.rows
        return table.lagged(name, lag, rows[table.has([(name, lag)])[rows]])

    def _is_factor(self, name: str, lag: int) -> bool:
        designs = [b.design for b in self._problem.spec.transition.blocks if b.design is not None]
        encoders = [encoder for design in designs for encoder in design.encoders.values()]
        return any(e.levels is not None and (name, lag) in e.inputs for e in encoders)

    def _typical(self, name: str, lag: int) -> Column:
        """Return a factor's commonest level, or else the median."""
        column = self._observed(name, lag)
        if isinstance(column, pd.Categorical) or self._is_factor(name, lag):
            return _column(pd.Series(column).mode()[0])
        return np.quantile(column, [0.5], method="lower")

    def _grid(self, name: str, lag: int) -> Column:
        column = self._observed(name, lag)
        distinct = pd.Series(column).drop_duplicates().sort_values()
        is_label = isinstance(column, pd.Categorical) or self._is_factor(name, lag)
        if is_label or len(distinct) <= _FEW_VALUES:
            return read_column(distinct)
        return np.linspace(distinct.iloc[0], distinct.iloc[-1], _GRID)


def _column(values: Any) -> Column:
    return read_column(pd.Series(np.ravel(values)))
