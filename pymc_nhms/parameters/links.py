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


IDENTITY = Link("identity", np.asarray, np.asarray, pt.as_tensor)
LOG = Link("log", np.log, np.exp, pt.exp)
LOGIT = Link("logit", _logit, _expit, pt.sigmoid)
