"""Families for responses on the whole real line."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_nhms.model.families.base import Family, Parameter, weighted_moments
from pymc_nhms.model.links import LOG


class Normal(Family):
    """Normal responses with mean ``mu`` and standard deviation ``sigma``.

    Takes the arguments of :class:`Family`, as in ``Normal("y ~ lag(y, 1)", shared=["sigma"])``.
    """

    parameters = (Parameter("mu", role="location"), Parameter("sigma", LOG, "scale"))

    def distribution(self, **parameters: TensorVariable) -> TensorVariable:
        return pm.Normal.dist(**parameters)

    def start(self, y: np.ndarray, weights: np.ndarray) -> Mapping[str, Any]:
        mean, sd = weighted_moments(y, weights)
        return {"mu": mean, "sigma": sd}
