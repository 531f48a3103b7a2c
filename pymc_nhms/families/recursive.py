"""Families that carry a state from row to row, as a GARCH carries its variance."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import rewrite_graph
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import variable_depends_on
from pytensor.tensor import TensorVariable

from pymc_nhms.components.numpy_functions import numpy_function
from pymc_nhms.families.density import Predictors
from pymc_nhms.families.family import Family
from pymc_nhms.ops.recursion_op import linear_recursion


class RecursiveFamily(Family):
    """A family whose distribution also reads a state, which each value updates.

    Every regime has its own state for each response, one number, and updates it on every row
    whichever regime holds. So the likelihood is exact. A sequence's first value is conditioned on.

    A subclass declares what a :class:`Family` does, and defines :meth:`first_state` and
    :meth:`next_state`. These and ``distribution`` take scalar tensors by name: ``state``, and the
    parameters of the row that it enters.
    """

    is_recursive = True

    def first_state(self, *args: Any, **parameters: Any) -> TensorVariable:
        """Return the state that enters the row of a sequence's first value."""
        raise NotImplementedError(f"{type(self).__name__} must define first_state().")

    def next_state(self, state: Any, y: Any, *args: Any, **parameters: Any) -> TensorVariable:
        """Return the state that follows a row with the value ``y``."""
        raise NotImplementedError(f"{type(self).__name__} must define next_state().")

    def state_after_gap(self, state: Any, *args: Any, **parameters: Any) -> TensorVariable:
        """Return the state that follows a row with no value. By default it stays as it was."""
        return state

    def natural(self, predictors: Predictors) -> dict[str, TensorVariable]:
        """Return the arguments of ``distribution``. The state comes after the predictors."""
        return super().natural(predictors[:-1]) | {"state": predictors[-1]}

    def margin(self, predictors: Sequence[np.ndarray], place: int) -> tuple[Any, list[np.ndarray]]:
        return self, [*super().margin(predictors[:-1], place)[1], predictors[-1][:, place, None]]

    def spread(self, **parameters: np.ndarray) -> np.ndarray | None:
        return next((parameters[p.name] for p in self.parameters if p.role == "scale"), None)

    def opening(self, predictors: Predictors) -> TensorVariable:
        """Return :meth:`first_state` for arrays of predictors."""
        natural = super().natural
        return _on_scalars(lambda *own: self.first_state(**natural(own)), *predictors)

    def graph(self, predictors: Predictors, *data: TensorVariable) -> TensorVariable:
        """Return log densities (K, rows), from ``y``, its mask, and those of :meth:`states`."""
        y, observed, feeds, begins = data
        return super().graph([*predictors, self.states(predictors, y, feeds, begins)], y, observed)

    def states(self, predictors: Predictors, y: Any, feeds: Any, begins: Any) -> TensorVariable:
        """Return the states (K, responses, rows) that enter consecutive rows.

        Only the values marked in ``feeds`` update it. Where it ``begins``, it is the first state.
        """
        first = self.opening(predictors)
        scalars = [*(pt.dscalar() for _ in [*predictors, "state", "y"]), pt.scalar(dtype="bool")]
        state, following = scalars[-3], self._following(*scalars)
        slope = pt.grad(following, state, disconnected_inputs="ignore")
        slope = rewrite_graph(slope, include=["canonicalize"], clone=True)
        if variable_depends_on(slope, [state]):
            return self._scanned(predictors, first, y, feeds, begins)
        level = graph_replace(following, {state: pt.zeros(())}, strict=False)
        arrays = dict(zip(scalars, [*predictors, first, y, feeds], strict=True))
        level, slope = vectorize_graph([level, slope], arrays)
        added = pt.switch(begins, level + slope * first, level)
        return pt.switch(begins, first, linear_recursion(added, pt.switch(begins, 0.0, slope)))

    def following(self, predictors: Predictors, y: Any, feeds: Any) -> TensorVariable:
        """Return the next states, for arrays of predictors that end with the present ones."""
        return _on_scalars(self._following, *predictors, y, feeds)

    @np.errstate(all="ignore")
    def advanced(self, predictors: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray:
        """Return :meth:`following` for NumPy arrays, in which a missing ``y`` is NaN."""
        return numpy_function(self, _advanced, [*predictors, y])(*predictors, y)

    @np.errstate(all="ignore")
    def opened(self, predictors: Sequence[np.ndarray]) -> np.ndarray:
        """Return :meth:`opening` for NumPy arrays."""
        return numpy_function(self, RecursiveFamily.opening, predictors)(*predictors)

    def _following(self, *scalars: TensorVariable) -> TensorVariable:
        *predictors, y, feeds = scalars
        named = self.natural(predictors)
        return pt.switch(feeds, self.next_state(y=y, **named), self.state_after_gap(**named))

    def _scanned(
        self, predictors: Predictors, first: TensorVariable, *data: TensorVariable
    ) -> TensorVariable:
        def step(*row: TensorVariable) -> list[TensorVariable]:
            *own, first, y, feeds, begins, carried = row
            state = pt.switch(begins, first, carried)
            return [state, self.following([*own, state], y, feeds)]

        arrays = pt.broadcast_arrays(*predictors, first, *data)
        rows = [array.transpose(2, 0, 1) for array in arrays]
        states, _ = pytensor.scan(
            step, rows, [None, rows[len(predictors)][0]], return_updates=False
        )
        return states.transpose(1, 2, 0)


def _advanced(family: RecursiveFamily, inputs: list) -> TensorVariable:
    *predictors, y = inputs
    return family.following(predictors, y, ~pt.isnan(y))


def _on_scalars(function: Callable, *arrays: TensorVariable) -> TensorVariable:
    scalars = [pt.scalar(dtype=array.dtype) for array in arrays]
    result = pt.as_tensor(function(*scalars)).astype("float64")
    result = vectorize_graph(result, dict(zip(scalars, arrays, strict=True)))
    return pt.atleast_Nd(result, n=arrays[0].ndim)
