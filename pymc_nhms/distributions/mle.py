"""Maximum likelihood for any ``pm.Model``."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, explicit_graph_inputs
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.graphs import INTERPRETED
from pymc_nhms.distributions.maximise import Maximum, jacobian, maximise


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
        Whether the search ended at a strict local maximum.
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


def find_mle(
    model: pm.Model | None = None,
    *,
    start: Mapping[Any, Any] | None = None,
    starts: int | None = None,
    max_iter: int = 1000,
    seed: Any = 0,
) -> MaximumLikelihood:
    """Maximise the likelihood of a PyMC model: its observed variables and its potentials.

    Priors give only the parameters' supports and the default starting point. A switching
    likelihood has many local maxima and is often unbounded: a climb that ends at a strict maximum
    is preferred to any that does not, but look at the scales of the one returned.

    Parameters
    ----------
    model : pm.Model, optional
        By default the model in context.
    start : mapping, optional
        Starting values by variable name, on the natural scale, in place of the model's own.
        The ``params`` of an earlier result will do.
    starts : int, optional
        The number of climbs: by default 1 with ``start``, and else 20. All but the first begin
        at a random point near the starting values.
    max_iter : int
        The most iterations in each climb.
    seed : int or numpy.random.Generator
        Seeds the random starting points. The default gives the same answer on every run.

    Returns
    -------
    MaximumLikelihood
        It covers the free variables that the likelihood reads (so no hyperparameters), and the
        ``pm.Deterministic`` functions of them.
    """
    model = pm.modelcontext(model)
    starts = (20 if start is None else 1) if starts is None else starts
    if starts < 1:
        raise ValueError(f"starts must be at least 1; got {starts}")
    loglik = model.datalogp
    read = set(ancestors([loglik]))
    free = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in read]
    if not free:
        raise ValueError("the model has no free variable that affects an observed one")
    if discrete := [rv.name for rv in free if rv.dtype in discrete_dtypes]:
        raise ValueError(f"find_mle needs continuous parameters; sum out or fix {discrete}")

    values, point = [model.rvs_to_values[rv] for rv in free], _starting_point(model, start)
    candidates = [*free, *model.deterministics]
    reported = {
        variable.name: graph
        for variable, graph in zip(candidates, model.replace_rvs_by_values(candidates), strict=True)
        if graph.dtype not in discrete_dtypes and _is_function_of(graph, values)
    }
    (loglik, *natural), vector = join_nonshared_inputs(point, [loglik, *reported.values()], values)
    loglik = rewrite_pregrad(loglik)
    objective = compile_graph([vector], [loglik, pt.grad(loglik, vector)], trust_input=True)
    origin = np.concatenate([point[value.name].ravel() for value in values])
    if not np.isfinite(objective(origin)[0]):
        raise ValueError("the likelihood is not finite at the starting values; see model.debug()")

    shifts = np.random.default_rng(seed).uniform(-1, 1, (starts, len(origin)))
    shifts[0] = 0
    climbs = [maximise(objective, origin + shift, max_iter) for shift in shifts]
    best = max(climbs, key=lambda end: (end.converged, np.nan_to_num(end.value, nan=-np.inf)))
    if not best.converged:
        warnings.warn(
            "find_mle did not reach a strict maximum: it ran out of iterations, a parameter runs "
            "to a limit or is not identified, or the regimes are equal. Pass another start=, more "
            "starts= or a larger max_iter=",
            stacklevel=2,
        )
    return _report(model, list(reported), compile_graph([vector], natural, mode=INTERPRETED), best)


def _is_function_of(graph: Variable, values: list[Variable]) -> bool:
    inputs = set(explicit_graph_inputs(graph))
    return bool(inputs) and inputs <= set(values)


def _starting_point(model: pm.Model, start: Mapping[Any, Any] | None) -> dict[str, np.ndarray]:
    """Return the starting values on the unconstrained scale."""
    start = {} if start is None else start
    by_name = {rv.name: rv for rv in model.free_RVs}
    if isinstance(start, xr.Dataset) and set(start) & set(by_name):
        start = start.drop_vars(
            [variable.name for variable in model.deterministics], errors="ignore"
        )
    if unknown := sorted(set(map(str, start)) - set(by_name)):
        raise ValueError(f"start names {unknown}, but the free variables are {sorted(by_name)}")
    given = {by_name[name]: np.asarray(start[name], by_name[name].dtype) for name in start}
    shapes = model.eval_rv_shapes() if given else {}
    for rv, value in given.items():
        if value.shape != (shape := tuple(map(int, shapes[rv.name]))):
            raise ValueError(f"start[{rv.name!r}] must have shape {shape}; got {value.shape}")
    values = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values | given,
        return_transformed=True,
    )
    with np.errstate(all="ignore"):  # a value outside its support is reported by the caller
        arrays = compile_graph([], values, mode="FAST_COMPILE", random_seed=0)()
    return {value.name: array for value, array in zip(model.value_vars, arrays, strict=True)}


def _report(model: pm.Model, names: list[str], to_natural: Any, best: Maximum) -> MaximumLikelihood:
    """Label the estimates, and carry their covariance to the natural scale."""

    def flat(point: np.ndarray) -> np.ndarray:
        return np.concatenate([array.ravel() for array in to_natural(point)])

    with np.errstate(all="ignore"):  # a failed climb can end anywhere
        estimates = to_natural(best.point)
        slopes = jacobian(flat, best.point, 1e-6 * np.maximum(np.abs(best.point), 1.0))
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
