"""Links between a parameter's own range and the real line."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from scipy import special


@dataclass(frozen=True)
class Link:
    """A link, with its inverse for arrays and for tensors."""

    name: str
    forward: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    symbolic_inverse: Callable[[pt.TensorVariable], pt.TensorVariable]


# SciPy's ufuncs name no module, so pickle would ask every imported one, and deprecated ones warn.
def _logit(p: np.ndarray) -> np.ndarray:
    return special.logit(p)


def _expit(x: np.ndarray) -> np.ndarray:
    return special.expit(x)


def _log_excess(nu: np.ndarray) -> np.ndarray:
    return np.log(nu - 2)


def _over_two(x: np.ndarray) -> np.ndarray:
    return 2 + np.exp(x)


def _symbolic_over_two(x: pt.TensorVariable) -> pt.TensorVariable:
    return 2 + pt.exp(x)


def _from_zero_to_one(x: np.ndarray) -> np.ndarray:
    return np.clip(x, 0, 1)


IDENTITY = Link("identity", np.asarray, np.asarray, pt.as_tensor)
LOG = Link("log", np.log, np.exp, pt.exp)
LOGIT = Link("logit", _logit, _expit, pt.sigmoid)
#: For degrees of freedom that must exceed 2.
LOG_EXCESS = Link("log_excess", _log_excess, _over_two, _symbolic_over_two)
#: Only for intervals: symmetric ones, cut off at 0 and 1.
WEIGHT = Link("weight", np.asarray, _from_zero_to_one, pt.as_tensor)
