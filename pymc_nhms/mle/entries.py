"""The entries of a model's variables on their natural scales, end to end and with labels."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from pymc.pytensorf import compile as compile_graph

from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.mle.model_likelihood import Target
from pymc_nhms.search.covariance import NUDGE

_TRACE = 1e-7


class Entries:
    """Every entry of a target's free variables and of their deterministic functions."""

    def __init__(self, target: Target) -> None:
        graphs, model = list(target.natural.values()), target.model
        self._function = compile_graph([target.vector], graphs, mode=NUMPY_MODE)
        self._free, self._blank = [rv.name for rv in target.free], {}
        for name, array in zip(target.natural, self._function(target.origin), strict=True):
            named = model.named_vars_to_dims.get(name) or [None] * array.ndim
            dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]
            coords = {dim: list(model.coords[dim]) for dim in dims if model.coords.get(dim)}
            self._blank[name] = xr.DataArray(array, coords, dims)
        self._owners = np.repeat(list(self._blank), [array.size for array in self._blank.values()])
        self.labels = pd.Index(
            f"{name}[{', '.join(map(str, place))}]" if place else name
            for name, array in self._blank.items()
            for place in product(*(array[dim].values for dim in array.dims))
        )

    def values(self, point: np.ndarray) -> np.ndarray:
        """Return the entries at a point of the unconstrained parameters."""
        return np.concatenate([array.ravel() for array in self._function(point)])

    def many(self, points: np.ndarray) -> np.ndarray:
        """Return a row of entries for each point."""
        return np.array([self.values(point) for point in points])

    def belong_to(self, names: Sequence[str]) -> np.ndarray:
        """Mark the entries of the named variables."""
        return np.isin(self._owners, names)

    def movement(self, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return how far each entry moves, in all, under each of the ``steps`` from a point."""
        before = self.values(point)
        return sum((np.abs(self.values(point + step) - before) for step in steps), 0 * before)

    def are_moved(self, point: np.ndarray, steps: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """Mark the entries that ``steps`` move, by more than a trace of what ``axes`` do."""
        return self.movement(point, NUDGE * steps) > _TRACE * self.movement(point, NUDGE * axes)

    def moved(self, point: np.ndarray, step: np.ndarray, axes: np.ndarray) -> list[str]:
        """Return the labels of the free variables' entries that a step moves."""
        is_moved = self.are_moved(point, step[None], axes)
        return list(self.labels[is_moved & self.belong_to(self._free)])

    def dataset(self, entries: np.ndarray) -> xr.Dataset:
        """Return entries in the shapes of their variables."""
        return xr.Dataset(
            {
                name: blank.copy(data=entries[self._owners == name].reshape(blank.shape))
                for name, blank in self._blank.items()
            }
        )
