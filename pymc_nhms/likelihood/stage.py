"""One family or transition on a run of steps: its log weights, and their gradient."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_nhms.components.compilation import Compiled
from pymc_nhms.kernels.compiler import Size
from pymc_nhms.kernels.linear import predict, predict_pullback, rows_together
from pymc_nhms.likelihood.local_derivatives import LocalDerivatives
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.specification.problem import Problem

type Views = dict[str, np.ndarray]

LONGEST_WHOLE = 2**18
_PIECE = 2**14
# Derivatives at an infinite predictor are NaN. Here they have reached their limit.
_FAR = 100.0


@dataclass(frozen=True, eq=False)
class Directions:
    """Some directions in the coefficients, and the Hessian's ``products`` with them, to add to.

    Each part has a method ``push`` that takes these. It returns the rates at which its latest value
    changes, and a function to ``pull`` back those of its latest cotangent.
    """

    count: int
    rates: Views
    products: Views
    #: What the stages have worked out for any directions, at the present coefficients.
    shared: dict


class Arena:
    """Hands out arrays, and after :meth:`rewind` the same memory again, for no larger ones."""

    def __init__(self) -> None:
        self._memory: list[np.ndarray] = []
        self._taken = 0

    def rewind(self) -> None:
        """Start again from the first array."""
        self._taken = 0

    def take(self, *shape: int) -> np.ndarray:
        """Return an array that starts on a cache line, so that no vector load straddles two."""
        size = math.prod(shape)
        if self._taken == len(self._memory):
            memory = np.empty(size + 8)
            self._memory.append(memory[-memory.__array_interface__["data"][0] // 8 % 8 :])
        self._taken += 1
        return self._memory[self._taken - 1][:size].reshape(shape)


class Stage:
    """One part on some steps: its blocks' predictors, and its graph unless that is the identity.

    It reads the arrays in ``coefs`` and adds to those in ``gradient``, which the caller changes
    in place. Everything is looked up beforehand, since a short series takes microseconds.
    """

    def __init__(
        self,
        problem: Problem,
        blocks: Sequence[Block],
        columns: slice | np.ndarray,
        coefs: Views,
        gradient: Views,
        compiled: Compiled | None = None,
        data: Sequence[np.ndarray] = (),
        arena: Arena | None = None,
    ) -> None:
        arena = arena or Arena()
        self.compiled, self.predictors = compiled, []
        self._products, self._free_blocks = [], []
        self._sums: list[tuple[int, np.ndarray]] = []
        self._pullbacks: list[tuple[int, Size, np.ndarray, np.ndarray]] = []
        for block in blocks:
            predictor, design = coefs[block.name], problem.matrix(block)
            place = len(self._sums) + len(self._pullbacks)
            if design is not None:
                design = np.ascontiguousarray(design[:, columns])
                (terms, steps), rows = design.shape, math.prod(block.index.shape[:2])
                together, flat = rows_together(rows, terms), arena.take(rows, steps)
                self._products.append((together, predictor.reshape(rows, terms), design, flat))
                predictor = flat.reshape(*block.index.shape[:2], steps)
                if block.is_free:
                    total = gradient[block.name].reshape(rows, terms)
                    self._pullbacks.append((place, together, design, total))
            elif block.is_free:
                self._sums.append((place, gradient[block.name]))
            if block.is_free:
                self._free_blocks.append((block, design))
            self.predictors.append(predictor)
        self._is_free = [block.is_free for block in blocks]
        prepared = compiled.prepare(*(array[..., columns] for array in data)) if compiled else []
        self.arguments = (*self.predictors, *prepared)
        self._prepared = prepared
        self._has_infinities = bool(data) and any(np.isinf(b.fixed).any() for b in blocks)
        self._steps = max(max(array.shape) for array in self.arguments)

    def update(self) -> None:
        """Bring the predictors up to date with the coefficients."""
        for product in self._products:
            predict(*product)

    def value(self) -> np.ndarray:
        """Return the part's log weights."""
        self.update()
        if self.compiled is None:
            return self.predictors[0]
        if self._steps > LONGEST_WHOLE:
            return _in_pieces(self.compiled.value, self.arguments, self._steps)
        return np.ascontiguousarray(self.compiled.value(*self.arguments)[0])

    def pull(self, cotangent: np.ndarray) -> None:
        """Add the gradient that follows from the ``cotangent`` of the latest value."""
        self._cotangent = cotangent
        if self.compiled is None:
            results = [cotangent]
        elif self._has_infinities:
            results = self.compiled.pullback(*self._finite_arguments(), cotangent)
        else:
            results = self.compiled.pullback(*self.arguments, cotangent)
        for place, total in self._sums:
            total += results[place]
        for place, together, design, total in self._pullbacks:
            predict_pullback(together, results[place].reshape(len(total), -1), design, total)

    def _finite_arguments(self) -> Sequence[np.ndarray]:
        if not self._has_infinities:
            return self.arguments
        near = (np.nan_to_num(p, posinf=_FAR, neginf=-_FAR) for p in self.predictors)
        return *near, *self._prepared

    def push(self, along: Directions) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Differentiate :meth:`value` and :meth:`pull`, as :class:`Directions` says."""
        if not self._free_blocks:
            return np.zeros((along.count, *self.value().shape)), lambda _: None
        v_predictors = [_times(along.rates[b.name], design) for b, design in self._free_blocks]
        if self.compiled is not None and self not in along.shared:
            units = [block.unit for block, _ in self._free_blocks]
            along.shared[self] = LocalDerivatives(
                self.compiled, self._finite_arguments(), self._is_free, units
            )
        local = along.shared.get(self)

        def pull(h_value: np.ndarray) -> None:
            results = local.pull(self._cotangent, v_predictors, h_value) if local else [h_value]
            for (block, design), result in zip(self._free_blocks, results, strict=True):
                along.products[block.name] += _times_transposed(result, design)

        return local.push(v_predictors) if local else v_predictors[0], pull


def _times(coefs: np.ndarray, design: np.ndarray | None) -> np.ndarray:
    """Return the predictors (..., steps or 1) of ``coefs`` (..., terms)."""
    if design is None:
        return coefs
    flat = np.ascontiguousarray(coefs).reshape(-1, len(design))
    product = np.empty((len(flat), design.shape[1]))
    predict(rows_together(coefs[0, ..., 0].size, len(design)), flat, design, product)
    return product.reshape(*coefs.shape[:-1], -1)


def _times_transposed(d_predictors: np.ndarray, design: np.ndarray | None) -> np.ndarray:
    if design is None:
        return d_predictors
    flat = np.ascontiguousarray(d_predictors).reshape(-1, design.shape[1])
    total = np.zeros((len(flat), len(design)))
    predict_pullback(
        rows_together(len(flat) // len(d_predictors), len(design)), flat, design, total
    )
    return total.reshape(*d_predictors.shape[:-1], -1)


def _in_pieces(function: Callable, arguments: Sequence[np.ndarray], steps: int) -> np.ndarray:
    """Apply a compiled value to a few steps at a time.

    Whole, its arrays would be fresh small pages, whose faults take longer than the arithmetic.
    """
    whole = None
    for first in range(0, steps, _PIECE):
        piece = slice(first, first + _PIECE)
        parts = (a[tuple(piece if n == steps else slice(None) for n in a.shape)] for a in arguments)
        (values,) = function(*map(np.ascontiguousarray, parts))
        whole = np.empty((*values.shape[:-1], steps)) if whole is None else whole
        whole[..., piece] = values
    assert whole is not None
    return whole
