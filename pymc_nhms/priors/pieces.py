"""A prior is made of pieces: independent random variables that add up to a block.

The graphs here take any leading axes, and hold their numbers in shared variables, so that what is
compiled for one data set serves the next.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.components.compilation import without_checks
from pymc_nhms.parameters.blocks import Block, SimplexBlock
from pymc_nhms.parameters.links import IDENTITY, LOG, Link
from pymc_nhms.priors.laws import DIRICHLET, Law

STANDARD_NORMAL = Law("Normal", {"mu": np.array(0.0), "sigma": np.array(1.0)})

#: The links that a user's prior can pass through, on tensors.
FORWARD = {
    "identity": pt.as_tensor,
    "log": pt.log,
    "logit": lambda p: pt.log(p) - pt.log1p(-p),
    "log_excess": lambda nu: pt.log(nu - 2),
}


def data(array: np.ndarray | TensorVariable, static: int | None = None) -> TensorVariable:
    """Return a shared variable, with the lengths of its first ``static`` axes in its type."""
    if isinstance(array, TensorVariable):
        return array
    shape = array.shape[:static] + (None,) * (array.ndim - len(array.shape[:static]))
    return pytensor.shared(np.array(array, order="C"), borrow=True, shape=shape)


def places(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return the first flat place of each free parameter, and marks (size, free) of all of them."""
    owners, first = np.unique(block.index, return_index=True)
    return first[owners >= 0], block.index.reshape(-1, 1) == owners[owners >= 0]


def held(block: Block) -> np.ndarray:
    """Return a block's flat coefficients with the free ones at zero."""
    return np.where(block.index < 0, block.fixed, 0.0).ravel()


def link_of(block: Block) -> Link:
    """Return the link between a block's reported values and its coefficients."""
    return block.link if block.is_constant else IDENTITY


def is_simplex(block: Block) -> bool:
    """Tell whether a block is reported as probabilities that sum to 1."""
    return isinstance(block, SimplexBlock) and block.is_constant


def is_plain(block: Block) -> bool:
    """Tell whether graphs can go both ways between a block's coefficients and its report."""
    natural = SimplexBlock.natural if is_simplex(block) else Block.natural
    is_usual = type(block).natural is natural and not np.any(getattr(block, "floor", 0))
    return not block.is_constant or (is_usual and block.link.name in FORWARD)


@dataclass(frozen=True, eq=False)
class Piece:
    """One random variable of ``shape``, which has the given ``law``.

    Flat and on the scale of ``link``, it is ``reading @ free - shift`` for the block's free
    parameters, in the order of :func:`places`. It adds ``writing @ (linked + shift)`` to the block.
    """

    law: Law
    shape: tuple[int, ...]
    link: Link
    reading: np.ndarray
    shift: np.ndarray
    writing: np.ndarray

    @property
    def is_default(self) -> bool:
        """Whether this holds a block's standardised parameters."""
        return self.law.name == "Normal" and not self.law.parameters["mu"].ndim

    @cached_property
    def transform(self) -> Any:
        """PyMC's map from the law's support to the real line, or None if they are the same."""
        if self.is_default:
            return None
        model = pm.Model(model=None)
        return model.rvs_to_transforms[model.register_rv(self.dist(), "piece")]

    @property
    def real_shape(self) -> tuple[int, ...]:
        """The shape on the real line."""
        return *self.shape[:-1], self.shape[-1] - (self.law.name == DIRICHLET)

    def dist(self) -> TensorVariable:
        """Return a new random variable."""
        return self.law.dist(self.shape)

    def logp(self, value: TensorVariable) -> TensorVariable:
        """Return the log density of each independent entry."""
        if self.is_default:
            return -0.5 * (value**2 + math.log(2 * math.pi))
        return without_checks(pm.logp(self.dist(), value))

    def read(self, free: TensorVariable) -> TensorVariable:
        """Return the variable (..., *shape), given the block's free parameters (..., free)."""
        linked = _unflat(free @ data(self.reading.T) - data(self.shift), self.shape)
        if self.law.name == DIRICHLET:
            return pt.special.softmax(linked, axis=-1)
        return self.link.symbolic_inverse(linked)

    def flat(self, value: TensorVariable) -> TensorVariable:
        """Join the variable's own axes into one."""
        return value.flatten(value.ndim - len(self.shape) + 1)


@dataclass(frozen=True, eq=False)
class BlockPrior:
    """The pieces of one free block. Its *coordinates* are theirs on the real line, end to end."""

    block: Block
    pieces: Sequence[Piece]

    @property
    def size(self) -> int:
        """The number of coordinates, which is that of the free parameters."""
        return self.pieces[0].reading.shape[1]

    def read(self, free: TensorVariable) -> list[TensorVariable]:
        """Return the pieces' values, given the free parameters (..., free)."""
        return [piece.read(free) for piece in self.pieces]

    def write(self, values: Sequence[TensorVariable]) -> TensorVariable:
        """Return the block's flat coefficients (..., entries), given the pieces' values."""
        total = data(held(self.block) + sum(piece.writing @ piece.shift for piece in self.pieces))
        for piece, value in zip(self.pieces, values, strict=True):
            link = LOG if piece.law.name == DIRICHLET else piece.link
            total += piece.flat(FORWARD[link.name](value)) @ data(piece.writing.T)
        return total

    def logp(self, values: Sequence[TensorVariable], batch: int = 0) -> TensorVariable:
        """Return the log density of the pieces' values, summed over all but ``batch`` axes."""
        terms = (piece.logp(value) for piece, value in zip(self.pieces, values, strict=True))
        return pt.add(*(_total(term, batch) for term in terms))

    def unconstrain(self, values: Sequence[TensorVariable]) -> TensorVariable:
        """Return the coordinates (..., size) of the pieces' values."""
        real = [
            p.flat(value if p.transform is None else p.transform.forward(value, *_inputs(p)))
            for p, value in zip(self.pieces, values, strict=True)
        ]
        return pt.concatenate(real, axis=-1)

    def constrain(self, point: TensorVariable) -> tuple[list[TensorVariable], TensorVariable]:
        """Undo :meth:`unconstrain`, and return the log Jacobian (...) of doing so as well."""
        values, jacobian, first = [], pt.zeros(point.shape[:-1]), 0
        for piece in self.pieces:
            stop = first + math.prod(piece.real_shape)
            value = _unflat(point[..., first:stop], piece.real_shape)
            if piece.transform is not None:
                stretch = piece.transform.log_jac_det(value, *_inputs(piece))
                jacobian += _total(stretch, point.ndim - 1)
                value = piece.transform.backward(value, *_inputs(piece))
            values.append(value)
            first = stop
        return values, jacobian


def _inputs(piece: Piece) -> list:
    return piece.dist().owner.inputs


def _unflat(flat: TensorVariable, shape: tuple[int, ...]) -> TensorVariable:
    return flat if len(shape) == 1 else flat.reshape((*tuple(flat.shape)[:-1], *shape))


def _total(terms: TensorVariable, batch: int) -> TensorVariable:
    return terms.sum(axis=tuple(range(batch, terms.ndim)))
