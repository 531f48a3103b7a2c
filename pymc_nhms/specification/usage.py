"""Which steps use each coefficient: where a regime can hold, be left, or explain a response."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymc_nhms.chain.state_space import from_states
from pymc_nhms.data.formulas import Design
from pymc_nhms.data.tables import Table
from pymc_nhms.kernels.first_state import GIVEN, STATIONARY
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.specification.steps import Steps

if TYPE_CHECKING:
    from pymc_nhms.specification.specification import Specification

_UNKNOWN, _IN_A_SET = -1, -2


@dataclass(frozen=True, eq=False)
class Usage:
    """Where the likelihood reads one block, on steps at the table's ``rows`` (T,).

    Entry (i, j) is read at step t if ``columns[j, t]`` and ``cases[case[t], i]``. One row of
    ``columns``, or one column of ``cases``, stands for all. The block's design was fitted to the
    rows ``fitted``, which include all of these. Entries that are ``silenced`` are never read.
    """

    block: Block
    fitted: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    case: np.ndarray
    cases: np.ndarray
    silenced: np.ndarray | bool = False

    @property
    def design(self) -> Design:
        """The block's design."""
        assert self.block.design is not None
        return self.block.design

    def table_rows(self, row: int, column: int) -> np.ndarray:
        """Return the table's rows at which one predictor of the block is read."""
        used, possible = self.columns[column], self.cases[:, row]
        return self.rows[used if possible.all() else used & possible[self.case]]


def is_all_used(spec: "Specification", steps: Steps) -> bool:
    """Tell quickly, for the commonest models, that every step reads every coefficient."""
    family = spec.emissions[0].component
    return (
        len(spec.needs.responses) == 1
        and not family.silencing
        and spec.initial.rule == spec.initial.restart_rule == STATIONARY
        and spec.states == spec.regimes
        and spec.columns.known is None
        and bool(steps.scored.all())
        and not any(b.design.redundant.any() for b in spec.blocks if b.design is not None)
    )


def usages(spec: "Specification", table: Table, steps: Steps) -> Iterator[Usage]:
    """Yield the usage of each free block that has a formula."""
    initial, known = spec.initial, _known(spec, table, steps)
    rules = np.where(steps.restarts(table), initial.restart_rule, initial.rule)
    case, states = _possible_states(spec, steps, rules, known)
    anywhere = np.ones((len(states), 1), bool)
    is_anywhere = not case.any() and states[0].all() and (rules < 0).all()

    def by_row(block: Block) -> np.ndarray:
        if is_anywhere:
            return anywhere
        return from_states(states, len(block.index), axis=1) > 0

    for part, ready in zip(spec.emissions, steps.ready, strict=True):
        family = part.component
        y = np.where(ready, family.read(table).take(steps.rows, axis=1), np.nan)
        named = zip(family.parameters, part.blocks, strict=False)
        silenced = np.any([b.is_ruled_out for p, b in named if p.name in family.silencing], axis=0)
        silenced = silenced | family.silent if family.silent.any() else silenced
        for block, columns in zip(part.blocks, family.informative(y), strict=False):
            if _is_estimated(block) and not family.keeps_unused:
                cases = anywhere if family.memory else by_row(block)
                if cases is not anywhere:
                    # A regime that can never hold is a mistake, which the fit reports.
                    cases = cases | ~cases[np.flatnonzero(np.bincount(case))].any(axis=0)
                never = silenced
                if np.ndim(never) and never.shape[1] != block.index.shape[1]:
                    never = never.all(axis=1, keepdims=True)
                yield Usage(block, steps.rows[ready], steps.rows, columns, case, cases, never)

    if spec.transition.component.keeps_unused:
        return
    # Moves after a chain's last observation sum to 1, whatever their probabilities.
    observed = np.where(steps.scored | (known != _UNKNOWN), np.arange(len(steps)), -1)
    last = np.repeat(np.maximum.reduceat(observed, steps.starts), steps.lengths)
    moves, before = np.arange(len(steps)) <= last, np.roll(case, 1)
    moves[steps.starts[rules == GIVEN]] = False
    before[steps.starts] = np.where(rules >= 0, 1 + spec.regimes + rules, 0)
    if spec.transition.component.is_continuous:
        # Between two rows the chain may pass through any regime.
        before[:] = 0
    fitted = steps.rows[table.has(spec.transition.component.inputs)[steps.rows]]
    for block in filter(_is_estimated, spec.transition.blocks):
        yield Usage(block, fitted, steps.rows, moves[None], before, by_row(block))

    # The default law chooses its own terms.
    if initial.block is not None and initial.block.is_free and initial.settled is None:
        rows = steps.rows[steps.starts]
        columns = np.ones((1, len(rows)), bool)
        yield Usage(initial.block, rows, rows, columns, case[steps.starts], anywhere)


def _is_estimated(block: Block) -> bool:
    return block.design is not None and block.is_free


def _known(spec: "Specification", table: Table, steps: Steps) -> np.ndarray:
    """Return each step's regime where the table gives it, and a negative number elsewhere."""
    column = table.columns.get(spec.columns.known)  # type: ignore[arg-type]
    if column is None or isinstance(column, pd.Categorical):
        return np.full(len(steps), _UNKNOWN)
    known = column[steps.rows]
    others = np.where(np.isnan(known), _UNKNOWN, _IN_A_SET)
    return np.where(np.isin(known, range(spec.regimes)), known, others).astype(int)


def _possible_states(
    spec: "Specification", steps: Steps, rules: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's case (T,), and marks (cases, S) that include every state it can be in.

    Case 0 is the stationary law. Then come the K known regimes, the K states in which a regime
    has always held, and the first steps of chains.
    """
    regimes, space = spec.regimes, spec.state_space
    moves = spec.possible_moves[space.regime]

    def after(marks: np.ndarray) -> np.ndarray:
        return space.arriving(marks[:, None] & moves, np.logical_or)

    lasting = np.ones(spec.states, bool)
    for _ in range(spec.transition.component.order + spec.needs.memory - 1):
        lasting = after(lasting)
    held = space.held[:, None] == np.arange(space.size)
    cases = [lasting, *(np.arange(regimes)[:, None] == space.regime), *held]
    case = np.zeros(len(steps), int)
    for rule in np.unique(rules[(rules != STATIONARY) & spec.transition.component.is_hidden]):
        if rule == GIVEN:
            assert spec.initial.block is not None
            marks = ~spec.initial.block.is_ruled_out.all(axis=0)
            marks = held[marks].any(axis=0) if len(marks) == regimes else np.ones_like(lasting)
        else:
            marks = after(held[rule])
        starts, lengths = steps.starts[rules == rule], steps.lengths[rules == rule]
        # By then the chain has had time to reach any state that it can.
        for position in range(min(spec.states, lengths.max())):
            if np.array_equal(marks, lasting):
                break
            case[starts[lengths > position] + position] = len(cases)
            cases.append(marks)
            marks = after(marks)
    return np.where(known >= 0, 1 + known, case), np.array(cases)
