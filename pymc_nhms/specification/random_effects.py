"""Random intercepts, written ``(1 | group)``.

A draw of a model with effects is one vector: the model's coefficients, the effects' standard
deviations, then the effects. Given the effects, it is an ordinary model with an indicator column
for each level of the group, and as such it is decoded and simulated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_nhms.data.formulas import Design, Formula, parse_formula, quote
from pymc_nhms.data.tables import Table
from pymc_nhms.limits import MAX_TERMS
from pymc_nhms.parameters.blocks import REGIME, TO_REGIME, Block, plain_name
from pymc_nhms.parameters.layout import Layout
from pymc_nhms.parameters.links import LOG
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import Specification


@dataclass(frozen=True, eq=False, kw_only=True)
class EffectBlock(Block):
    """Effects (rows, width, levels). No optimiser moves them, so none is free."""

    level_dim: str
    levels: pd.Index

    @property
    def is_constant(self) -> bool:
        return False

    @property
    def label(self) -> str:
        return self.name

    @property
    def terms(self) -> list[str]:
        return list(map(str, self.levels))

    @property
    def coords(self) -> dict[str, Sequence]:
        *others, _ = super().coords.items()
        return dict(others) | {self.level_dim: self.levels.tolist()}


@dataclass(frozen=True, eq=False)
class Effect:
    """Normal deviations from each free intercept of ``block``, one for each level of ``group``."""

    block: Block
    group: str
    sd: Block
    values: EffectBlock

    @property
    def unit(self) -> np.ndarray:
        """The size of a large effect, in a shape that broadcasts to the reported ``sd``."""
        return np.squeeze(self.block.unit).astype(float)

    def codes(self, problem: Problem) -> np.ndarray:
        """Return the level of each step."""
        return self.values.levels.get_indexer(problem.table.columns[self.group][problem.steps.rows])


class Effects(Sequence[Effect]):
    """All the random intercepts of a model, for the levels in ``tables`` or else the problem's."""

    def __init__(self, problem: Problem, tables: Sequence[Table] = ()) -> None:
        self.spec = problem.spec
        self._effects = [
            _effect(block, group, _levels(group, tables or [problem.table]))
            for block, formula in _formulas(self.spec)
            for group in dict.fromkeys(formula.groups)
        ]
        self.blocks = [*self.spec.blocks, *(e.sd for e in self), *(e.values for e in self)]

    def __len__(self) -> int:
        return len(self._effects)

    def __getitem__(self, place: int) -> Effect:  # type: ignore[override]
        return self._effects[place]

    @cached_property
    def layout(self) -> Layout:
        """How the model's blocks and the effects' make one vector."""
        return Layout(self.blocks) if self else self.spec.layout

    @cached_property
    def conditional_spec(self) -> Specification:
        """The model given the effects, in which they are the coefficients of indicators."""
        changed: dict[str, Block] = {}
        for effect in self:
            block = changed.get(effect.block.name, effect.block)
            changed[block.name] = _with_indicators(block, effect)
        return self.spec.with_blocks(list(changed.values())) if self else self.spec

    def conditional_problem(self, problem: Problem) -> Problem:
        """Return ``problem`` under :attr:`conditional_spec`."""
        return Problem(self.conditional_spec, problem.table, problem.steps) if self else problem

    @cached_property
    def source(self) -> np.ndarray:
        """Where in a draw each coefficient of :attr:`conditional_spec` stands."""
        parts = self.layout.split(np.arange(self.layout.size))
        for effect in self:
            name = effect.block.name
            parts[name] = np.concatenate([parts[name], parts[effect.values.name]], axis=-1)
        return np.concatenate([parts[block.name].ravel() for block in self.spec.blocks])

    def conditional_coefs(self, draws: np.ndarray) -> np.ndarray:
        """Take ``draws`` (..., size) to the coefficients of :attr:`conditional_spec`."""
        return draws.take(self.source, axis=-1) if self else draws

    def extended(self, draws: np.ndarray, known: "Effects", rng: np.random.Generator) -> np.ndarray:
        """Return ``draws`` (n, size) of the ``known`` effects, with new ones for new levels."""
        parts = known.layout.split(draws)
        for effect, old in zip(self, known, strict=True):
            index, levels = effect.sd.index[..., 0], effect.values.levels
            noise = rng.standard_normal((len(draws), index.max() + 1, len(levels)))[:, index]
            values = np.exp(parts[effect.sd.name]) * noise
            values[..., levels.get_indexer(old.values.levels)] = parts[old.values.name]
            parts[effect.values.name] = values
        return self.layout.join(parts)


