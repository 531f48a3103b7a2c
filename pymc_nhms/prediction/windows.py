"""Runs of rows that are to be drawn: what they need, and the problem that holds them."""

import numpy as np
import pandas as pd

from pymc_nhms.data.formulas import lagged
from pymc_nhms.data.tables import Table
from pymc_nhms.data.tables.editing import spans
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import Specification
from pymc_nhms.specification.steps import Inputs, Needs, Steps


def as_if_drawn(table: Table, needs: Needs, rows: np.ndarray) -> Table:
    """Return the table with responses on ``rows`` too, for asking what is missing and no more."""
    columns = {}
    for name in needs.responses:
        columns[name] = np.where(pd.isna(table.columns[name]), np.nan, 0.0)
        columns[name][rows] = 0.0
    return table.with_columns(columns)


def require(table: Table, inputs: Inputs, rows: np.ndarray, responses: list[str]) -> None:
    """Name the first of the ``inputs`` that is missing on ``rows``."""
    lacking = ~table.has(inputs)[rows]
    if not lacking.any():
        return
    row = rows[lacking.argmax()]
    name, lag = next(pair for pair in sorted(inputs) if not table.has([pair])[row])
    advice = f"Pass its values in data=, as a column {name!r}."
    if name in responses:
        advice = "Give the value, or use rows that do not follow a gap in the response."
    if table.positions[row] < lag and table.sequences is not None:
        advice = "That sequence is too short: pass only the others in data=."
    raise ValueError(
        f"Drawing {table.describe_row(row)} needs {lagged(name, lag)}, which is missing. {advice}"
    )


def unbroken(
    spec: Specification, table: Table, first: np.ndarray, lengths: np.ndarray, lead: int = 0
) -> Problem:
    """Return the problem with a chain of ``lengths`` rows from each row in ``first``.

    Each chain also has the ``lead`` steps before, which only fill its memory.
    """
    sizes = lengths + lead
    rows, starts = spans(first - lead, sizes), sizes.cumsum() - sizes
    shown = np.ones(len(rows), bool)
    shown[(starts[:, None] + np.arange(lead)).ravel()] = False
    ready = np.tile(shown, (len(spec.emissions), 1))
    return Problem(spec, table, Steps(rows, starts, shown, ready, shown))


def carried_on(
    spec: Specification, table: Table, first: np.ndarray, lengths: np.ndarray
) -> Problem:
    """Return chains whose first laws the caller supplies, so that the model's reads no inputs."""
    problem = unbroken(spec, table, first, lengths)
    problem.rules[:] = 0
    return problem


def windows(
    spec: Specification, table: Table, first: np.ndarray, lengths: np.ndarray
) -> tuple[Problem, np.ndarray]:
    """Cut out each run of rows with those that it reads, as a sequence of its own.

    Runs may overlap. Returns their problem, which has no known regimes, and its steps' old rows.
    """
    before = np.minimum(table.positions[first], spec.needs.depth)
    sizes = before + lengths
    rows, positions = spans(first - before, sizes), spans(0 * first, sizes)
    columns = {name: column[rows] for name, column in table.columns.items()}
    if spec.columns.known is not None:
        columns[spec.columns.known] = np.full(len(rows), np.nan)
    cut = Table(columns, table.times[rows], None, positions, table.is_timed)
    problem = carried_on(spec, cut, sizes.cumsum() - lengths, lengths)
    return problem, rows[problem.steps.rows]
