"""The emission's log density at all steps, with missing entries summed out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import MvStudentTRV, quaddist_chol
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV

from pymc_nhms.distributions.graphs import current_value
from pymc_nhms.distributions.series import Series, at_rows
from pymc_nhms.distributions.timelast import over_time

PARTLY_MISSING = (
    "a multivariate emission is only partly observed, and only MvNormal and MvStudentT have their "
    "marginals here. Mark the whole row as missing"
)


def log_density(emission: TensorVariable, value: TensorVariable, timed: bool) -> TensorVariable:
    """Return the log density (K, ...) of one row, or (K, ..., T) of all if it is ``timed``."""
    # The regime axis is always explicit in the value: MvNormal is wrong when it has to add it.
    if timed:
        return pt.moveaxis(pm.logp(emission, value[:, None]), 0, -1)
    return pm.logp(emission, value[None])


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


def without_missing(
    density: TensorVariable, emission: TensorVariable, missing: TensorVariable
) -> TensorVariable:
    """Zero the terms of ``density`` (K, ..., T) that need an entry of ``missing`` (T, ...)."""
    gaps = missing.any(axis=_joint_axes(emission, missing))
    return pt.switch(pt.moveaxis(gaps, 0, -1), 0.0, density)


def needs_marginals(emission: TensorVariable, missing: TensorVariable) -> bool:
    """Tell whether, at present, some rows need a marginal that the emission has."""
    return has_marginals(emission) and bool(
        np.any(current_value(partly_missing(emission, missing)))
    )


def with_marginals(
    density: TensorVariable,
    emission: TensorVariable,
    value: TensorVariable,
    series: Series,
    timed: bool,
) -> TensorVariable:
    """Put marginal densities in ``density`` (K, ..., T) on the partly observed rows."""
    rows = partly_missing(emission, pt.isnan(value)).nonzero()[0]
    op = emission.owner.op
    parameters = op.dist_params(emission.owner)
    if timed:
        padded = (
            pt.atleast_Nd(parameter, n=emission.ndim - 1 + core)
            for parameter, core in zip(parameters, op.ndims_params, strict=True)
        )
        parameters = [p if p.broadcastable[0] else p[rows] for p in padded]
        marginal = pt.moveaxis(_marginal(value[rows][:, None], *parameters), 0, -1)
    else:
        row = pt.tensor(dtype=value.dtype, shape=value.type.shape[1:])
        series = at_rows({**series, row: pt.moveaxis(value, 0, -1)}, rows)
        [marginal] = over_time([_marginal(row[None], *parameters)], series)
    return density[..., rows].set(marginal)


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
