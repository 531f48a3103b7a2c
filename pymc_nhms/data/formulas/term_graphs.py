"""Labels and fitted bases as PyTensor graphs, for columns whose values are not known yet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from numpy.polynomial import chebyshev, polynomial
from pytensor.tensor import TensorVariable


@dataclass(frozen=True)
class Labels:
    """A column of labels as a graph: ``codes`` are places in ``levels``."""

    codes: TensorVariable
    levels: pd.Index

    def look_up(self, by_level: np.ndarray) -> TensorVariable:
        """Return each row's entry of an array that has one for each level."""
        return pt.as_tensor(by_level)[self.codes.astype("int64")]

    def as_column(self) -> "Labels | TensorVariable":
        """Return numbers if the levels are numbers, as a table does."""
        is_numeric = self.levels.dtype.kind in "iuf"
        return self.look_up(self.levels.to_numpy(float)) if is_numeric else self


def level_codes(value: Labels | TensorVariable, levels: pd.Index) -> TensorVariable:
    """Return the place of each value in ``levels``, and -1 where it has none."""
    if isinstance(value, Labels):
        return value.look_up(levels.get_indexer(value.levels))
    return pt.eq(value[..., None], levels.to_numpy(float)) @ np.arange(1, len(levels) + 1) - 1


def polynomials(x: TensorVariable, degree: int, state: dict) -> TensorVariable:
    """Return ``poly`` (degree, ...), by its three-term recurrence. A raw one has no ``state``."""
    if not state:
        return pt.stack([x**power for power in range(1, degree + 1)])
    centres, norms = state["alpha"], state["norms2"]
    monic = [1.0, x - centres[0]]
    for k in range(1, degree):
        monic.append((x - centres[k]) * monic[k] - norms[k] / norms[k - 1] * monic[k - 1])
    return pt.stack([monic[k] / np.sqrt(norms[k]) for k in range(1, degree + 1)])


def splines(
    x: TensorVariable, basis: Callable[..., np.ndarray], options: dict[str, Any], state: dict
) -> TensorVariable:
    """Return a fitted spline ``basis`` (columns, ...), and NaN where that would raise an error.

    Between two knots and beyond either end it is a polynomial, which a few of its values give.
    """
    knots, degree = np.unique(state["knots"]), options.get("degree", 3)
    lower, upper, span = knots[0], knots[-1], np.ptp(knots)
    edges = np.array([lower - span, *knots, upper + span])
    centres, radii = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
    nodes, beyond = chebyshev.chebpts1(degree + 1), options["extrapolation"]
    points = (centres + radii * nodes[:, None]).ravel()
    values = basis(points, extrapolation="na" if beyond == "raise" else beyond)
    by_node = values.reshape(-1, degree + 1, len(centres))
    coefs = (np.linalg.inv(polynomial.polyvander(nodes, degree)) @ by_node).swapaxes(0, 1)
    if beyond != "extend":
        x = x.clip(edges[0], edges[-1])
    elif state.get("cyclic"):
        x = lower + (x - lower) % span
    piece = (x[..., None] >= knots[:-1]).sum(axis=-1) + (x > upper)
    place = (x - pt.as_tensor(centres)[piece]) / pt.as_tensor(radii)[piece]
    result, *lower_powers = (pt.as_tensor(own)[:, piece] for own in coefs[::-1])
    for own in lower_powers:
        result = result * place + own
    return result
