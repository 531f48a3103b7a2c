"""The emission's log density at all steps, with missing entries summed out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import MvStudentTRV, quaddist_chol
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV

from pymc_nhms.distributions.graphs import current_value, require
from pymc_nhms.distributions.series import Series, at_rows
from pymc_nhms.distributions.support import support_of, wrapped
from pymc_nhms.distributions.timelast import over_time
from pymc_nhms.supports import ANGLES

PARTLY_MISSING = (
    "a multivariate emission is only partly observed, and only MvNormal and MvStudentT have their "
    "marginals here. Mark the whole row as missing"
)
NEW_GAPS = (
    "the observations have gaps of a kind that they lacked when this function was compiled; "
    "compile it again, after pm.set_data"
)


def log_density(
    emission: TensorVariable, value: TensorVariable, series: Series, timed: bool
) -> tuple[TensorVariable, Series]:
    """Return a log density, and the series under which ``over_time`` makes it (K, ..., T)."""
    if support_of(emission) is ANGLES:
        value = wrapped(value)  # PyMC's density is zero above pi
    # The regime axis is always explicit in the value: MvNormal is wrong when it has to add it.
    if timed:
        return pt.moveaxis(pm.logp(emission, value[:, None]), 0, -1), series
    row, series = _with_row(series, value)
    return pm.logp(emission, row[None]), series


def _with_row(series: Series, value: TensorVariable) -> tuple[TensorVariable, Series]:
    row = pt.tensor(dtype=value.dtype, shape=value.type.shape[1:])
    return row, {**series, row: pt.moveaxis(value, 0, -1)}


def has_marginals(emission: TensorVariable) -> bool:
    """Tell whether some entries of a multivariate emission can be summed out."""
    return isinstance(emission.owner.op, MvNormalRV | MvStudentTRV)


def _joint_axes(emission: TensorVariable, missing: TensorVariable) -> tuple[int, ...]:
    return tuple(range(missing.ndim - emission.owner.op.ndim_supp, missing.ndim))


def partly_missing(emission: TensorVariable, missing: TensorVariable) -> TensorVariable:
    """Mark the rows (T,) where a multivariate emission has both missing and observed entries."""
    axes = _joint_axes(emission, missing)
    partly = missing.any(axis=axes) & ~missing.all(axis=axes)
    return partly.any(axis=tuple(range(1, partly.ndim)))


def sum_out_missing(
    density: TensorVariable,
    emission: TensorVariable,
    value: TensorVariable,
    series: Series,
    timed: bool,
) -> TensorVariable:
    """Correct ``density`` (K, ..., T) where ``value`` has missing entries."""
    missing = pt.isnan(value)
    gaps = missing.any(axis=_joint_axes(emission, missing))
    density = pt.switch(pt.moveaxis(gaps, 0, -1), 0.0, density)
    if not emission.owner.op.ndim_supp:
        return density
    partly = partly_missing(emission, missing)
    if not has_marginals(emission):
        return require(density, ~partly, PARTLY_MISSING)
    # Marginals take long to compile, so they are left out unless some row needs them.
    if (known := current_value(partly)) is None or not known.any():
        return require(density, ~partly, NEW_GAPS)
    rows = partly.nonzero()[0]
    return density[..., rows].set(_marginals(emission, value, series, rows, timed))


def _marginals(
    emission: TensorVariable,
    value: TensorVariable,
    series: Series,
    rows: TensorVariable,
    timed: bool,
) -> TensorVariable:
    op = emission.owner.op
    parameters = op.dist_params(emission.owner)
    if timed:
        padded = (
            pt.atleast_Nd(parameter, n=emission.ndim - 1 + core)
            for parameter, core in zip(parameters, op.ndims_params, strict=True)
        )
        parameters = [p if p.broadcastable[0] else p[rows] for p in padded]
        return pt.moveaxis(_marginal(value[rows][:, None], *parameters), 0, -1)
    row, series = _with_row(series, value)
    return over_time([_marginal(row[None], *parameters)], at_rows(series, rows))[0]


def _marginal(value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
    """Return the normal, or with ``nu`` first the Student, log density of the observed entries."""
    *nu, mu, scale = parameters
    seen = ~pt.isnan(value)
    # An entry that is at its centre, and unrelated to the others, adds nothing to either sum.
    scale = pt.switch(seen[..., None] & seen[..., None, :], scale, pt.eye(value.shape[-1]))
    distance, half_log_det, _ = quaddist_chol(pt.switch(seen, value, mu), mu, scale)
    half = seen.sum(axis=-1) / 2
    if not nu:
        return -half * np.log(2 * np.pi) - distance / 2 - half_log_det
    shape = nu[0] / 2
    level = pt.gammaln(shape + half) - pt.gammaln(shape) - half * pt.log(nu[0] * np.pi)
    return level - (shape + half) * pt.log1p(distance / nu[0]) - half_log_det
