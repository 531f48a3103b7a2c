"""The prior of a whole model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.tensor import TensorVariable
from scipy import sparse

from pymc_nhms.components.compilation import interpreted
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.parameters.layout import generating_orders
from pymc_nhms.parameters.links import IDENTITY
from pymc_nhms.priors.default_priors import Default, default_priors, standardising
from pymc_nhms.priors.laws import DIRICHLET, Law, numbers
from pymc_nhms.priors.overrides import match, pieces_of
from pymc_nhms.priors.pieces import (
    STANDARD_NORMAL,
    BlockPrior,
    Piece,
    data,
    held,
    link_of,
    places,
)
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.random_effects import Effects

# Below this many parameters a dense product is faster than a sparse one.
_LARGEST_DENSE = 150


class Prior:
    """Independent pieces for every free block, scaled to the rows of ``problem``.

    Coefficients here are those of ``effects.layout``: the model's, then any random effects'.
    ``laws`` holds the user's priors by name.
    """

    def __init__(self, problem: Problem, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping):
            raise ValueError("priors must be a dict, such as {'y_sigma': pm.HalfNormal.dist(1)}.")
        self.problem, self.effects = problem, Effects(problem)
        self.laws = {key: Law.read(key, prior) for key, prior in given.items()}
        spreads = {
            effect.sd.label: Law("HalfNormal", {"loc": np.zeros(()), "sigma": effect.unit})
            for effect in self.effects
        }
        self._all_laws = spreads | self.laws
        self._overrides = match(self._all_laws, self.effects.blocks)

    @cached_property
    def _defaults(self) -> dict[str, Default]:
        return default_priors(self.problem)

    @cached_property
    def blocks(self) -> list[BlockPrior]:
        """The prior of each free block."""
        return [BlockPrior(b, self._pieces_of(b)) for b in self.effects.blocks if b.is_free]

    def _pieces_of(self, block: Block) -> list[Piece]:
        given = list(pieces_of([o for o in self._overrides if o.block is block]))
        marks = places(block)[1]
        left = ~np.any([np.zeros(marks.shape[1], bool), *(sets for _, sets in given)], axis=0)
        if not left.any():
            return [piece for piece, _ in given]
        is_contrast = block is self.problem.spec.initial.block
        reading, shift = standardising(block, self._defaults[block.name], left, is_contrast)
        writing = marks[:, left] @ np.linalg.inv(reading[:, left])
        # A slope with a prior of its own moves the intercept, to leave the mean predictor alone.
        return [
            Piece(STANDARD_NORMAL, shift.shape, IDENTITY, reading, shift, writing),
            *(replace(p, writing=p.writing - writing @ reading @ p.reading.T) for p, _ in given),
        ]

    def places(self, block: Block) -> np.ndarray:
        """Return where in the coefficients each free parameter of ``block`` first stands."""
        return self.effects.layout.spans[block.name].start + places(block)[0]

    def read(self, coefs: TensorVariable) -> list[list[TensorVariable]]:
        """Return the values of each block's pieces, at ``coefs`` (draws, size)."""
        return [own.read(coefs[:, self.places(own.block)]) for own in self.blocks]

    def write(self, values: Sequence[Sequence[TensorVariable]]) -> TensorVariable:
        """Undo :meth:`read`. Random effects are left at zero."""
        free = {own.block: own.write(v) for own, v in zip(self.blocks, values, strict=True)}
        zeros = pt.zeros_like(next(iter(free.values()))[..., :1])
        flat = [free[b] if b in free else zeros + data(held(b), 0) for b in self.effects.blocks]
        return pt.concatenate(flat, axis=-1)

    @property
    def is_normal(self) -> bool:
        """Whether every piece is a default, and so a standard normal."""
        return not self._overrides

    def is_symmetric(self, order: np.ndarray) -> bool:
        """Tell whether the prior stays the same when regime ``order[k]`` is numbered k."""
        return all(override.is_symmetric(order) for override in self._overrides)

    @property
    def is_exchangeable(self) -> bool:
        """Whether the prior treats all the regimes alike."""
        return all(map(self.is_symmetric, generating_orders(self.problem.spec.regimes)))

    def __call__(self, coefs: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log density and its gradient, for the model's own coefficients.

        Each piece's density is on its own scale, as in ``pm.find_MAP``.
        """
        entries, reading, transposed, shift = self._standardising
        standard, gradient = reading @ coefs[entries] - shift, np.zeros(len(coefs))
        value = -0.5 * (standard @ standard) - 0.5 * math.log(2 * math.pi) * len(shift)
        gradient[entries] = transposed @ -standard
        if not self.laws:
            return value, gradient
        extra, extra_gradient = self._given_density(self._padded(coefs))
        return value + float(extra), gradient + extra_gradient[0, : len(coefs)]

    def supported(self, coefs: np.ndarray) -> np.ndarray:
        """Return ``coefs`` with any value that its prior rules out moved to a typical one."""
        is_whole = len(coefs) > self.problem.spec.layout.size
        if not self.laws or (not is_whole and np.isfinite(self(coefs)[0])):
            return coefs
        return self._move_inside(self._padded(coefs))[0, : len(coefs)]

    def _padded(self, coefs: np.ndarray) -> np.ndarray:
        return np.append(coefs, np.zeros(self.effects.layout.size - len(coefs)))[None]

    @cached_property
    def _standardising(self) -> tuple:
        found = [(own.block, own.pieces[0]) for own in self.blocks if own.pieces[0].is_default]
        entries = np.concatenate([np.zeros(0, int), *(self.places(b) for b, _ in found)])
        reading = sparse.block_diag(
            [sparse.coo_array((0, 0)), *(p.reading for _, p in found)], "csr"
        )
        reading = reading if len(entries) > _LARGEST_DENSE else reading.toarray()
        return entries, reading, reading.T, np.concatenate([[], *(p.shift for _, p in found)])

    @cached_property
    def _given_density(self) -> Callable:
        coefs, total = pt.dmatrix(), pt.zeros(())
        for own, values in zip(self.blocks, self.read(coefs), strict=True):
            for piece, value in zip(own.pieces, values, strict=True):
                if own.block in self.problem.spec.blocks and not piece.is_default:
                    total += piece.logp(value).sum()
        return interpreted([coefs], [total, pt.grad(total, coefs, disconnected_inputs="ignore")])

    @cached_property
    def _move_inside(self) -> Callable:
        def inside(piece: Piece, value: TensorVariable) -> TensorVariable:
            if piece.transform is None or piece.law.name == DIRICHLET:
                return value
            return pt.where(pt.isinf(piece.logp(value)), support_point(piece.dist()), value)

        coefs = pt.dmatrix()
        pairs = zip(self.blocks, self.read(coefs), strict=True)
        moved = [list(map(inside, own.pieces, values)) for own, values in pairs]
        return interpreted([coefs], self.write(moved))

    def __getstate__(self) -> dict[str, Any]:
        # Other processes rebuild the functions, which is quicker than sending them.
        return {k: v for k, v in vars(self).items() if k not in ("_given_density", "_move_inside")}

    def describe(self) -> list[str]:
        """Return one line for each prior."""
        lines = []
        for block, pieces in ((own.block, own.pieces) for own in self.blocks):
            own = [override for override in self._overrides if override.block is block]
            if pieces[0].is_default:
                left = (block.index >= 0) & ~np.any([o.where for o in own], axis=0)
                lines += _default_lines(block, self._defaults[block.name], left)
            lines += [f"{o.key} ~ {self._all_laws[o.key]}" for o in own]
        return lines + [f"{e.values.label} ~ Normal(0, {e.sd.label})" for e in self.effects]


def _default_lines(block: Block, default: Default, left: np.ndarray) -> list[str]:
    lines, link = [], link_of(block).name
    for place, term in enumerate(block.terms):
        columns = left[..., place].any(axis=0)
        if not columns.any():
            continue
        rows = left[..., place].argmax(axis=0)[columns]
        mean, sd = (numbers(values[rows, columns, place]) for values in (default.mean, default.sd))
        if not block.is_constant:
            is_level = place == 0 and block.design is not None and block.design.has_intercept
            name = (
                f"{block.label} at the mean of the terms" if is_level else f"{block.label}[{term}]"
            )
        elif type(block).natural is not Block.natural:
            name = f"link({block.label})"
        else:
            name = block.label if link == "identity" else f"{link}({block.label})"
        lines.append(f"{name} ~ Normal({mean}, {sd})")
    return lines
