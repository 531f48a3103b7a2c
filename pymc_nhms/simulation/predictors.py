"""Predictors on some steps of every draw, from the responses that each has drawn so far."""

from functools import partial
from typing import Any

import numpy as np

from pymc_nhms.chain.filter_state import FilterState
from pymc_nhms.chain.state_space import row_of
from pymc_nhms.components.component import Part
from pymc_nhms.components.numpy_functions import transition_logits
from pymc_nhms.data.formulas import Design
from pymc_nhms.data.tables import Column
from pymc_nhms.data.tables.editing import spans
from pymc_nhms.likelihood.holes import across
from pymc_nhms.likelihood.recursive_stage import states_on_rows
from pymc_nhms.limits import check_array
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.specification.problem import Problem


class Predictors:
    """Holds each response's ``history`` (draws, n), in which ``slots`` (T,) are the steps'.

    It begins as the table's column or, for chains that carry on from a ``start``, as the lags of
    each in turn, followed by room for its steps. Other arrays hold every draw's copy of some steps
    along their last axis, draw by draw.
    """

    def __init__(
        self, problem: Problem, coefs: np.ndarray, draws: int, start: FilterState | None = None
    ) -> None:
        steps, needs = problem.steps, problem.spec.needs
        self.problem, self.draws, self.start = problem, draws, start
        self.coefs, self.slots = problem.spec.layout.split(coefs), steps.rows
        self.families = {name: family for family in needs.families for name in family.responses}
        size = len(problem.table) if start is None else len(steps) + needs.depth * len(steps.starts)
        check_array("The simulation", draws, size, len(self.families))
        self.history = {name: np.empty((draws, size)) for name in self.families}
        if start is None:
            columns = (y for family in needs.families for y in family.read(problem.table))
            for history, y in zip(self.history.values(), columns, strict=True):
                history[:] = y
        else:
            self.slots = spans(
                steps.starts + needs.depth * np.arange(1, len(steps.starts) + 1), steps.lengths
            )
            for name, history in self.history.items():
                history.fill(np.nan)
                history[:, self.before(steps.starts)] = start.lags[name]
        designs = [block.design for block in problem.spec.blocks if block.design is not None]
        #: The factors of each design that read a response.
        self.fed = {
            design: [e for e in design.encoders.values() if self._reads_response(e.inputs)]
            for design in designs
        }
        inputs = frozenset().union(*(design.inputs for design in designs))
        inputs |= needs.emission_reads
        #: The longest lag of a response.
        self.depth = max((lag for name, lag in inputs if name in self.history), default=0)
        self._given: dict[Design, np.ndarray | None] = {}
        #: For each recursive part, the states (K, responses, draws, n + 1) that enter the slots.
        self.states: dict[Part[Any], np.ndarray] = {
            part: self._first_states(part, coefs, size + 1)
            for part in problem.spec.emissions
            if part.component.is_recursive
        }

    def _first_states(self, part: Part, coefs: np.ndarray, size: int) -> np.ndarray:
        problem, starts = self.problem, self.problem.steps.starts
        shape = problem.regimes, len(part.component.responses), self.draws, size
        check_array("The simulated states", *shape)
        states = np.full(shape, np.nan)
        if self.start is None:
            first = states_on_rows(problem, part, coefs, problem.steps.rows[starts])
        else:
            first = self.start.carried[part.component.responses[0]]
        states[..., self.slots[starts]] = first.transpose(2, 3, 0, 1)
        return states

    def of(self, part: Part, steps: np.ndarray) -> list[np.ndarray]:
        """Return a family's predictors, as :meth:`at` does, and then any state that it carries."""
        predictors = self.at(part.blocks, steps)
        if part not in self.states:
            return predictors
        states = self.states[part][..., self.slots[steps]]
        return [*predictors, states.reshape(*states.shape[:2], -1)]

    def carry(self, steps: np.ndarray) -> None:
        """Take the states past some ``steps``, whose responses are in the history by now."""
        slots = self.slots[steps]
        for part, states in self.states.items():
            family = part.component
            y = np.array([self.history[name][:, slots] for name in family.responses])
            y[..., ~self.problem.steps.ready[self.problem.spec.emissions.index(part), steps]] = (
                np.nan
            )
            following = family.advanced(self.of(part, steps), y.reshape(1, len(y), -1))
            states[..., slots + 1] = following.reshape(*states.shape[:3], -1)

    def before(self, steps: np.ndarray) -> np.ndarray:
        """Return the slots (steps, depth) of the lags of some steps, the latest last."""
        return self.slots[steps, None] - np.arange(self.problem.spec.needs.depth, 0, -1)

    def logits(self, steps: np.ndarray) -> np.ndarray:
        """Return the logits (rows, K, draws x steps, or 1) of the moves into some steps."""
        part = self.problem.spec.transition
        logits = transition_logits(part, self.at(part.blocks, steps))
        if (skipped := self.problem.skipped) is not None and skipped[steps].any():
            logits = across(logits, np.tile(skipped[steps], self.draws))
        return np.require(logits, float, ["C_CONTIGUOUS", "WRITEABLE"])

    def _reads_response(self, inputs: frozenset[tuple[str, int]]) -> bool:
        return any(name in self.history for name, _ in inputs)

    def given(self, design: Design) -> np.ndarray | None:
        """Return the product (terms, T) of the factors that read no response; None if all do."""
        if design not in self._given:
            others = [e for e in design.encoders.values() if e not in self.fed[design]]
            self._given[design] = self._product(design, others) if others else None
        return self._given[design]

    def _product(self, design: Design, encoders: list) -> np.ndarray:
        table, rows = self.problem.table, self.problem.steps.rows
        usable = table.has(frozenset().union(*(encoder.inputs for encoder in encoders)))[rows]
        # Steps that lack an input are not drawn, so any real row can stand in for them.
        rows = rows if usable.all() else np.where(usable, rows, rows[usable.argmax()])
        return design.evaluate(partial(table.lagged, rows=rows), len(rows), encoders)

    def at(self, blocks: tuple[Block, ...], steps: np.ndarray) -> list[np.ndarray]:
        """Return each block's predictor (rows, width, draws x steps), or one column for all."""
        predictors, matrices = [], {}
        for block in blocks:
            coefs, design = self.coefs[block.name], block.design
            if design is None or design.is_constant:
                values = coefs[..., 0].transpose(1, 2, 0)
                predictors.append(values if len(coefs) == 1 else values.repeat(len(steps), axis=2))
                continue
            if design not in matrices:
                matrices[design] = self._matrix(design, steps)
            if len(coefs) == 1:
                predictors.append(coefs[0] @ matrices[design])
            else:
                by_draw = matrices[design].reshape(-1, self.draws, len(steps))
                product = np.einsum("drwq,qds->rwds", coefs, by_draw)
                predictors.append(product.reshape(*coefs.shape[1:3], -1))
        return predictors

    def _matrix(self, design: Design, steps: np.ndarray) -> np.ndarray:
        given, fed = self.given(design), self.fed[design]
        if given is not None:
            given = np.tile(given.take(steps, axis=1), self.draws)
            if not fed:
                return given
        source = partial(self._lagged, steps=steps)
        matrix = design.evaluate(source, self.draws * len(steps), fed)
        return matrix if given is None else np.multiply(matrix, given, out=matrix)

    def _lagged(self, name: str, lag: int, steps: np.ndarray) -> Column:
        column = self.problem.table.columns[name]
        if name not in self.history:
            return column[np.tile(self.problem.steps.rows[steps] - lag, self.draws)]
        drawn = self.history[name].take(self.slots[steps] - lag, axis=1).ravel()
        return self.families[name].as_column(drawn, column)


def select(predictor: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return each column's own row of a predictor (rows, width, n or 1), as (width, n)."""
    count, _, columns = predictor.shape
    rows = states if states.max() < count else row_of(states, count)
    if columns == 1:
        return predictor[:, :, 0].T.take(rows, axis=1)
    by_width = predictor.transpose(1, 0, 2).reshape(-1, count * columns)
    return by_width.take(rows * columns + np.arange(columns), axis=1)
