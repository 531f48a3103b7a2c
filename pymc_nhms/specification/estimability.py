"""What a table must show for estimates to mean something. Given parameters need none of it."""

import numpy as np

from pymc_nhms.data.tables import Table
from pymc_nhms.kernels.first_state import GIVEN
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.specification.identification import encoders_of, repeated_term
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import Specification
from pymc_nhms.specification.usage import Usage, usages


def check_estimable(problem: Problem) -> None:
    """Refuse responses that never vary, and a covariate that does so only where nothing is read."""
    if problem.n_obs == 1:
        return  # The search refuses one row in its own words.
    spec, varies = problem.spec, False
    for part, (y, observed) in zip(spec.emissions, problem.responses, strict=True):
        family = part.component
        # Only a width can shrink onto a constant.
        has_width = len(part.blocks) == 1 or any(block.is_free for block in part.blocks[1:])
        for name, values, seen in zip(family.responses, y[0], observed[0], strict=True):
            varies = family.varies(values[seen]) or varies
            if has_width:
                family.check_sample(name, values[seen])
    if not varies:
        raise ValueError(
            f"The response {spec.needs.responses[0]!r} has the same value on every row that can be "
            "scored, and no other response varies. Check the column."
        )
    for usage in _with_unused(problem):
        design, rows = usage.design, usage.rows[usage.columns.any(axis=0)]
        is_lost = np.any(usage.block.unused, axis=(0, 1)) & (usage.block.index < 0).all(axis=(0, 1))
        for column in np.flatnonzero(is_lost).tolist():
            encoders = encoders_of(design, column)
            is_number = all(e.levels is None and len(e.names(False)) == 1 for e in encoders)
            if encoders and is_number and design.matrix(problem.table, rows)[column].any():
                raise repeated_term(design, column)


def check_rows_given(problem: Problem, what: str) -> None:
    """Refuse something that keeps the rows' times and gaps, if the regimes decided those."""
    if problem.spec.transition.component.exact or any(f.silent.any() for f in problem.families):
        raise ValueError(
            f"{what} takes the times of the rows and their missing values as given, but here they "
            "are outcomes: of exact=, or of a regime in which a response is never seen. For "
            "intervals use summary(), profile() or sample(), and for a check residuals()."
        )


def _with_unused(problem: Problem) -> list[Usage]:
    """Return the usages of the regressions that have both estimated and unused coefficients."""
    if not any(np.any(block.unused) for block in problem.spec.blocks):
        return []
    found = usages(problem.spec, problem.table, problem.steps)
    return [usage for usage in found if np.any(usage.block.unused) and not usage.block.is_constant]


def check_scored(problem: Problem, draws: np.ndarray) -> None:
    """Refuse another table whose likelihood needs a coefficient that was never estimated."""
    for usage in _with_unused(problem):
        for column, marks in enumerate(usage.columns):
            rows = usage.rows[marks]
            _check_ties(problem.spec, draws, usage.block, column, problem.table, rows)


def check_drawn(problem: Problem, draws: np.ndarray, wanted: np.ndarray | bool = True) -> None:
    """Refuse ``wanted`` steps to be drawn that need a coefficient that was never estimated."""
    reads = []
    for part, ready in zip(problem.spec.emissions, problem.steps.ready, strict=True):
        named = zip(part.component.parameters, part.blocks, strict=False)
        gates = [block for p, block in named if p.name in part.component.silencing]
        # A level that was always dry has no amounts, and with its own chance of rain needs none.
        gated = [gate.design for gate in gates]
        reads += [(b, ready[None]) for b in part.blocks if b in gates or b.design not in gated]
    _check_steps(problem, draws, reads, wanted)


def check_streamed(problem: Problem, draws: np.ndarray) -> None:
    """Refuse steps of a stream that need a coefficient that was never estimated."""
    if any(block.ties for block in problem.spec.blocks):
        reads: list = []
        for part, (y, observed) in zip(problem.spec.emissions, problem.responses, strict=True):
            marks = part.component.informative(np.where(observed, y, np.nan)[0])
            reads += zip(part.blocks, marks, strict=False)
        _check_steps(problem, draws, reads, True)


def _check_steps(
    problem: Problem, draws: np.ndarray, reads: list, wanted: np.ndarray | bool
) -> None:
    """Check the moves, the starts, and the blocks that ``reads`` pairs with marks (width, T)."""
    spec, table, rows = problem.spec, problem.table, problem.steps.rows
    is_given = np.zeros((1, len(rows)), bool)
    is_given[0, problem.steps.starts] = problem.rules == GIVEN
    reads = [*((block, ~is_given) for block in spec.transition.blocks), *reads]
    reads += [] if spec.initial.block is None else [(spec.initial.block, is_given)]
    for block, marks in reads:
        for column in block.ties:
            is_read = marks[column % len(marks)] & wanted & table.has(block.design.inputs)[rows]
            _check_ties(spec, draws, block, column, table, rows[is_read])


def _check_ties(
    spec: Specification,
    draws: np.ndarray,
    block: Block,
    column: int,
    table: Table,
    rows: np.ndarray,
) -> None:
    design, coefs = block.design, spec.layout.split(draws)[block.name]
    was_given = (block.unused & (coefs != block.fixed)).any()
    if design is None or column not in block.ties or was_given or not len(rows):
        return
    ties, matrix = block.ties[column], design.matrix(table, rows)
    sizes = np.abs(matrix) + np.hypot(design.centre, design.spread)[:, None]
    for tie, place in np.argwhere(np.abs(ties @ matrix) > 1e-6 * np.abs(ties) @ sizes):
        term = design.terms[np.flatnonzero(ties[tie] == 1)[-1]]
        raise ValueError(
            f"{term} has a value at {table.describe_row(rows[place])} that no scored row or move "
            f"of the fitted table had, so {block.label} has no estimate for it. Leave out such "
            "rows, or merge their level with another."
        )
