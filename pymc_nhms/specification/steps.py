"""Which rows of a table are steps of the hidden chain, which are scored, and where chains start."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_nhms.data.formulas import lagged
from pymc_nhms.data.tables.editing import spans
from pymc_nhms.data.tables.table import Table, latest_marked
from pymc_nhms.families import Family

type Inputs = frozenset[tuple[str, int]]


@dataclass(frozen=True, eq=False)
class Requirements:
    """What a step must have: ``first`` is for a chain's first row, ``later`` for the others.

    Rows are only conditioned on if they lie within ``hold_back`` of a sequence's start, or lack
    one of ``held``. A chain that cannot return to every regime may not restart.
    """

    families: Sequence[Family]
    first: Inputs
    later: Inputs
    hold_back: int
    held: Inputs = frozenset()
    may_restart: bool = True
    #: Whether the states of recursive families began before the table.
    has_states: bool = False
    #: Whether the chain is seen, and so begins on a known regime, which is conditioned on.
    is_seen: bool = False

    @cached_property
    def responses(self) -> list[str]:
        """The responses of all the families."""
        return [name for family in self.families for name in family.responses]

    @cached_property
    def memory(self) -> int:
        """How many steps a chain runs before it can score one."""
        return max(family.memory for family in self.families)

    @cached_property
    def emission_inputs(self) -> Inputs:
        """What the families read."""
        return frozenset().union(*(family.inputs for family in self.families))

    @cached_property
    def emission_reads(self) -> Inputs:
        """What the families read, directly or through a state."""
        return frozenset().union(*(family.reads for family in self.families))

    @cached_property
    def is_recursive(self) -> bool:
        """Whether any family carries a state."""
        return any(family.is_recursive for family in self.families)

    @cached_property
    def step_inputs(self) -> Inputs:
        """What a step needs in order to be drawn, unless it is a chain's first."""
        return self.later | self.emission_inputs

    @cached_property
    def inputs(self) -> Inputs:
        """What any step reads."""
        return self.first | self.step_inputs

    @cached_property
    def depth(self) -> int:
        """How many earlier rows a step can read, those that fill a chain's memory included."""
        moves = max((lag for _, lag in self.first | self.later), default=0) + self.memory
        return max([moves, *(lag for _, lag in self.later | self.emission_reads | self.held)])

    @cached_property
    def response_lags(self) -> Inputs:
        """The lagged responses that the emissions read."""
        return self.feedback(self.emission_inputs)

    def feedback(self, inputs: Inputs) -> Inputs:
        """Return those of ``inputs`` that are lagged responses."""
        responses = self.responses
        return frozenset(pair for pair in inputs if pair[0] in responses)


