"""The meaning of a family's ``shared=``."""

from collections.abc import Mapping, Sequence

import numpy as np

from pymc_nhms.data.formulas import parse_formula
from pymc_nhms.parameters.blocks import Block


def share(blocks: Sequence[tuple[str, Block]], shared: Sequence[str]) -> list[Block]:
    """Tie across regimes what ``shared`` names in (parameter, block) pairs, the main one first."""
    parameters = dict(blocks)
    marks = [
        [_named(entry, parameter, block, parameters) for entry in shared]
        for parameter, block in blocks
    ]
    for place, entry in enumerate(shared):
        if not any(mark[place].any() for mark in marks):
            terms = [term for _, block in blocks for term in _formula_terms(block)]
            known = list(dict.fromkeys([*parameters, *terms]))
            raise ValueError(f"shared= names {entry!r}, not one of {known}.")
    return [
        block.sharing(np.any(mark, axis=0)) for (_, block), mark in zip(blocks, marks, strict=True)
    ]


def _formula_terms(block: Block) -> list[str]:
    return block.terms if block.design is None else block.design.terms


def _named(entry: str, parameter: str, block: Block, parameters: Mapping[str, Block]) -> np.ndarray:
    """Mark the block's terms that one entry names."""
    if entry in parameters:
        return np.full(len(block.terms), entry == parameter)
    names = [entry] if entry in block.terms else parse_formula(entry).term_names[-1:]
    found = np.isin(_formula_terms(block), names) | np.isin(block.terms, names)
    # Every parameter has an intercept; the word means the main one's.
    has_intercept = block.design is None or block.design.has_intercept
    found[0] &= parameter == next(iter(parameters)) or not has_intercept
    return found
