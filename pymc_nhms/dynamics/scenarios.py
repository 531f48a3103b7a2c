"""A transition's inputs held at chosen values, while one of them runs over a range."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_nhms.data.formulas import Design, parse_formula, spelt
from pymc_nhms.data.tables import Column
from pymc_nhms.data.tables.columns import read_column
from pymc_nhms.dynamics.cycles import Lap, codes_of, find_lap
from pymc_nhms.specification.problem import Problem

type Input = tuple[str, int]

_GRID = 101
_FEW_VALUES = 12
_FEW_LEVELS = 3
# Hours, weekdays and months together repeat after 61,320 steps.
_LONGEST_PERIOD = 100_000
_ROWS_SEARCHED = 3 * _LONGEST_PERIOD


class Scenario:
    """``over`` runs through ``values``, and other inputs stay ``at`` given or typical values.

    An input is named by its column, for all of its lags, or as one lag such as ``"lag(y, 2)"``.
    The group of a random intercept is an input too, whose effect is zero unless it is named.

    If ``cycling``, columns that run through a fixed cycle in the data keep doing so, and their
    values in ``over`` or ``at`` choose the phases that are asked about.

    Attributes
    ----------
    shape : (cases, phases)
        The inputs' values, as :meth:`matrix` lays them out.
    weights : (values, phases)
        How much each phase counts for each value. There is one case, or one for each value.
    """

    def __init__(
        self,
        problem: Problem,
        over: str | None,
        values: ArrayLike | None,
        at: Mapping | None,
        cycling: bool = False,
    ) -> None:
        spec, self._problem = problem.spec, problem
        designs = [block.design for block in spec.blocks if block.design is not None]
        groups = {(name, 0) for design in designs for name in design.formula.groups}
        self._inputs = spec.transition.component.inputs | groups
        self._encoders = [
            encoder
            for block in spec.transition.blocks
            if block.design is not None
            for encoder in block.design.encoders.values()
        ]
        self._factors = groups.union(*(e.inputs for e in self._encoders if e.levels is not None))
        if over is None and values is not None:
            raise ValueError("values= needs over=, the input that takes them.")
        running, given = [] if over is None else self._named(over), {}
        for name, value in (at or {}).items():
            if np.ndim(value):
                raise ValueError(f"at= takes one value for {name!r}; over= runs through several.")
            given[name] = self._named(name), _column(value)
        named = {pair for pairs, _ in given.values() for pair in pairs}
        self._pooled = groups - spec.transition.component.inputs - named - set(running)

        laps = self._laps(running, named) if cycling else {}
        is_cyclic = bool(running) and running[0][0] in laps
        if values is None and running:
            values = _distinct(laps[running[0][0]]) if is_cyclic else self._grid(*running[0])
        self.values = _column(values) if not isinstance(values, pd.Categorical) else values
        cases = len(self.values) if running and not is_cyclic else 1
        self.shape = cases, max(map(len, laps.values()), default=1)

        case, phase = np.indices(self.shape).reshape(2, -1)
        self._held = {pair: self._typical(*pair)[0 * case] for pair in self._inputs}
        self.weights = np.ones((len(self.values) if running else 1, self.shape[1]))
        for text, (pairs, wanted) in (given | {over: (running, self.values)}).items():
            if pairs and pairs[0][0] in laps:
                name, lag = pairs[0] if text != pairs[0][0] else (text, 0)
                self.weights *= np.roll(_phase_weights(text, laps[name], wanted), lag, axis=1)
            else:
                self._held |= {pair: wanted[case % len(wanted)] for pair in pairs}
        self._held |= {(n, lag): laps[n][(phase - lag) % self.shape[1]] for n, lag in self._inputs
                       if n in laps}  # fmt: skip
        if not self.weights.any(axis=1).all():
            raise ValueError(f"The values at={dict(at or {})} never occur together in their cycle.")

    def matrix(self, design: Design) -> np.ndarray:
        """Return a design's columns (terms, cases x phases)."""
        matrix = design.evaluate(lambda name, lag: self._held[name, lag], math.prod(self.shape))
        pooled = [e.text for e in design.encoders.values() if e.inputs <= self._pooled]
        matrix[np.isin(design.terms, pooled)] = 0.0
        return matrix

    def _named(self, text: str) -> list[Input]:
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

    def _typical(self, name: str, lag: int) -> Column:
        """Return a factor's commonest level, or else the median."""
        column = self._observed(name, lag)
        if isinstance(column, pd.Categorical) or (name, lag) in self._factors:
            return _column(pd.Series(column).mode()[0])
        return np.quantile(column, [0.5], method="lower")

    def _grid(self, name: str, lag: int) -> Column:
        column = self._observed(name, lag)
        distinct = read_column(pd.Series(column).drop_duplicates().sort_values())
        is_label = isinstance(column, pd.Categorical) or (name, lag) in self._factors
        if is_label or len(distinct) <= _FEW_VALUES:
            return distinct
        return np.linspace(distinct[0], distinct[-1], _GRID)

    def _laps(self, running: list[Input], named: set[Input]) -> dict[str, Column]:
        """Return the cyclic columns' values on one lap of their joint cycle.

        Beside a cyclic ``over``, a column named in ``at`` is held. So is one that would make the
        lap too long. Columns of a few levels, such as a weekend's, have a commonest level to be
        held at, so by themselves they start no cycle.
        """
        spec, first = self._problem.spec, [name for name, _ in running[:1]]
        names = {name for name, _ in spec.transition.component.inputs} - set(spec.needs.responses)
        found = {name: lap for name in sorted(names) if (lap := self._lap(name)) is not None}
        if found.keys() & first:
            found = {n: lap for n, lap in found.items() if n in first or n not in dict(named)}
        is_asked = found.keys() & {*first, *dict(named)}
        if not is_asked and all(len(_distinct(lap)) <= _FEW_LEVELS for lap, _ in found.values()):
            return {}
        kept: list[str] = []
        period = 1
        for name in sorted(found, key=lambda name: (name not in first, len(found[name].values))):
            if (longer := math.lcm(period, len(found[name].values))) <= _LONGEST_PERIOD:
                kept, period = [*kept, name], longer
        # The laps are lined up as on one row, where each column is known to be on its cycle.
        row = np.sum([found[name].phases >= 0 for name in kept], axis=0).argmax()
        return {
            name: lap[(phases[row] + np.arange(period)) % len(lap)]
            for name, (lap, phases) in found.items()
            if name in kept
        }

    def _lap(self, name: str) -> Lap | None:
        table, rows = self._problem.table, slice(_ROWS_SEARCHED)
        encoders = [e for e in self._encoders if name in dict(e.inputs)]

        def terms(values: np.ndarray) -> np.ndarray:
            return np.vstack([encoder.value(lambda *_: values) for encoder in encoders])

        is_alone = all(len(dict(encoder.inputs)) == 1 for encoder in encoders)
        return find_lap(
            table.columns[name][rows], table.positions[rows], terms if is_alone else None
        )


