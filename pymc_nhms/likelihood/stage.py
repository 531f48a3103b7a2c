"""One family or transition on a run of steps: its log weights, and their gradient."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pymc_nhms.components.compilation import Compiled
from pymc_nhms.kernels.compiler import Size
from pymc_nhms.kernels.linear import predict, predict_pullback, rows_together
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.specification.problem import Problem

type Views = dict[str, np.ndarray]

LONGEST_WHOLE = 2**18
_PIECE = 2**14
# Derivatives at an infinite predictor are NaN. Here they have reached their limit.
_FAR = 100.0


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
        self._products = []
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
            self.predictors.append(predictor)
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
        if self.compiled is None:
            results = [cotangent]
        elif self._has_infinities:
            near = (np.nan_to_num(p, posinf=_FAR, neginf=-_FAR) for p in self.predictors)
            results = self.compiled.pullback(*near, *self._prepared, cotangent)
        else:
            results = self.compiled.pullback(*self.arguments, cotangent)
        for place, total in self._sums:
            total += results[place]
        for place, together, design, total in self._pullbacks:
            predict_pullback(together, results[place].reshape(len(total), -1), design, total)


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
