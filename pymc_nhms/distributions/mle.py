"""Maximum likelihood for any ``pm.Model``."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, explicit_graph_inputs
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.arguments import first_row
from pymc_nhms.distributions.chains import forward_nodes
from pymc_nhms.distributions.estimates import MaximumLikelihood, flat_function, report
from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.distributions.maximise import Objective
from pymc_nhms.distributions.search import search, starting_points
from pymc_nhms.distributions.verdict import Inspector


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
    likelihood has many local maxima and is often unbounded. The result is the best maximum at which
    no regime has collapsed onto a few rows; if there is none, a warning names the regime.

    Parameters
    ----------
    model : pm.Model, optional
        By default the model in context.
    start : mapping, optional
        Starting values by variable name, on the natural scale, in place of the model's own.
        The ``params`` of an earlier result will do.
    starts : int, optional
        The number of climbs: by default 1 with ``start``, and else 20. All but the first begin
        at a random point.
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
    if single := [rv.name for rv in free if rv.dtype != "float64"]:
        raise ValueError(f"find_mle needs double precision; build {single} with floatX='float64'")

    values, point = [model.rvs_to_values[rv] for rv in free], _starting_point(model, start)
    candidates = [*free, *model.deterministics]
    reported = {
        variable.name: graph
        for variable, graph in zip(candidates, model.replace_rvs_by_values(candidates), strict=True)
        if graph.dtype not in discrete_dtypes and _is_function_of(graph, values)
    }
    observed = [*model.observed_RVs, *model.potentials]
    nodes = forward_nodes(model, observed)
    outputs = [loglik, *(node.outputs[0] for node in nodes.values()), *reported.values()]
    (loglik, *outputs), vector = join_nonshared_inputs(point, outputs, values)
    chains, natural = [terms.owner for terms in outputs[: len(nodes)]], outputs[len(nodes) :]
    objective = _objective(loglik, vector)
    origin = np.concatenate([point[value.name].ravel() for value in values])
    n_obs = _count_terms(model, observed, point)

    shifts = np.random.default_rng(seed).uniform(-1, 1, (starts, len(origin)))
    inspectors = [
        Inspector(model[name], node, vector, origin + shifts[0])
        for name, node in zip(nodes, chains, strict=True)
    ]
    points = starting_points(origin, shifts[1:], _pooled(chains, vector), n_obs)
    best, problem = search(
        objective, flat_function(natural[: len(free)], vector), inspectors, points, max_iter
    )
    if problem:
        warnings.warn(f"find_mle did not reach a regular maximum: {problem}", stacklevel=2)
    return report(model, list(reported), natural, vector, best)


def _objective(value: Variable, vector: Variable, **options: Any) -> Objective:
    value = rewrite_pregrad(value)
    gradient = pt.grad(value, vector, disconnected_inputs="ignore")
    return compile_graph([vector], [value, gradient], trust_input=True, **options)


def _pooled(chains: list[Apply], vector: Variable) -> Objective | None:
    """Return the sum of all regimes' log densities. One short climb is not worth compiling for."""
    if not chains:
        return None
    return _objective(pt.add(*(node.inputs[0].sum() for node in chains)), vector, mode=NUMPY_MODE)


def _count_terms(model: pm.Model, observed: list[Variable], point: dict[str, np.ndarray]) -> int:
    """Return the number of terms in the likelihood, after checking them at the starting values."""
    function = model.compile_fn(
        model.logp(observed, sum=False),
        inputs=model.value_vars,
        mode=NUMPY_MODE,
        on_unused_input="ignore",
    )
    with np.errstate(all="ignore"):
        terms = function(point)
    for variable, own in zip(observed, terms, strict=True):
        if (row := first_row(np.atleast_1d(~np.isfinite(own)))) is not None:
            raise ValueError(
                f"the likelihood is not finite at the starting values, from row {row} of "
                f"{variable.name} on. Check that row against the distribution's support, or pass "
                "another start=; model.debug() tells more"
            )
    return sum(map(np.size, terms))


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
        arrays = compile_graph([], values, mode=NUMPY_MODE, random_seed=0)()
    return {value.name: array for value, array in zip(model.value_vars, arrays, strict=True)}
