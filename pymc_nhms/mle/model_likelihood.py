"""A PyMC model's likelihood as a function of one vector of unconstrained parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, explicit_graph_inputs, toposort
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.arguments import first_row
from pymc_nhms.distributions.chains import forward_nodes
from pymc_nhms.distributions.graphs import NUMPY_MODE, current_value
from pymc_nhms.limits import MAX_PARAMETERS
from pymc_nhms.mle.hidden import Hidden


class Target:
    """The likelihood of a model's observed variables and potentials, as graphs of ``vector``.

    ``chains`` are those of them that sum a regime out, and ``rest`` is the sum of the others.
    ``natural`` holds the free variables and their deterministic functions, by name.
    """

    def __init__(self, model: pm.Model, start: Mapping[Any, Any] | None) -> None:
        observed = [*model.observed_RVs, *model.potentials]
        loglik, nodes = model.datalogp, forward_nodes(model, observed)
        self.model, self.free = model, _free_variables(model, loglik)
        values, point = [model.rvs_to_values[rv] for rv in self.free], _starting_point(model, start)
        self.origin = np.concatenate([point[value.name].ravel() for value in values])
        if len(self.origin) > MAX_PARAMETERS:
            raise ValueError(
                f"the model has {len(self.origin):,} parameters; the limit is {MAX_PARAMETERS:,}"
            )
        self.rows = _count_terms(model, observed, point)
        #: The number of observed values: inf with a potential, which does not tell.
        self.n_values = sum(map(self._count, observed))

        candidates = [*self.free, *model.deterministics]
        reported = {
            variable.name: graph
            for variable, graph in zip(
                candidates, model.replace_rvs_by_values(candidates), strict=True
            )
            if graph.dtype not in discrete_dtypes and _is_function_of(graph, values)
        }
        others = [variable for variable in observed if variable.name not in nodes]
        rest = model.logp(others, jacobian=False) if others else pt.zeros(())
        emitting = set(ancestors([rest, *(node.inputs[0] for node in nodes.values())]))
        #: The free variables that some density reads, rather than transitions alone.
        self.emitting = [rv.name for rv in self.free if model.rvs_to_values[rv] in emitting]

        graphs = [loglik, rest, *(node.outputs[0] for node in nodes.values()), *reported.values()]
        (self.loglik, self.rest, *graphs), self.vector = join_nonshared_inputs(
            point, graphs, values
        )
        self.natural = dict(zip(reported, graphs[len(nodes) :], strict=True))
        self.chains = [
            Hidden(model[name], self.data(model[name]), terms.owner, self.vector, self.origin)
            for name, terms in zip(nodes, graphs, strict=False)
        ]

    def data(self, variable: Variable) -> np.ndarray | None:
        """Return a variable's observations, or None for a potential."""
        value = self.model.rvs_to_values.get(variable)
        return None if value is None else current_value(value)

    def _count(self, variable: Variable) -> float:
        data = self.data(variable)
        return np.inf if data is None else int((~np.isnan(data)).sum())

    def moves_logits(self, point: np.ndarray, step: np.ndarray) -> bool:
        """Tell whether a step changes what any softmax reads, the forward pass's included."""
        logits = [own for chain in self.chains for own in chain.node.inputs[1:3]]
        nodes = toposort([self.loglik])
        logits += [node.inputs[0] for node in nodes if isinstance(node.op, Softmax | LogSoftmax)]
        function = compile_graph([self.vector], logits, mode=NUMPY_MODE, on_unused_input="ignore")
        with np.errstate(all="ignore"):
            pairs = zip(function(point), function(point + step), strict=True)
        return not all(np.allclose(before, after, rtol=0, atol=1e-3) for before, after in pairs)

    def with_gradient(self, value: Variable, *inputs: Variable, **options: Any) -> Callable:
        """Compile the function from the vector, and any ``inputs``, to a value and its gradient."""
        value = rewrite_pregrad(value)
        gradient = pt.grad(value, self.vector, disconnected_inputs="ignore")
        return compile_graph(
            [self.vector, *inputs], [value, gradient], trust_input=True, on_unused_input="ignore",
            **options,
        )  # fmt: skip


def _free_variables(model: pm.Model, loglik: Variable) -> list[Variable]:
    read = set(ancestors([loglik]))
    free = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in read]
    if not free:
        raise ValueError("the model has no free variable that affects an observed one")
    if discrete := [rv.name for rv in free if rv.dtype in discrete_dtypes]:
        raise ValueError(f"find_mle needs continuous parameters; sum out or fix {discrete}")
    if single := [rv.name for rv in free if rv.dtype != "float64"]:
        raise ValueError(f"find_mle needs double precision; build {single} with floatX='float64'")
    return free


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
