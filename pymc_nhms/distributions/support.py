"""The values that an emission can take, whatever its parameters."""

from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_nhms import supports
from pymc_nhms.distributions.graphs import current_value, is_distribution

_KINDS = {
    supports.POSITIVE: (pm.Gamma, pm.InverseGamma, pm.LogNormal, pm.Wald, pm.Weibull),
    supports.NON_NEGATIVE: (pm.Exponential, pm.HalfCauchy, pm.HalfNormal, pm.HalfStudentT, pm.Rice),
    supports.UNIT_INTERVAL: (pm.Beta, pm.Kumaraswamy),
    supports.COUNTS: (
        pm.BetaBinomial, pm.Binomial, pm.Categorical, pm.Geometric, pm.NegativeBinomial, pm.Poisson,
    ),
    supports.BINARY: (pm.Bernoulli,),
    supports.ANGLES: (pm.VonMises,),
}  # fmt: skip
_WITH_ZERO = {
    supports.POSITIVE: supports.NON_NEGATIVE,
    supports.NON_NEGATIVE: supports.NON_NEGATIVE,
    supports.COUNTS: supports.COUNTS,
}


def support_of(emission: TensorVariable) -> supports.Support | None:
    """Return a set that holds every possible value, or None if we know of none."""
    op = emission.owner.op
    if not isinstance(op, (pm.Mixture, pm.Truncated, _hurdle_type())):
        return next((support for support, kinds in _KINDS.items() if isinstance(op, kinds)), None)
    # A model's own random variables are parameters, and have names.
    parts = [x for x in emission.owner.inputs if is_distribution(x) and x.name is None]
    others = [part for part in parts if not _is_zero(part)]
    found = {support_of(part) for part in others}
    if len(found) != 1 or (support := found.pop()) is None:
        return None
    return support if len(others) == len(parts) else _WITH_ZERO.get(support)


@cache
def _hurdle_type() -> type:
    """Return the Op that all of PyMC's hurdle distributions share, which has no public name."""
    return type(pm.HurdleGamma.dist(0.5, 1.0, 1.0).owner.op)


def _is_zero(part: TensorVariable) -> bool:
    if not isinstance(part.owner.op, pm.DiracDelta):
        return False
    value = current_value(part.owner.inputs[-1])
    return value is not None and not value.any()


def wrapped(angles: Any, lowest: Any = -np.pi) -> Any:
    """Return the same angles, an array or a tensor, within the turn that begins at ``lowest``."""
    return (angles - lowest) % (2 * np.pi) + lowest