@dataclass(frozen=True, eq=False)
class Steps:
    """The T steps of a table, as chains laid end to end.

    ``rows`` (T,) are their table rows and ``starts`` the steps where a chain begins. ``shown``
    leaves out the steps that only fill a chain's memory. ``ready`` (families, T) marks where each
    family has its inputs, and ``scored`` where one of them also has a response.
    """

    rows: np.ndarray
    starts: np.ndarray
    shown: np.ndarray
    ready: np.ndarray
    scored: np.ndarray

    @classmethod
    def unbroken(cls, first: np.ndarray, lengths: np.ndarray, families: int, lead: int = 0) -> Self:
        """Return a chain of ``lengths`` rows from each row in ``first``, with all its inputs.

        Each chain also has the ``lead`` steps before, which only fill its memory.
        """
        sizes = lengths + lead
        rows, starts = spans(first - lead, sizes), sizes.cumsum() - sizes
        shown = np.ones(len(rows), bool)
        shown[(starts[:, None] + np.arange(lead)).ravel()] = False
        return cls(rows, starts, shown, np.tile(shown, (families, 1)), shown)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps in each chain."""
        return np.diff(self.starts, append=len(self))

    @property
    def positions(self) -> np.ndarray:
        """How many steps of its chain come before each step."""
        return spans(0 * self.starts, self.lengths)

    def restarts(self, table: Table) -> np.ndarray:
        """Mark the chains that follow a gap, rather than begin a sequence."""
        first_rows = self.rows[self.starts]
        return np.diff(first_rows - table.positions[first_rows], prepend=-1) == 0


def has_inputs(
    table: Table, inputs: Inputs, rows: np.ndarray, responses: Sequence[str], drawn: Any = 0
) -> np.ndarray:
    """Mark the ``rows`` that have the ``inputs``, once so many rows before each are ``drawn``."""
    complete = np.ones(len(rows), bool)
    for name, lag in inputs:
        is_given = ~pd.isna(table.columns[name].take(np.maximum(rows - lag, 0)))
        complete &= is_given | (lag <= drawn) if name in responses else is_given
    return complete & (table.positions[rows] >= max((lag for _, lag in inputs), default=0))


def require_inputs(
    table: Table, inputs: Inputs, rows: np.ndarray, responses: Sequence[str], drawn: Any = 0
) -> None:
    """Name the first of the ``inputs`` that :func:`has_inputs` finds missing."""
    complete = has_inputs(table, inputs, rows, responses, drawn)
    if complete.all():
        return
    row = rows[place := complete.argmin()]
    name, lag = next(
        pair
        for pair in sorted(inputs)
        if not has_inputs(table, frozenset([pair]), rows, responses, drawn)[place]
    )
    advice = f"Pass its values in data=, as a column {name!r}."
    if name in responses:
        advice = "Give the value, or use rows that do not follow a gap in the response."
    if table.positions[row] < lag and table.sequences is not None:
        advice = "That sequence is too short: pass only the others in data=."
    raise ValueError(
        f"Drawing {table.describe_row(row)} needs {lagged(name, lag)}, which is missing. {advice}"
    )


def follows_marked(table: Table, marks: np.ndarray) -> np.ndarray:
    """Mark the rows that come after a marked one of their sequence."""
    earlier = np.append(-1, latest_marked(marks)[:-1])
    return earlier >= np.arange(len(table)) - table.positions


def plan_steps(table: Table, needs: Requirements, to_come: np.ndarray | None = None) -> Steps:
    """Split each sequence into chains. Nothing is filled in: a missing input ends a chain.

    The responses on the rows ``to_come`` are yet to be drawn or seen, and count as present.
    """
    rows = np.arange(len(table))
    ready = np.array([table.has(family.inputs) for family in needs.families])
    answered = np.array([table.has_any(family.responses) for family in needs.families])
    usable = table.has(lags := needs.response_lags | needs.held)
    if to_come is not None:
        answered[:, to_come] = True
        drawn = np.roll(rows - latest_marked(~np.isin(rows, to_come, kind="table")), 1)
        usable[to_come] = has_inputs(table, lags, to_come, needs.responses, drawn[to_come])
    usable &= table.positions >= needs.hold_back
    for family, feeds in zip(needs.families, ready & answered, strict=True):
        if family.is_recursive and not needs.has_states:
            usable &= follows_marked(table, feeds)
    moves = table.has(needs.later) & (table.positions > 0)

    # A chain's first scored row comes ``memory`` moves after its first row.
    can_begin = np.roll(table.has(needs.first), needs.memory) & (table.positions >= needs.memory)
    can_begin &= usable & ready.any(axis=0) & (rows - latest_marked(~moves) >= needs.memory)
    # Rows without the transition's inputs are conditioned on, all but the last of a run.
    is_last = np.append(table.positions[1:] == 0, True)
    can_begin &= table.has(needs.later) | np.roll(moves, -1) | is_last
    if needs.is_seen:
        can_begin = usable & answered[0] & table.has(needs.first)
    # Where it may not restart, the chain moves on through rows that it cannot score.
    run_start = latest_marked(~(usable & moves) if needs.may_restart else ~moves)
    ready &= usable
    shown = latest_marked(can_begin) >= run_start
    begins = shown & ((run_start == rows) | ~np.roll(shown, 1))

    scored = shown & (ready & answered).any(axis=0)
    chain = np.cumsum(begins)
    shown &= np.isin(chain, chain[scored])
    scored &= ~(begins & needs.is_seen)
    shown_rows = np.flatnonzero(shown)
    begins_at = np.flatnonzero(begins[shown_rows])
    lead_in = shown_rows[begins_at, None] - np.arange(needs.memory, 0, -1)
    places = np.repeat(begins_at, needs.memory)
    step_rows = np.insert(shown_rows, places, lead_in.ravel())
    is_shown = np.insert(np.ones(len(shown_rows), bool), places, False)
    return Steps(
        step_rows,
        begins_at + needs.memory * np.arange(len(begins_at)),
        is_shown,
        ready[:, step_rows] & is_shown,
        scored[step_rows] & is_shown,
    )


def count_unscored(table: Table, needs: Requirements, steps: Steps) -> dict[str, int]:
    """Count the rows that are not scored, each under the first cause that applies."""
    inputs = needs.inputs | needs.held
    presample = max([needs.hold_back, needs.memory, *(lag for _, lag in inputs)])
    presample = max([presample, *(lag for _, lag in needs.emission_reads), needs.is_seen])
    causes = {
        "conditioned on": table.positions < presample,
        "missing response": ~table.has_any(needs.responses),
        "missing lag": ~table.has(needs.feedback(inputs)),
        "missing covariate": np.ones(len(table), bool),
    }
    left = np.ones(len(table), bool)
    left[steps.rows[steps.scored]] = False
    counts = {}
    for cause, applies in causes.items():
        counts[cause] = int((left & applies).sum())
        left &= ~applies
    return {cause: count for cause, count in counts.items() if count}
