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


IDENTITY = Link("identity", np.asarray, np.asarray, pt.as_tensor)
LOG = Link("log", np.log, np.exp, pt.exp)
LOGIT = Link("logit", special.logit, special.expit, pt.sigmoid)
