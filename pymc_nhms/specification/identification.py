"""Coefficients that the data say nothing about, and so are no parameters.

They keep their place in a block, since rows that are not scored may still need their columns.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd

from pymc_nhms.data.formulas import Design
from pymc_nhms.data.formulas.encoder import Encoder
from pymc_nhms.data.tables import Table
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.specification.usage import Usage

# This many rows for each column are nearly always enough to show that all of them are used.
_SAMPLE_ROWS = 50


def without_unused(usage: Usage, table: Table, responses: Sequence[str]) -> Block:
    """Return the block with those coefficients held that no step tells from the others."""
    block, design = usage.block, usage.design
    _refuse_repeats(usage, table, responses)
    # Regimes that can hold on the same steps share the work.
    kinds = [cases.tobytes() for cases in usage.cases.T]
    alike = [kinds.index(kind) for kind in kinds]

    @cache
    def root(row: int, column: int) -> np.ndarray | None:
        rows = usage.table_rows(row, column)
        if len(rows) == len(usage.fitted) and not design.redundant.any():
            return None
        return _root_if_short(design, table, rows)

    places = product(set(alike), range(len(usage.columns)))
    if not np.any(usage.silenced) and all(root(*place) is None for place in places):
        return block
    unused, ties = np.zeros(block.index.shape, bool), {}
    for column in range(block.index.shape[1]):
        own = [root(row, column % len(usage.columns)) for row in alike]
        roots = [design.root if r is None else r for r in own] * (len(block.index) // len(own))
        for row in np.flatnonzero(np.broadcast_to(usage.silenced, unused.shape[:2])[:, column]):
            roots[row] = design.root[:0]
        unused[:, column] = _unused(design, block.index[:, column], roots)
        short = [r for r in own if r is not None]
        if unused[:, column].any() and len(short) == len(own):
            ties[column] = _ties(np.vstack(short), block.index[:, column], unused[:, column])
    if not unused.any():
        return block
    typical = block.level(np.broadcast_to(block.centre, block.index.shape[:2]))
    is_idle = (unused | (block.index < 0)).all(axis=2, keepdims=True)
    held = block.holding(unused, np.where(is_idle, typical, 0.0))
    return replace(held, unused=unused, ties=ties)


def _root_if_short(design: Design, table: Table, rows: np.ndarray) -> np.ndarray | None:
    """Return a triangular root of the columns' mean products on ``rows``, unless of full rank."""
    count = len(design.names)
    if not len(rows):
        return np.zeros((0, count))
    if design.is_constant:
        return None
    stride = len(rows) // (_SAMPLE_ROWS * count)
    for chosen in [rows[::stride], rows] if stride > 1 else [rows]:
        root = np.linalg.qr(design.matrix(table, chosen).T, mode="r") / math.sqrt(len(chosen))
        if len(root) == count and (np.abs(root.diagonal()) > _negligible(root)).all():
            return None
    return root


def _negligible(root: np.ndarray) -> np.ndarray:
    """Return how much of each column the others may leave, while it still counts as theirs."""
    return np.maximum(1e-7 * np.linalg.norm(root[1:], axis=0), 1e-11 * np.linalg.norm(root, axis=0))


def _unused(design: Design, index: np.ndarray, roots: list[np.ndarray]) -> np.ndarray:
    """Mark the free entries of ``index`` (rows, terms) that the others make up for."""
    # A term's last columns go first, so that if its base level is unused the next takes its place.
    terms = np.array([design.terms.index(term) for term in design.terms])
    order = np.lexsort((-np.arange(len(terms)), terms))
    is_shared = ((index >= 0) & (index == index[0])).all(axis=0)[order]
    unused, remainders = np.zeros(index.shape, bool), [np.array(root) for root in roots]
    for row, remainder in enumerate(remainders):
        own = order[(index[row, order] >= 0) & ~is_shared]
        unused[row] = _sweep(remainder, own, _negligible(remainder))
    pooled = np.linalg.norm([_negligible(root) for root in roots], axis=0)
    return unused | _sweep(np.vstack(remainders), order[is_shared], pooled)


def _ties(root: np.ndarray, index: np.ndarray, unused: np.ndarray) -> np.ndarray:
    """Return mixtures (n, terms) that are 0 on all rows in use: one for each column none needs."""
    kept = ((index >= 0) & ~unused).any(axis=0)
    lost = unused.any(axis=0) & ~kept
    ties = np.eye(len(kept))[lost]
    if not len(root):
        return ties[:0]
    ties[:, kept] = -np.linalg.lstsq(root[:, kept], root[:, lost])[0].T
    return ties


def _sweep(matrix: np.ndarray, columns: np.ndarray, negligible: np.ndarray) -> np.ndarray:
    """Project ``columns`` out of ``matrix`` in turn, and mark those of which nothing was left."""
    spent = np.zeros(matrix.shape[1], bool)
    for column in columns:
        size = np.linalg.norm(matrix[:, column])
        spent[column] = size <= negligible[column]
        if not spent[column]:
            direction = matrix[:, column] / size
            matrix -= np.outer(direction, direction @ matrix)
    return spent


def encoders_of(design: Design, column: int) -> list[Encoder]:
    """Return the factors of the term that a column belongs to."""
    term = design.formula.terms[design.formula.term_names.index(design.terms[column])]
    return [design.encoders[factor] for factor in term]


def repeated_term(design: Design, column: int) -> ValueError:
    """Return the error for a column that adds nothing to those before it."""
    return ValueError(
        f"In {design.formula.text!r}, {design.names[column]} is constant or a combination of the "
        "terms before it, on the rows that can be used (or there are fewer rows than terms). "
        "Drop it."
    )


def _refuse_repeats(usage: Usage, table: Table, responses: Sequence[str]) -> None:
    """Refuse an estimated term that repeats the others, rather than lacks rows of its own."""
    design = usage.design
    if not design.redundant.any():
        return
    is_free = (usage.block.index >= 0).any(axis=(0, 1))
    spent = _sweep(np.array(design.root), np.flatnonzero(is_free), _negligible(design.root))
    for column in np.flatnonzero(spent & design.redundant).tolist():
        encoders = encoders_of(design, column)
        is_zero = not design.root[:, column].any()
        read = {name for encoder in encoders for name, _ in encoder.inputs}
        silent = [r for r in responses if r in read and pd.Series(table.columns[r]).nunique() == 1]
        if is_zero and (silent or all(_is_ever_nonzero(e, table) for e in encoders)):
            continue
        if silent:
            raise ValueError(
                f"The response {silent[0]!r} has the same value on every row, so the term "
                f"{design.names[column]} is constant. Check the column, or drop the term."
            )
        if not _has_empty_cell(encoders, table, usage.fitted):
            raise repeated_term(design, column)


def _is_ever_nonzero(encoder: Encoder, table: Table) -> bool:
    source = partial(table.lagged, rows=np.flatnonzero(table.has(encoder.inputs)))
    return encoder.levels is not None or bool(np.any(encoder.value(source)))


def _has_empty_cell(encoders: list[Encoder], table: Table, rows: np.ndarray) -> bool:
    """Tell whether some level, or some combination of levels, is on none of the rows."""
    counts = {encoder: len(encoder.levels) for encoder in encoders if encoder.levels is not None}
    source = partial(table.lagged, rows=rows)
    cells = pd.DataFrame(dict(enumerate(encoder.value(source) for encoder in counts)))
    return bool(counts) and len(cells.drop_duplicates()) < math.prod(counts.values())
