"""A PyMC emission as a family, so that residuals and forecast summaries can read it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.carried_state import with_states
from pymc_nhms.distributions.chains import OverDraws
from pymc_nhms.distributions.emission_density import has_marginals
from pymc_nhms.distributions.graphs import current_shape, is_distribution
from pymc_nhms.distributions.one_step_terms import filled_series
from pymc_nhms.distributions.process import Inputs, Process
from pymc_nhms.distributions.series import filled
from pymc_nhms.distributions.support import support_of
from pymc_nhms.distributions.timelast import over_time
from pymc_nhms.families import Family
from pymc_nhms.families.density import Predictors
from pymc_nhms.supports import ANGLES, REAL, Support

_WHOLE = Support("whole numbers", lambda y: y % 1 == 0, is_discrete=True)

type Shape = tuple[int, ...]


class EmissionFamily(Family):
    """The distribution of one entry of a ``process``'s emission.

    Its predictors are the numbers that make up the emission's parameters, on their own scales.
    """

    def __init__(self, process: Process, inputs: Inputs, name: str, responses: list[str]) -> None:
        self.name, self.responses, self._process = name, tuple(responses), process
        self._emission = emission = process.step(inputs).emission
        self.support = support_of(emission) or (
            _WHOLE if emission.dtype in discrete_dtypes else REAL
        )

    @property
    def graph_key(self) -> tuple:
        return type(self), self._process.graph

    def natural(self, predictors: Predictors) -> dict[str, Any]:
        return {"values": list(predictors)}

    def margin(self, predictors: Sequence[np.ndarray], place: int) -> tuple[Any, list[np.ndarray]]:
        return self, [p[:, place, None] for p in predictors]

    def distribution(self, values: list[TensorVariable]) -> TensorVariable:
        if not has_marginals(self._emission):
            size = tuple(values[0].shape) if values else ()
            return _rebuilt(self._emission, iter(values), size, ())
        *nu, mu, sigma = values
        return pm.StudentT.dist(*nu, mu=mu, sigma=sigma) if nu else pm.Normal.dist(mu, sigma)

    def elementwise(
        self, function: Callable, predictors: Predictors, y: TensorVariable
    ) -> TensorVariable:
        # Vectorised, the stacks in a mixture's graph cannot broadcast.
        *predictors, y = pt.broadcast_arrays(*predictors, y)
        return super().elementwise(function, predictors, y)

    def cdf(self, predictors: Predictors, y: TensorVariable) -> tuple[Any, Any]:
        below, at = super().cdf(predictors, y)
        if self.support.is_discrete or isinstance(self._emission.owner.op, RandomVariable):
            return below, at
        # Censoring and hurdles put probability on single values.
        return super().cdf(predictors, y - pt.maximum(abs(y) * 1e-15, 1e-300))[1], at

    def check_margins(self, what: str) -> None:
        """Refuse an emission whose entries have no distributions that can be rebuilt."""
        try:
            _ = has_marginals(self._emission) or list(_leaves(self._emission, ()))
        except NotImplementedError:
            raise self._refusal(what) from None

    def check_cdf(self, what: str) -> None:
        """Refuse an emission, other than of angles, whose distribution function PyMC lacks."""
        self.check_margins(what)
        try:
            if self.support is not ANGLES and not has_marginals(self._emission):
                count = sum(math.prod(core) for _, core in _leaves(self._emission, ()))
                self.cdf([pt.dscalar() for _ in range(count)], pt.dscalar())
        except NotImplementedError:
            raise self._refusal(what) from None

    def _refusal(self, what: str) -> ValueError:
        return ValueError(
            f"{what} need the distribution function of each entry of {self.name}, and PyMC has "
            f"none for its emission, {self._emission.owner.op.name}. Use the draws of simulate() "
            "or forecast() instead."
        )


class Parameters:
    """An emission's predictors at all steps of the series ``value``, for draws of ``variables``."""

    def __init__(
        self, process: Process, inputs: Inputs, value: TensorVariable, variables: Sequence[Variable]
    ) -> None:
        inputs = with_states(process, inputs, value)
        step = process.step(inputs)
        self._process, self._is_joint = process, has_marginals(step.emission)
        if self._is_joint:
            leaves = _parameters(step.emission, ())
        else:
            leaves = list(_leaves(step.emission, ()))
        self._cores = [core for _, core in leaves]
        batch = step.emission.ndim - self._is_joint
        padded = [pt.atleast_Nd(x, n=batch + len(core)).astype("float64") for x, core in leaves]
        if process.timed_emission:
            graphs = [pt.moveaxis(x, 0, -1) for x in padded]
        else:
            series = filled_series(step, inputs, filled(value.T).T)
            pairs = zip(padded, over_time(padded, series), strict=True)
            graphs = [new if new.ndim > old.ndim else new[..., None] for old, new in pairs]
        self._function = OverDraws(graphs, variables)

    def __call__(
        self, count: int, values: Sequence[np.ndarray], given: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Return predictors (draws, K, responses, T or 1).

        They are of each entry by itself, or after the earlier entries of ``given`` (responses, T).
        """
        regimes, event = self._process.regimes, self._process.event_shape
        batch = count, regimes, *event[: len(event) - self._is_joint]
        arrays = [
            np.broadcast_to(array, (*batch, *core, array.shape[-1]))
            for array, core in zip(self._function.arrays(count, *values), self._cores, strict=True)
        ]
        if self._is_joint:
            y = np.full(event, np.nan) if given is None else given.T.reshape(-1, *event)
            columns = _conditionals(y, *(np.moveaxis(array, -1, 2) for array in arrays))
            return [x.reshape(*x.shape[:3], -1).swapaxes(2, 3) for x in columns]
        shape = count, regimes, math.prod(event), -1
        arrays = [array.reshape(*shape, array.shape[-1]) for array in arrays]
        return [column for array in arrays for column in np.moveaxis(array, 3, 0)]


def _conditionals(y: np.ndarray, *parameters: np.ndarray) -> list[np.ndarray]:
    """Return the normal or Student parameters of each entry, given the observed ones before it."""
    *nu, mu, scale = parameters
    seen, spread = ~np.isnan(y), np.sqrt(scale.diagonal(axis1=-2, axis2=-1))
    factor = np.linalg.cholesky(
        np.where(seen[..., None] & seen[..., None, :], scale, np.eye(y.shape[-1]))
    )
    scores = np.linalg.solve(factor, np.where(seen, y - mu, 0.0)[..., None])[..., 0]
    spread = np.where(seen, factor.diagonal(axis1=-2, axis2=-1), spread)
    centre = np.where(seen, y - scores * spread, mu)
    if not nu:
        return [centre, spread]
    freedom = nu[0][..., None] + seen.cumsum(axis=-1) - seen
    distance = (scores**2).cumsum(axis=-1) - scores**2
    return [freedom, centre, spread * np.sqrt((nu[0][..., None] + distance) / freedom)]


def _parameters(rv: TensorVariable, trailing: Shape) -> list[tuple[TensorVariable, Shape]]:
    """Return a distribution's parameters, each with the shape that one entry needs of it."""
    op = rv.owner.op
    if isinstance(op, TruncatedRV):
        *base, lower, upper = rv.owner.inputs
        own = _parameters(op.base_rv_op.make_node(*base).default_output(), trailing)
        return [*own, (lower, trailing), (upper, trailing)]
    if isinstance(op, CustomSymbolicDistRV):
        raise NotImplementedError
    pairs = zip(op.dist_params(rv.owner), op.ndims_params, strict=True)
    return [(x, (*trailing, *current_shape(x)[x.ndim - ndim :])) for x, ndim in pairs]


def _is_component(rv: TensorVariable, parameter: TensorVariable) -> bool:
    return is_distribution(parameter) and not isinstance(rv.owner.op, RandomVariable)


def _is_fixed_bound(parameter: TensorVariable) -> bool:
    """Tell an infinite constant, from which PyMC knows that a side is open."""
    return isinstance(parameter, Constant) and bool(np.isinf(parameter.data).all())


def _leaves(rv: TensorVariable, trailing: Shape) -> Iterator[tuple[TensorVariable, Shape]]:
    """Yield the parameters of a distribution and of those inside it, as a mixture has them."""
    if rv.owner.op.ndim_supp:
        raise NotImplementedError
    for parameter, core in _parameters(rv, trailing):
        if _is_component(rv, parameter):
            yield from _leaves(parameter, core)
        elif not _is_fixed_bound(parameter):
            yield parameter, core


def _rebuilt(
    rv: TensorVariable, values: Iterator[TensorVariable], size: tuple, trailing: Shape
) -> TensorVariable:
    """Return the distribution with ``values`` of one ``size`` for the entries of its leaves."""
    parameters = []
    for parameter, core in _parameters(rv, trailing):
        if _is_component(rv, parameter):
            parameters.append(_rebuilt(parameter, values, size, core))
        elif _is_fixed_bound(parameter):
            parameters.append(pt.constant(parameter.data.flat[0]))
        else:
            entries = [next(values).astype(parameter.dtype) for _ in range(math.prod(core))]
            parameters.append(pt.stack(entries, -1).reshape((*size, *core)) if core else entries[0])
    op, size = rv.owner.op, (*size, *trailing)
    if isinstance(op, TruncatedRV):
        *own, lower, upper = parameters
        base = _made(op.base_rv_op, own, size)
        return pm.Truncated.rv_op(base, lower, upper, max_n_steps=op.max_n_steps, size=size)
    return _made(op, parameters, size)


def _made(op: Any, parameters: list[TensorVariable], size: tuple) -> TensorVariable:
    if isinstance(op, RandomVariable):
        return op.make_node(pt.random.shared_rng(seed=None), size, *parameters).default_output()
    return op.rebuild_rv(*parameters, size=size)
