"""Between draws of the coefficients and the groups that ArviZ reads."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from pymc_nhms.parameters.blocks import RULED_OUT_LOGIT
from pymc_nhms.prediction.formula_source import FormulaSource
from pymc_nhms.priors.pieces import is_plain
from pymc_nhms.sampling import pointwise
from pymc_nhms.sampling.relabelling import SAMPLE_DIMS
from pymc_nhms.specification import named_parameters
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.random_effects import Effects
from pymc_nhms.to_pymc.loglik_graph import observations
from pymc_nhms.to_pymc.parameter_variables import variable_name
from pymc_nhms.to_pymc.pymc_model import observed_name

#: The most pointwise terms that are stored unasked: 400 MB.
MOST_TERMS = 50_000_000


def posterior_group(effects: Effects, draws: np.ndarray) -> xr.Dataset:
    """Label ``draws`` (chains, n, size) as ``fit.params`` and ``to_pymc()`` name them."""
    spec, parts = effects.spec, effects.layout.split(draws)
    group = named_parameters.to_dataset(spec, draws[..., : spec.layout.size], *SAMPLE_DIMS)
    for block in effects.blocks:
        dims, coefs = (*SAMPLE_DIMS, *block.coords), parts[block.name]
        if block not in spec.blocks:
            group[block.label] = dims, block.report(coefs).values
            group = group.assign_coords({dim: list(c) for dim, c in block.coords.items()})
        elif block.is_free and not is_plain(block):
            group[variable_name(block)] = dims, block.shaped(coefs)
    return group


def read_draws(effects: Effects, group: xr.Dataset) -> np.ndarray:
    """Undo :func:`posterior_group`."""
    parts = {}
    for block in effects.blocks:
        if not block.is_free and block in effects.spec.blocks:
            parts[block.name] = block.fixed
            continue
        name = variable_name(block)
        if name not in group:
            raise ValueError(f"The posterior has no draws of {name!r}, which this model needs.")
        values = named_parameters.aligned(block, group[name], *SAMPLE_DIMS)
        shape = *values.shape[:2], *block.index.shape
        coefs = block.read(values) if is_plain(block) else values.reshape(shape)
        parts[block.name] = (
            np.where(block.index < 0, block.fixed, coefs) if block.is_free else coefs
        )
    return effects.layout.join(parts)


def to_idata(
    problem: Problem, effects: Effects, draws: np.ndarray, groups: Mapping[str, xr.Dataset]
) -> xr.DataTree:
    """Return everything that ArviZ needs. ``groups`` holds the sampler's, and any attributes."""
    name, y = observed_name(problem), observations(problem)
    attrs = groups["posterior"].attrs
    posterior = posterior_group(effects, draws).assign_attrs(attrs)
    for block in effects.spec.blocks:
        if not (block.hidden or block.is_constant) and block.is_ruled_out.any():
            posterior[block.label].values[np.isneginf(posterior[block.label])] = RULED_OUT_LOGIT
    given, coefs = effects.conditional_problem(problem), effects.conditional_coefs(draws)
    source = FormulaSource(given, coefs.reshape(-1, coefs.shape[2]))
    tree = {**groups, "posterior": posterior, "observed_data": observed_group(source, y)}
    if draws[..., 0].size * len(y) <= MOST_TERMS:
        terms = pointwise.log_likelihood(source, len(draws), pointwise.ONE_STEP)
        tree["log_likelihood"] = terms.to_dataset(name=name)
    return xr.DataTree.from_dict(tree)


def observed_group(source: FormulaSource, y: np.ndarray, *leading: str) -> xr.Dataset:
    """Label the scored steps of responses (..., T, responses) as the observed variable."""
    values = pointwise.scored_steps(source, y[..., 0] if y.shape[-1] == 1 else y, *leading)
    return values.to_dataset(name=observed_name(source.problem))
