"""A PyMC distribution as a name and numbers, which can be sliced, printed and saved."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import continuous
from pytensor.tensor import TensorVariable

from pymc_nhms.distributions.graphs import current_value

DIRICHLET = "Dirichlet"

_DISTRIBUTIONS = {
    name: kind
    for name in [*continuous.__all__, DIRICHLET]
    if name != "Interpolated" and isinstance(getattr(kind := getattr(pm, name), "rv_type", 0), type)
}


def _parameter_names(name: str) -> list[str]:
    return list(inspect.signature(_DISTRIBUTIONS[name].logp).parameters)[1:]


@dataclass(frozen=True, eq=False)
class Law:
    """The name of a PyMC distribution, with the parameters that its ``logp`` takes."""

    name: str
    parameters: Mapping[str, np.ndarray]

    @classmethod
    def read(cls, label: str, prior: Any) -> "Law":
        """Take a ``.dist()``, or the result of :meth:`describe`, as the prior of ``label``."""
        if isinstance(prior, Law):
            return prior
        name, values = _from_description(prior) if isinstance(prior, Mapping) else _from_dist(prior)
        if name is None:
            raise ValueError(
                f"The prior of {label} must be one of PyMC's continuous distributions or a "
                "Dirichlet, written as pm.HalfNormal.dist(1) is. For any other, extend to_pymc()."
            )
        if any(value is None for value in values):
            raise ValueError(f"The parameters of the prior of {label} must be numbers.")
        arrays = [np.array(value, float) for value in values]
        return cls(name, dict(zip(_parameter_names(name), arrays, strict=True)))

    def describe(self) -> dict[str, Any]:
        """Return the law as values that JSON can hold."""
        return {"distribution": self.name} | {k: v.tolist() for k, v in self.parameters.items()}

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Law":
        """Return the law with ``function`` applied to each parameter."""
        return Law(self.name, {key: function(value) for key, value in self.parameters.items()})

    def at(self, places: np.ndarray) -> "Law":
        """Return the law of the entries at flat ``places``."""
        return self.mapped(lambda values: values.ravel()[places])

    def dist(self, shape: tuple[int, ...]) -> TensorVariable:
        """Return a new random variable of ``shape``."""
        values = [np.broadcast_to(value, shape).copy() for value in self.parameters.values()]
        size = shape[:-1] if self.name == DIRICHLET else shape
        # The base class takes the parameters as they are stored, with no conversion.
        kind = _DISTRIBUTIONS[self.name]
        return super(kind, kind).dist(values, size=size)  # type: ignore[misc]

    def __str__(self) -> str:
        shown = (f"{key}={numbers(value)}" for key, value in self.parameters.items())
        return f"{self.name}({', '.join(shown)})"


def numbers(values: np.ndarray) -> str:
    """Write an array briefly: as one number if all are equal, and as a range if it is long."""
    values = np.asarray(values) + 0.0  # No negative zero.
    texts = [f"{value:.3g}" for value in values.ravel()]
    if len(set(texts)) == 1:
        return texts[0]
    if len(texts) > 9:
        return f"{values.min():.3g} to {values.max():.3g}"
    return f"[{', '.join(texts)}]"


def _from_dist(prior: Any) -> tuple[str | None, list]:
    node = getattr(prior, "owner", None)
    for name, kind in _DISTRIBUTIONS.items():
        if node is not None and type(node.op) is kind.rv_type:
            return name, [current_value(value) for value in node.op.dist_params(node)]
    return None, []


def _from_description(prior: Mapping) -> tuple[str | None, list]:
    name = prior.get("distribution")
    if name not in _DISTRIBUTIONS or set(prior) != {"distribution", *_parameter_names(name)}:
        return None, []
    return name, [prior[key] for key in _parameter_names(name)]