def _distinct(lap: Column) -> Column:
    rows = np.unique(codes_of(lap), return_index=True)[1]
    return lap[rows][lap[rows].argsort()]


def _phase_weights(text: Any, lap: Column, wanted: Column) -> np.ndarray:
    """Return the weights (values, phases) of the phases that have each value, or lie around it."""
    distinct: Any = _distinct(lap)
    if isinstance(lap, pd.Categorical) or isinstance(wanted, pd.Categorical):
        weights = 1.0 * (np.asarray(wanted, object)[:, None] == np.asarray(lap, object))
    else:
        count, gaps = len(distinct), np.diff(distinct)
        # Evenly spaced values go round, so that hour 24 is hour 0.
        period = gaps[0] * count if count > 2 and np.allclose(gaps, gaps[0], atol=0) else None
        knots = np.append(distinct, distinct[0] + period) if period else distinct
        wanted = knots[0] + (wanted - knots[0]) % period if period else wanted
        places = np.interp(wanted, knots, np.arange(len(knots)))
        is_inside = np.abs(wanted - wanted.clip(knots[0], knots[-1])) <= 1e-6 * np.ptp(knots)
        own = np.searchsorted((distinct[1:] + distinct[:-1]) / 2, lap)
        apart = np.abs(places[:, None] - own)
        apart = np.minimum(apart, count - apart) if period else apart
        weights = np.maximum(1 - apart, 0) / np.bincount(own)[own] * is_inside[:, None]
    if not (is_met := weights.any(axis=1)).all():
        raise ValueError(
            f"{text} runs through a fixed cycle, which never reaches {wanted[is_met.argmin()]}. "
            f"Ask for values from {distinct[0]} to {distinct[-1]}."
        )
    return weights


def _column(values: Any) -> Column:
    return read_column(pd.Series(np.ravel(values)))
