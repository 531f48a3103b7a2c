"""One hidden chain of any PyMC model, under draws of the model's variables."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.pytensorf import inputvars
from pytensor.graph.basic import Apply, Variable

from pymc_nhms.distributions.chains import ChainOfDraws, forward_nodes
from pymc_nhms.distributions.graphs import current_value
from pymc_nhms.distributions.series import Rows, plan_rows
from pymc_nhms.kernels.chain import Chain

# Transition weights in one batch of draws: enough to drown Python's share, and still in cache.
_BATCH_FLOATS = 2**19
# With fewer steps in all the draws, even a loop in Python is sooner done than a compilation.
_STEPS_TO_COMPILE = 200_000


def snapshot(model: pm.Model) -> pm.Model:
    """Return a copy without transforms, which ``pm.set_data`` on the original does not reach."""
    # PyMC refuses to copy a model that has initial values, and they do not matter here.
    bare = object.__new__(type(model.root))
    vars(bare).update(vars(model.root), rvs_to_initial_values={})
    return remove_value_transforms(bare)


def posterior_draws(idata: xr.DataTree | xr.Dataset) -> xr.Dataset:
    """Return the posterior group of what ``pm.sample`` gave, or a Dataset as it is."""
    if isinstance(idata, xr.DataTree):
        return idata["posterior"].to_dataset() if "posterior" in idata else idata.to_dataset()
    if not isinstance(idata, xr.Dataset):
        raise ValueError(
            "idata must be the result of pm.sample or a Dataset of parameters, not "
            f"{type(idata).__name__}"
        )
    return idata


def draws_of(draws: xr.Dataset, variables: Sequence[Variable]) -> list[np.ndarray]:
    """Return each of the variables' values, with all the draws along one first axis."""
    if absent := [variable.name for variable in variables if variable.name not in draws]:
        raise ValueError(f"idata has no draws of {absent}; pass the model that produced it")
    sizes = {dim: draws.sizes[dim] for dim in ("chain", "draw") if dim in draws.dims}
    arrays = []
    for variable in variables:
        array = draws[variable.name].variable
        array = array.set_dims({**sizes, **array.sizes}).to_numpy()
        shape = math.prod(sizes.values()), *array.shape[len(sizes) :]
        arrays.append(array.astype(variable.dtype, copy=False).reshape(shape))
    return arrays


class SampledChain:
    """The forward pass ``node`` of the variable or potential ``name``, under ``draws``."""

    def __init__(self, model: pm.Model, name: str, node: Apply, draws: xr.Dataset) -> None:
        self.model, self.name, self.draws = model, name, draws
        self.sample_coords = {dim: draws[dim] for dim in ("chain", "draw") if dim in draws.dims}
        self.sample_shape = tuple(map(len, self.sample_coords.values()))
        self.n_draws = math.prod(self.sample_shape)
        inputs = inputvars(node.inputs)
        self._values, self._chain_of = draws_of(draws, inputs), ChainOfDraws(node, inputs)
        if not self.n_draws:
            raise ValueError("idata has no draws")
        #: The chain under the first draw.
        self.first = self.chain(slice(1))
        self.states, self.steps = self.first.log_emission.shape
        self.regimes = self.first.log_transition.shape[1]

    def chain(self, draws: slice) -> Chain:
        """Return the chains of some draws, end to end."""
        count = len(range(self.n_draws)[draws])
        return self._chain_of(count, *(array[draws] for array in self._values))

    def batches(self) -> Iterator[tuple[slice, Chain]]:
        """Yield all the draws a few at a time, with their :meth:`chain`."""
        if self.n_draws * self.steps > _STEPS_TO_COMPILE:
            self._chain_of.compile_loops()
        size = max(_BATCH_FLOATS // (self.states * self.regimes * self.steps), 1)
        for first in range(0, self.n_draws, size):
            own = slice(first, first + size)
            chain = self.chain(own)
            for place in np.flatnonzero(~np.isfinite(chain.terms()))[:1]:
                draw, row = divmod(place, self.steps)
                index = tuple(map(int, np.unravel_index(first + draw, self.sample_shape)))
                raise ValueError(f"row {row} of {self.name} is impossible under draw {index}")
            yield own, chain

    @cached_property
    def _rows(self) -> Rows | None:
        variable = self.model[self.name]
        if (process := getattr(variable.owner.op, "process", None)) is None:
            return None
        inputs, value = process.unpack(variable.owner.inputs), self.model.rvs_to_values[variable]
        return plan_rows(process.step(inputs), inputs, value, process.may_restart)

    @cached_property
    def in_chain(self) -> np.ndarray:
        """Marks the rows (T,) that are steps of a chain, and not left between two by a gap."""
        return self._known(self._rows and self._rows.in_chain)

    @cached_property
    def ready(self) -> np.ndarray:
        """Marks the steps (T,) whose emission has its inputs."""
        return self._known(self._rows and self._rows.ready)

    def _known(self, marks: Variable | None) -> np.ndarray:
        known = None if marks is None else current_value(marks)
        return np.ones(self.steps, bool) if known is None else known

    def dim(self, axis: int) -> str:
        """Return the name of one of the variable's dimensions."""
        dims = self.model.named_vars_to_dims.get(self.name) or ()
        return (dims[axis] if axis < len(dims) else None) or f"{self.name}_dim_{axis}"

    def coords(self, dim: str, length: int) -> pd.Index | None:
        """Return the model's labels for a dimension, if it has so many."""
        labels = self.model.coords.get(dim)
        if labels is None or len(labels) != length:
            return None
        return pd.Index(list(labels), name=dim, tupleize_cols=False)


def sampled_chains(
    model: pm.Model, idata: xr.DataTree | xr.Dataset, names: Sequence[str] | None, argument: str
) -> list[SampledChain]:
    """Return the chains of a :func:`snapshot`: all, or the ``names`` that ``argument`` gave."""
    nodes = forward_nodes(model, [*model.basic_RVs, *model.potentials])
    if unknown := set(names or ()) - set(nodes):
        raise ValueError(f"{argument} must be among {sorted(nodes)}; got {sorted(unknown)}")
    if not nodes:
        raise ValueError("the model has no variable with one chain of hidden regimes")
    draws = posterior_draws(idata)
    return [SampledChain(model, name, nodes[name], draws) for name in names or nodes]
