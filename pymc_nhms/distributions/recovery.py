"""The hidden regimes of a sampled model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nhms.chain.state_space import StateSpace, by_regime
from pymc_nhms.distributions.sampled_chain import SampledChain, sampled_chains, snapshot
from pymc_nhms.limits import check_array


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
    names = [var_names] if isinstance(var_names, str) else var_names
    rng = None if viterbi else np.random.default_rng(random_seed)
    result = xr.Dataset()
    for sampled in sampled_chains(snapshot(pm.modelcontext(model)), idata, names, "var_names"):
        result.update(_by_draw(sampled, rng))
    return result


def _by_draw(sampled: SampledChain, rng: np.random.Generator | None) -> xr.Dataset:
    """Return one variable's regimes. Without ``rng``, its paths are the most probable ones."""
    name, total, steps, regimes = sampled.name, sampled.n_draws, sampled.steps, sampled.regimes
    check_array(f"The regimes of {name} in every draw", total, steps, regimes)
    smoothed, paths = np.empty((total, steps, regimes)), np.empty((total, steps), "int32")
    for own, chain in sampled.batches():
        smoothed[own] = by_regime(chain.smoothed(), regimes).T.reshape(-1, steps, regimes)
        path = (chain.draw_paths(rng, 1) if rng else chain.viterbi()).reshape(-1, steps)
        paths[own] = StateSpace.of_moves(chain.log_transition).regime_of(path)
    smoothed[:, ~sampled.in_chain], paths[:, ~sampled.in_chain] = np.nan, -1

    coords: dict[str, Any] = dict(sampled.sample_coords)
    for dim, length in ((sampled.dim(0), steps), ("regime", regimes)):
        labels = sampled.coords(dim, length)
        coords[dim] = range(length) if labels is None else labels
    shape, dims = [len(labels) for labels in coords.values()], list(coords)
    variables = {
        f"{name}_smoothed": (dims, smoothed.reshape(shape)),
        f"{name}_{'regime' if rng else 'viterbi'}": (dims[:-1], paths.reshape(shape[:-1])),
    }
    return xr.Dataset(variables, coords)
