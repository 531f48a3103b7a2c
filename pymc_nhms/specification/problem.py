"""A model together with one table, as the arrays that its likelihood reads."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_nhms.components.component import Part
from pymc_nhms.data.formulas import Design
from pymc_nhms.data.tables import Table
from pymc_nhms.families import Family
from pymc_nhms.kernels.first_state import GIVEN
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.specification.known_column import allowed_on_steps
from pymc_nhms.specification.specification import Specification, checked_steps
from pymc_nhms.specification.steps import Steps, follows_marked
from pymc_nhms.transitions.transition import ENTRY_SCALE


class Problem:
    """The data of a :class:`Specification`, with one column for each of the T steps.

    Values that are missing or unused hold a copy of a real one, so that nothing computed is NaN.

    Attributes
    ----------
    rules : (chains,) integers
        How each chain starts, as in :mod:`pymc_nhms.kernels.first_state`.
    law_rows : (chains,) integers
        The row of the initial law's block that each chain would start from.
    responses
        For each family, ``y`` and ``observed``, both (1, responses, T).
    evidence : (regimes, T) or None
        Log weights that rule out all but the known regimes.
    """

    #: Whether the chains carry on from a filter state, so that their first steps are moves too.
    continues = False

    def __init__(self, spec: Specification, table: Table, steps: Steps | None = None) -> None:
        self.spec, self.table = spec, table
        self.steps = checked_steps(table, spec.needs) if steps is None else steps
        self.start_as(self.steps.restarts(table))
        self._matrices: dict[Design, np.ndarray] = {}

    def start_as(self, is_restart: np.ndarray) -> None:
        """Give each chain the initial law of a sequence or, where marked, of a restart."""
        initial = self.spec.initial
        rules, held = initial.rules(is_restart), self.spec.state_space.held
        self.rules = np.where(rules < 0, rules, held[np.maximum(rules, 0)])
        self.law_rows = is_restart * (0 if initial.block is None else len(initial.block.index) - 1)

    @property
    def n_obs(self) -> int:
        """The number of scored rows."""
        return int(self.steps.scored.sum())

    @property
    def families(self) -> Sequence[Family]:
        """The families of the responses."""
        return self.spec.needs.families

    @property
    def regimes(self) -> int:
        """The number of regimes."""
        return self.spec.regimes

    @cached_property
    def index(self) -> pd.Index:
        """The labels of the steps that are shown."""
        return self.table.labels(self.shown(self.steps.rows))

    def shown(self, values: np.ndarray) -> np.ndarray:
        """Return the columns of ``values`` (..., T) that :attr:`index` labels."""
        return values[..., self.steps.shown] if self.spec.needs.memory else values

    @cached_property
    def skipped(self) -> np.ndarray | None:
        """How many steps of a long hole come unseen before each step (T,); None if none do."""
        skipped = None if self.table.skipped is None else self.table.skipped[self.steps.rows]
        return skipped if skipped is not None and skipped.any() else None

    @cached_property
    def responses(self) -> list[tuple[np.ndarray, np.ndarray]]:
        pairs = []
        for part, ready in zip(self.spec.emissions, self.steps.ready, strict=True):
            y = np.take(part.component.read(self.table), self.steps.rows, axis=1)
            observed = ~np.isnan(y) & ready
            filler = np.nan_to_num(y[np.arange(len(y)), observed.argmax(axis=1)], nan=0.5)
            pairs.append((np.where(observed, y, filler[:, None])[None], observed[None]))
        return pairs

    @cached_property
    def on_every_row(self) -> "Problem":
        """The problem with a step for each of the table's rows, along which a state is carried."""
        steps = Steps.unbroken(self.table.starts, self.table.lengths, len(self.families))
        ready = np.array([self.table.has(family.inputs) for family in self.families])
        return Problem(self.spec, self.table, replace(steps, ready=ready))

    @cached_property
    def step_columns(self) -> slice | np.ndarray:
        """Picks the steps out of the table's rows."""
        rows = self.steps.rows
        return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows

    def row_data(self, part: Part) -> tuple[np.ndarray, ...]:
        """Return what the graph of a recursive family takes, all (1, responses, table rows)."""
        place = self.spec.emissions.index(part)
        y, feeds = self.on_every_row.responses[place]
        is_scored = np.zeros(len(self.table), bool)
        is_scored[self.steps.rows[self.steps.ready[place]]] = True
        begins = ~np.array([[follows_marked(self.table, own) for own in feeds[0]]])
        return y, feeds & is_scored, feeds, begins

    @cached_property
    def shows_spread(self) -> list[np.ndarray] | None:
        """For each family, which values (responses, T) tell of a width; None if all scored do."""
        pairs = zip(self.spec.emissions, self.responses, strict=True)
        marks = [(observed & part.component.shows_spread(y))[0] for part, (y, observed) in pairs]
        return None if all((own == self.steps.scored).all() for own in marks) else marks

    @cached_property
    def suited(self) -> dict[Part, Part]:
        """Each emission, in the fastest form that these responses allow."""
        pairs = zip(self.spec.emissions, self.responses, strict=True)
        return {part: replace(part, component=part.component.suited_to(*y)) for part, y in pairs}

    @cached_property
    def evidence(self) -> np.ndarray | None:
        if self.spec.columns.known is None:
            return None
        marks = allowed_on_steps(self.spec, self.table, self.steps)
        evidence = np.where(marks, 0.0, -np.inf)
        for enters in self.move_data:
            evidence += np.log(ENTRY_SCALE) * enters[0]
        if self.spec.needs.is_seen and not self.continues:
            # This makes up for the uniform distribution that the chains start from.
            evidence[:, self.steps.starts] -= np.log(marks[:, self.steps.starts].mean(axis=0))
        return evidence

    @cached_property
    def move_data(self) -> tuple[np.ndarray, ...]:
        """What the transition's graph takes in a likelihood: any exact entries (1, K, T)."""
        exact = self.spec.transition.component.exact
        if not exact:
            return ()
        known, regimes = self.table.columns[str(self.spec.columns.known)], np.arange(self.regimes)
        enters = (known[self.steps.rows] == regimes[:, None]) & np.isin(regimes, exact)[:, None]
        enters[:, self.steps.starts] &= self.continues
        return (enters[None],)

    def without(self, regime: int) -> "Problem":
        """Return the problem in which the chain is known never to be in ``regime``."""
        problem, shape = copy.copy(self), (self.spec.regimes, len(self.steps))
        problem.evidence = np.zeros(shape) + (0.0 if self.evidence is None else self.evidence)
        problem.evidence[regime] = -np.inf
        return problem

    def matrix(self, block: Block) -> np.ndarray | None:
        """Return a varying block's design (terms, T), or (terms, chains) for the initial law's."""
        design = block.design
        if design is None or not block.varies:
            return None
        if design not in self._matrices:
            rows = self.steps.rows
            usable = self.table.has(design.inputs)[rows]
            if block is self.spec.initial.block:
                rows, usable = rows[self.steps.starts], self.rules == GIVEN
            elif block not in self.spec.transition.blocks:
                usable &= self.steps.shown
            if usable.any():
                matrix = design.matrix(self.table, np.where(usable, rows, rows[usable.argmax()]))
            else:
                matrix = np.repeat(design.centre[:, None], len(rows), axis=1)
            self._matrices[design] = matrix
        return self._matrices[design]
