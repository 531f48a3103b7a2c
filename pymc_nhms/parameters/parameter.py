"""What a family or a transition says about each of its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pymc_nhms.parameters.links import IDENTITY, Link


@dataclass(frozen=True)
class Parameter:
    """One parameter of a family or a transition, with a value for each regime (and response).

    Parameters
    ----------
    name
        As in the PyMC distribution.
    link
        Takes the parameter's range to the real line, where formulas apply.
    role
        A "location" is in the units of the response, and starts from a regression on it. A "scale"
        is watched for collapse.
    dim, labels
        For a vector that runs over something other than the responses, such as lags. In a
        transition, ``dim="to_regime"`` gives a value for each move.
    """

    name: str
    link: Link = IDENTITY
    role: Literal["location", "scale"] | None = None
    dim: str | None = None
    labels: Sequence = ()
