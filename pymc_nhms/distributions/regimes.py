"""The hidden regimes of a sampled model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import inputvars
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort

from pymc_nhms.kernels.chain import Chain
from pymc_nhms.ops.forward import Forward


def _forward_nodes(model: pm.Model, var_names: Sequence[str] | None) -> dict[str, Apply]:
    """Return, by variable, the forward pass in its log-probability."""
    variables = [*model.basic_RVs, *model.potentials]
    nodes = {}
    for variable, logp in zip(variables, model.logp(variables, sum=False), strict=True):
        found = [node for node in toposort([logp]) if isinstance(node.op, Forward)]
        if len(found) == 1:
            nodes[variable.name] = found[0]
    if unknown := set(var_names or ()) - set(nodes):
        raise ValueError(f"var_names must be among {sorted(nodes)}; got {sorted(unknown)}")
    if not nodes:
        raise ValueError("the model has no variable with one chain of hidden regimes")
    return {name: nodes[name] for name in var_names or nodes}


def recover_regimes(
    idata: xr.DataTree | xr.Dataset,
    model: pm.Model | None = None,
    *,
    var_names: Sequence[str] | None = None,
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
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    xarray.Dataset
        For a variable ``y``: ``y_smoothed`` (chain, draw, time, regime), the probability of each
        regime given all the data, and ``y_regime`` (chain, draw, time), one path drawn from the
        joint law. Time has the name and coords of the variable's first dimension.
    """
    model = remove_value_transforms(pm.modelcontext(model))
    draws = idata["posterior"].to_dataset() if isinstance(idata, xr.DataTree) else idata
    nodes = _forward_nodes(model, [var_names] if isinstance(var_names, str) else var_names)
    rng = np.random.default_rng(random_seed)
    result = xr.Dataset()
    for name, node in nodes.items():
        result.update(_decode(name, node, model, draws, rng))
    return result


def _decode(
    name: str, node: Apply, model: pm.Model, draws: xr.Dataset, rng: np.random.Generator
) -> xr.Dataset:
    inputs = inputvars(node.inputs)
    if absent := [value.name for value in inputs if value.name not in draws]:
        raise ValueError(f"idata has no draws of {absent}; pass the model that produced it")
    sample_dims = [dim for dim in ("chain", "draw") if dim in draws.dims]
    sample_shape = tuple(draws.sizes[dim] for dim in sample_dims)
    values = [draws[value.name].transpose(*sample_dims, ...).to_numpy() for value in inputs]
    weights = compile_graph(inputs, node.inputs)

    smoothed = paths = np.empty(0)
    for index in np.ndindex(sample_shape):
        emission, transition, initial, starts = weights(*(value[*index, ...] for value in values))
        chain = Chain(emission, transition, initial, starts, node.op.normalise)
        regimes, steps = transition.shape[1], emission.shape[1]
        if not np.isfinite(chain.terms().sum()):
            raise ValueError(f"the data of {name} are impossible under draw {index} of idata")
        if not smoothed.size:
            smoothed = np.empty((*sample_shape, steps, regimes))
            paths = np.empty((*sample_shape, steps), "int32")
        # A chain of higher order holds the present regime in the last digit of its state.
        smoothed[index] = chain.smoothed().reshape(-1, regimes, steps).sum(axis=0).T
        paths[index] = chain.draw_paths(rng, 1)[0] % regimes

    time = (model.named_vars_to_dims.get(name) or [None])[0] or f"{name}_dim_0"
    coords: dict[str, Any] = {dim: draws[dim] for dim in sample_dims}
    for dim, length in ((time, steps), ("regime", regimes)):
        labels = model.coords.get(dim)
        coords[dim] = (
            list(labels) if labels is not None and len(labels) == length else range(length)
        )
    variables = {
        f"{name}_smoothed": ((*sample_dims, time, "regime"), smoothed),
        f"{name}_regime": ((*sample_dims, time), paths),
    }
    return xr.Dataset(variables, coords)
