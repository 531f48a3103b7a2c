"""A maximum of a model's likelihood, on the natural scale and with labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import compile as compile_graph
from pytensor.graph.basic import Variable

from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.distributions.maximise import Maximum, jacobian


@dataclass(frozen=True, repr=False)
class MaximumLikelihood:
    """The result of :func:`find_mle`.

    Attributes
    ----------
    params, se : xarray.Dataset
        Estimates on their natural scales, and standard errors from the observed information.
    loglik : float
    n_params : int
        The number of free values that affect the likelihood.
    converged : bool
        Whether the search ended at a strict local maximum, with no regime collapsed.
    """

    params: xr.Dataset
    se: xr.Dataset
    loglik: float
    n_params: int
    converged: bool

    def summary(self) -> pd.DataFrame:
        """Return ``estimate`` and ``se``, with one row for each entry of each variable."""
        rows = {}
        for name, values in self.params.items():
            for index in np.ndindex(values.shape):
                labels = [values[dim].values[i] for dim, i in zip(values.dims, index, strict=True)]
                label = f"{name}[{', '.join(map(str, labels))}]" if index else name
                rows[label] = values.values[index], self.se[name].values[index]
        return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "se"])

    def __repr__(self) -> str:
        status = "converged" if self.converged else "not converged"
        return f"loglik {self.loglik:.4f}, {self.n_params} parameters, {status}\n{self.summary()}"


def flat_function(graphs: list[Variable], vector: Variable) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from ``vector`` to all entries of the graphs, end to end."""
    joined = pt.concatenate([graph.ravel() for graph in graphs])
    return compile_graph([vector], joined, mode=NUMPY_MODE)


def report(
    model: pm.Model, names: list[str], natural: list[Variable], vector: Variable, best: Maximum
) -> MaximumLikelihood:
    """Label the estimates, and carry their covariance to the natural scale."""
    with np.errstate(all="ignore"):  # a failed climb can end anywhere
        estimates = compile_graph([vector], natural, mode=NUMPY_MODE)(best.point)
        slopes = jacobian(flat_function(natural, vector), best.point)
    errors = np.full(len(slopes), np.nan)
    if best.covariance is not None:
        errors = np.sqrt(((slopes @ best.covariance) * slopes).sum(axis=1))
        errors[slopes[:, best.idle].any(axis=1)] = np.nan
    params, se = xr.Dataset(), xr.Dataset()
    for name, estimate in zip(names, estimates, strict=True):
        named = model.named_vars_to_dims.get(name) or [None] * estimate.ndim
        dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]
        coords = {dim: list(model.coords[dim]) for dim in dims if model.coords.get(dim)}
        params[name] = xr.DataArray(estimate, coords, dims)
        error, errors = np.split(errors, [estimate.size])
        se[name] = params[name].copy(data=error.reshape(estimate.shape))
    return MaximumLikelihood(params, se, best.value, int((~best.idle).sum()), best.converged)