def _formulas(spec: Specification) -> Iterator[tuple[Block, Formula]]:
    """Yield each formula that has a random intercept, with its block."""
    if spec.initial.formula is not None and spec.initial.formula.groups:
        raise ValueError("initial= takes no random intercept.")
    for part in spec.parts:
        for parameter, formula in part.component.formulas.items():
            if not formula.groups:
                continue
            name = getattr(part.component, "prefixed", str)(parameter)
            block = next((block for block in part.blocks if block.name == name), None)
            has_intercept = block and block.design is not None and block.design.has_intercept
            if block is None or not has_intercept or not (block.index[..., 0] >= 0).any():
                raise ValueError(
                    f"In {formula.text!r}, (1 | {formula.groups[0]}) has no estimated intercept to "
                    "vary. Drop it, or keep the intercept free."
                )
            yield block, formula


def _levels(group: str, tables: Sequence[Table]) -> pd.Index:
    for table in tables:
        missing = pd.isna(table.columns[group])
        if missing.any():
            place = table.describe_row(int(missing.argmax()))
            raise ValueError(f"Column {group!r} is missing at {place}, but (1 | {group}) needs it.")
    levels = pd.Index(np.concatenate([pd.unique(np.asarray(t.columns[group])) for t in tables]))
    if levels.nunique() < 2:
        raise ValueError(f"(1 | {group}) needs at least two values in column {group!r}.")
    is_whole = levels.dtype.kind == "f" and (levels % 1 == 0).all()
    return (levels.astype(int) if is_whole else levels).unique()


def _effect(block: Block, group: str, levels: pd.Index) -> Effect:
    labels: dict = {
        "row_dims": block.row_dims, "width_dim": block.width_dim, "width_labels": block.width_labels
    }  # fmt: skip
    word = plain_name(group)
    name, index = f"{block.name}_{word}", block.index[..., :1]
    sd = Block(
        name=f"{name}_sd", index=index, fixed=np.full(index.shape, -np.inf), link=LOG, **labels
    )
    shape = (*index.shape[:2], len(levels))
    is_taken = group in (REGIME, TO_REGIME, "chain", "draw", "time", "step")
    values = EffectBlock(
        name=name, index=np.full(shape, -1), fixed=np.zeros(shape), levels=levels,
        level_dim=f"{word}_level" if is_taken else word, **labels,
    )  # fmt: skip
    return Effect(block, group, sd, values)


def _with_indicators(block: Block, effect: Effect) -> Block:
    levels, count = effect.values.levels, len(effect.values.levels)
    if count > MAX_TERMS:
        raise ValueError(f"(1 | {effect.group}) has {count:,} levels; the limit is {MAX_TERMS:,}.")
    columns = {effect.group: pd.Categorical(levels, levels)}
    one_each = Table(columns, levels, None, np.arange(count), False)
    formula = parse_formula(f"0 + C({quote(effect.group)})")
    assert block.design is not None
    return replace(
        block,
        design=block.design.joined(Design(formula, one_each, np.arange(count))),
        index=np.concatenate([block.index, effect.values.index], axis=-1),
        fixed=np.concatenate([block.fixed, effect.values.fixed], axis=-1),
        unused=np.pad(
            np.broadcast_to(block.unused, block.index.shape), [(0, 0), (0, 0), (0, count)]
        ),
        ties={column: np.pad(ties, [(0, 0), (0, count)]) for column, ties in block.ties.items()},
    )
