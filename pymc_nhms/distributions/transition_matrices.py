"""Transition matrices from logits, probits, Gaussian kernels and rates.

Each but the last is returned as a softmax, whose logits the distributions pass to the kernel.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.tensor import TensorLike, TensorVariable

from pymc_nhms.distributions.graphs import current_shape, current_value
from pymc_nhms.limits import check_chain_size
from pymc_nhms.ops.exponential_op import Exponentials


def logit_transition(logits: TensorLike, floor: TensorLike | None = None) -> TensorVariable:
    """Build transition matrices from logits against staying, log P(i to j) / P(i to i).

    Parameters
    ----------
    logits : (..., K, K - 1), (..., K, K) or (2,) tensor
        Row i holds the moves out of regime i, to the other regimes in order. In the square form
        the diagonal is ignored. A vector holds the leaving logits of two regimes. A logit of
        -inf forbids a move.
    floor : scalar or (K, K) tensor, optional
        Least probabilities f: the result is ``f + (1 - f.sum(-1)) * softmax(logits)``.

    Returns
    -------
    (..., K, K) tensor
    """
    return floored_softmax(square_logits(pt.as_tensor(logits).astype("float64")), floor)


def square_logits(logits: TensorVariable) -> TensorVariable:
    """Return (..., K, K) with zeros for staying, from any form that ``logit_transition`` takes."""
    shape = current_shape(logits)
    if shape == (2,):
        logits, shape = logits[:, None], (2, 1)
    if len(shape) < 2 or None in shape[-2:] or shape[-2] - shape[-1] not in (0, 1):
        raise ValueError(
            f"logits must have shape (..., K, K - 1), (..., K, K) or (2,), with K known; "
            f"got {shape}. For two regimes over many steps, pass logits[..., None]"
        )
    logits = pt.specify_shape(logits, (*[None] * (len(shape) - 2), *shape[-2:]))
    regimes, columns = shape[-2:]
    check_chain_size(None, regimes)
    # With the steps last, the result is already in the layout that the kernel reads.
    logits = pt.moveaxis(logits, (-2, -1), (0, 1))
    if 1 < columns < regimes:
        origin, destination = np.indices((regimes, regimes))
        logits = logits[origin, destination - (destination >= origin)]
    staying = pt.shape_padright(np.eye(regimes, dtype=bool), logits.ndim - 2)
    return pt.moveaxis(pt.switch(staying, 0.0, logits), (0, 1), (-2, -1))


def floored_softmax(logits: TensorVariable, floor: TensorLike | None) -> TensorVariable:
    """Return the matrices of square logits, whose K is static."""
    if floor is not None:
        logits = _with_floor(logits, floor, logits.type.shape[-1])
    return pt.special.softmax(logits, axis=-1)


def _with_floor(logits: TensorVariable, floor: TensorLike, regimes: int) -> TensorVariable:
    floor = pt.as_tensor(floor).astype("float64")
    if current_shape(floor) not in ((), (regimes, regimes)):
        raise ValueError(f"floor must be a number or have shape ({regimes}, {regimes})")
    floor = pt.broadcast_to(floor, (regimes, regimes))
    taken = floor.sum(axis=-1, keepdims=True)
    rule = "floor must not be negative, and must sum to less than 1 along each row"
    valid = pt.all(floor >= 0) & pt.all(taken < 1)
    if (known := current_value(valid)) is not None and not known:
        raise ValueError(rule)
    free = pt.log1p(-taken) + pt.special.log_softmax(logits, axis=-1)
    # Stand-ins under the zero floors keep the gradient free of NaN.
    floored = floor > 0
    raised = pt.logaddexp(pt.log(pt.switch(floored, floor, 1.0)), free)
    logits = pt.switch(floored, raised, free)
    return check_parameters(logits, valid, msg=rule, can_be_replaced_by_ninf=False)


def probit_transition(probits: TensorLike, floor: TensorLike | None = None) -> TensorVariable:
    """Build transition matrices for two regimes with P(leave i) = Phi(probits[i]).

    Parameters
    ----------
    probits : (..., 2) tensor
    floor : scalar or (2, 2) tensor, optional
        As in :func:`logit_transition`.

    Returns
    -------
    (..., 2, 2) tensor
    """
    probits = pt.as_tensor(probits).astype("float64")
    if (shape := current_shape(probits))[-1:] not in ((2,), (None,)):
        raise ValueError(f"probits must have shape (..., 2), one for each regime; got {shape}")
    probits = pt.specify_shape(probits, (*[None] * (len(shape) - 1), 2))
    # Only the smaller tail is computed, in logs; the larger follows from it without loss.
    sign = pt.switch(probits > 0, 1.0, -1.0)
    log_tail = pm.logcdf(pm.Normal.dist(), -sign * probits)
    logits = sign * (pt.log1p(-pt.exp(log_tail)) - log_tail)
    return logit_transition(logits[..., None], floor)


def gaussian_kernel_transition(
    x: TensorLike, q: TensorLike, mu: TensorLike, covariance: TensorLike
) -> TensorVariable:
    """Build transition matrices with P(i to j) proportional to q[i, j] N(x; mu[i, j], covariance).

    Parameters
    ----------
    x : (..., p) tensor
        The covariates.
    q : (K, K) tensor
        Positive weights. They are identified if each row sums to 1.
    mu : (K, K, p) tensor
        Centres of the kernels. They are identified if they sum to 0 over destinations.
    covariance : (p, p) tensor
        Usually fixed, at the covariates' sample covariance.

    Returns
    -------
    (..., K, K) tensor
    """
    x, q, mu, covariance = (pt.as_tensor(v).astype("float64") for v in (x, q, mu, covariance))
    if x.ndim == 0 or (q.ndim, mu.ndim, covariance.ndim) != (2, 3, 2):
        raise ValueError("x, q, mu and covariance must be (..., p), (K, K), (K, K, p) and (p, p)")
    # The term that is quadratic in x is the same along a row, and cancels.
    slopes = mu @ pt.linalg.inv(covariance)
    intercepts = pt.log(q) - (slopes * mu).sum(axis=-1) / 2
    return pt.special.softmax(intercepts + (slopes @ x[..., None, :, None])[..., 0], axis=-1)


def rate_transition(rates: TensorLike, elapsed: TensorLike) -> TensorVariable:
    """Return the matrices ``expm(Q * elapsed)`` of a chain in continuous time.

    Parameters
    ----------
    rates
        The rates of the direct moves, (K, K) or (..., K, K). The diagonal is not read.
    elapsed
        A length of time, or one for each matrix: for a :class:`HiddenMarkov`, since the row before.
    """
    rates, elapsed = (pt.as_tensor(x).astype("float64") for x in (rates, elapsed))
    if rates.ndim < 2:
        raise ValueError("rates must be a matrix (K, K)")
    scaled = pt.switch(pt.eye(rates.shape[-1]), 0.0, rates * elapsed[..., None, None])
    flat = scaled.reshape((-1, scaled.shape[-2], scaled.shape[-1])).transpose(1, 2, 0)
    matrices = Exponentials()(pt.switch(flat < 0, np.nan, flat)).transpose(2, 0, 1)
    return pt.specify_shape(matrices.reshape(scaled.shape), scaled.type.shape)
