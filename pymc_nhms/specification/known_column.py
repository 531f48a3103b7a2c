"""What a column of known regimes says of each step."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymc_nhms.data.tables import Table
from pymc_nhms.data.tables.columns import text_for_numbers
from pymc_nhms.data.tables.regime_sets import possible_regimes
from pymc_nhms.families import Family
from pymc_nhms.specification.steps import Steps
from pymc_nhms.transitions.rates import reachable

if TYPE_CHECKING:
    from pymc_nhms.specification.specification import Specification


def allowed_regimes(table: Table, name: str, regimes: int) -> np.ndarray:
    """Mark the regimes (K, table rows) that the column allows."""
    column = table.columns[name]
    if isinstance(column, pd.Categorical):
        raise text_for_numbers(name, column)
    marks = possible_regimes(column, regimes)
    for row in np.flatnonzero(~marks.any(axis=0))[:1]:
        value = (
            "a set with too high a number"
            if column[row] % 1 == 0.5 and column[row] < -3
            else f"{column[row]:g}"
        )
        raise ValueError(
            f"Column {name!r} is {value} at {table.describe_row(row)}. Known regimes run from 0 to "
            f"{regimes - 1}; leave the others missing."
        )
    return marks


def silent_regimes(
    family: Family, table: Table, marks: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    """Mark the (regime, response) pairs in which a response is never seen, as after a death.

    Such a regime is never left, and lacks the response on all the rows that are known to be in it.
    """
    is_known = marks & (marks.sum(axis=0) == 1)
    is_final = (moves.sum(axis=1) == 1) & moves.diagonal() & is_known.any(axis=1)
    has_value = np.array([table.has_any([name]) for name in family.responses])
    return is_final[:, None] & ~(is_known @ has_value.T)


def allowed_on_steps(spec: "Specification", table: Table, steps: Steps) -> np.ndarray:
    """Mark the regimes (K, T) that the known regimes and the silent ones leave to each step."""
    assert spec.columns.known is not None
    marks = allowed_regimes(table, spec.columns.known, spec.regimes)
    is_open = marks.all(axis=0)
    for regime in spec.unmissable:
        marks[regime] &= ~(is_open & table.has_any(spec.needs.responses))
    for family in spec.needs.families:
        for regime, place in np.argwhere(family.silent):
            marks[regime] &= ~(is_open & table.has_any([family.responses[place]]))
    return marks[:, steps.rows]


def check_moves(spec: "Specification", table: Table, steps: Steps, marks: np.ndarray) -> None:
    """Refuse a step whose regimes ``marks`` (K, T) cannot follow those of an earlier one."""
    direct, places = spec.possible_moves, np.flatnonzero(~marks.all(axis=0))
    chains = np.searchsorted(steps.starts, places, "right")
    before, after = places[:-1][np.diff(chains) == 0], places[1:][np.diff(chains) == 0]
    is_next = (after == before + 1) & (table.skipped is None)
    reached = np.where(is_next, *(m.T @ marks[:, before] for m in (direct, reachable(direct))))
    for regime in spec.unmissable:
        # A row in it is the moment of entry, which comes only once.
        reached[regime] &= ~(marks[regime, before] & (marks[:, before].sum(axis=0) == 1))
    for pair in np.flatnonzero(~(reached & marks[:, after]).any(axis=0))[:1]:
        first, second = (
            f"{' or '.join(map(str, np.flatnonzero(marks[:, step])))} at "
            + table.describe_row(steps.rows[step])
            for step in (before[pair], after[pair])
        )
        is_final = (direct[marks[:, before[pair]]].sum(axis=1) == 1).all()
        remedy = "That regime is never left: drop the later rows" if is_final else "Check allowed="
        raise ValueError(
            f"The regime is {first}, and cannot then be {second}. {remedy}, or correct "
            f"{spec.columns.known!r}."
        )
