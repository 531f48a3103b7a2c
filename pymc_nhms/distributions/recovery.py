"""The hidden regimes of a sampled model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.pytensorf import inputvars
from pytensor.graph.basic import Apply

from pymc_nhms.chain.state_space import StateSpace, by_regime
from pymc_nhms.distributions.chains import ChainOfDraws, forward_nodes
from pymc_nhms.distributions.graphs import current_value
from pymc_nhms.distributions.series import plan_rows
from pymc_nhms.distributions.variable import SwitchingRV
from pymc_nhms.limits import check_array

# Transition weights in one batch of draws: enough to drown Python's share, and still in cache.
_BATCH_FLOATS = 2**19
# With fewer steps in all the draws, even a loop in Python is sooner done than a compilation.
_STEPS_TO_COMPILE = 200_000


def recover_regimes(
    idata: xr.DataTree | xr.Dataset,
    model: pm.Model | None = None,
    *,
    var_names: Sequence[str] | None = None,
    viterbi: bool = False,
    random_seed: Any = None,
) -> xr.Dataset:
    """Recover the regimes that the likelihood summed out, for each posterior draw.

    Parameters
    ----------
    idata : xarray.DataTree or xarray.Dataset
        The result of ``pm.sample``, or a Dataset of parameters such as ``find_mle(...).params``.
    model : pm.Model, optional
        By default the model in context.
    var_names : sequence of str, optional
        By default every switching variable, and every potential made with ``forward_loglik``.
    viterbi : bool
        Give the most probable path under each draw, ``y_viterbi``, in place of a drawn one.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    xarray.Dataset
        For a variable ``y``: ``y_smoothed`` (chain, draw, time, regime), the probability of each
        regime given all the data, and ``y_regime`` (chain, draw, time), one path drawn from the
        joint law. Time has the name and coords of the variable's first dimension. Rows that a
        missing input leaves between two chains hold NaN and -1.
    """
    model = remove_value_transforms(pm.modelcontext(model))
    draws = idata["posterior"].to_dataset() if isinstance(idata, xr.DataTree) else idata
    nodes = forward_nodes(model, [*model.basic_RVs, *model.potentials])
    names = [var_names] if isinstance(var_names, str) else var_names or list(nodes)
    if unknown := set(names) - set(nodes):
        raise ValueError(f"var_names must be among {sorted(nodes)}; got {sorted(unknown)}")
    if not nodes:
        raise ValueError("the model has no variable with one chain of hidden regimes")
    rng = None if viterbi else np.random.default_rng(random_seed)
    result = xr.Dataset()
    for name in names:
        result.update(_decode(name, nodes[name], model, draws, rng))
    return result


def _between_chains(name: str, model: pm.Model) -> np.ndarray | None:
    """Mark the rows (T,) that are no step of a chain."""
    variable = model[name]
    if not isinstance(op := variable.owner.op, SwitchingRV) or op.process is None:
        return None
    inputs, value = op.process.unpack(variable.owner.inputs), model.rvs_to_values[variable]
    rows = plan_rows(op.process.step(inputs), inputs, value, op.process.may_restart)
    return None if rows is None else current_value(~rows.in_chain)


def _decode(
    name: str, node: Apply, model: pm.Model, draws: xr.Dataset, rng: np.random.Generator | None
) -> xr.Dataset:
    """Return one variable's regimes. Without ``rng``, its paths are the most probable ones."""
    inputs = inputvars(node.inputs)
    if absent := [value.name for value in inputs if value.name not in draws]:
        raise ValueError(f"idata has no draws of {absent}; pass the model that produced it")
    sample_dims = [dim for dim in ("chain", "draw") if dim in draws.dims]
    sample_shape = tuple(draws.sizes[dim] for dim in sample_dims)
    if not (total := math.prod(sample_shape)):
        raise ValueError("idata has no draws")
    values = []
    for value in inputs:
        array = draws[value.name].transpose(*sample_dims, ...).to_numpy()
        array = array.astype(value.dtype, copy=False)
        values.append(array.reshape(total, *array.shape[len(sample_shape) :]))
    chain_of = ChainOfDraws(node, inputs)
    sample = chain_of(1, *(array[:1] for array in values))
    (states, steps), regimes = sample.log_emission.shape, sample.log_transition.shape[1]
    check_array(f"The regimes of {name} in every draw", total, steps, regimes)
    if total * steps > _STEPS_TO_COMPILE:
        chain_of.compile_loops()

    smoothed, paths = np.empty((total, steps, regimes)), np.empty((total, steps), "int32")
    batch = max(_BATCH_FLOATS // (states * regimes * steps), 1)
    for first in range(0, total, batch):
        own, count = slice(first, first + batch), min(batch, total - first)
        chain = chain_of(count, *(array[own] for array in values))
        for row in np.flatnonzero(~np.isfinite(chain.terms()))[:1]:
            index = tuple(map(int, np.unravel_index(first + row // steps, sample_shape)))
            raise ValueError(f"row {row % steps} of {name} is impossible under draw {index}")
        smoothed[own] = by_regime(chain.smoothed(), regimes).T.reshape(count, steps, regimes)
        path = (chain.draw_paths(rng, 1) if rng else chain.viterbi()).reshape(count, steps)
        paths[own] = StateSpace(regimes, states).regime_of(path)
    if (between := _between_chains(name, model)) is not None:
        smoothed[:, between], paths[:, between] = np.nan, -1

    time = (model.named_vars_to_dims.get(name) or [None])[0] or f"{name}_dim_0"
    coords: dict[str, Any] = {dim: draws[dim] for dim in sample_dims}
    for dim, length in ((time, steps), ("regime", regimes)):
        labels = model.coords.get(dim)
        coords[dim] = (
            list(labels) if labels is not None and len(labels) == length else range(length)
        )
    variables = {
        f"{name}_smoothed": (
            (*sample_dims, time, "regime"),
            smoothed.reshape(*sample_shape, steps, regimes),
        ),
        f"{name}_{'regime' if rng else 'viterbi'}": (
            (*sample_dims, time),
            paths.reshape(*sample_shape, steps),
        ),
    }
    return xr.Dataset(variables, coords)
