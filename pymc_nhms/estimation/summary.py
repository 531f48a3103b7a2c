"""The table of estimates."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from pymc_nhms.parameters.links import Link
from pymc_nhms.search.covariance import Covariance
from pymc_nhms.specification.named_parameters import coordinates, entry_names, report
from pymc_nhms.specification.specification import Specification

# A probability this near 0 or 1 is on the boundary, where the normal approximation fails.
_BOUNDARY = 1e-5
ON_THE_BOUNDARY, FLAT = "on the boundary", "the likelihood is flat here, or not at a peak"


@dataclass(frozen=True)
class Entries:
    """The rows of a summary that belong to one variable: their places in it, flattened."""

    variable: str
    places: np.ndarray
    names: list[str]
    link: Link


class Rows:
    """The reported values that get a row: all but fixed ones, and shared ones only once."""

    def __init__(self, spec: Specification, coefs: np.ndarray) -> None:
        self.spec, self.groups = spec, []
        blocks, labels = {block.label: block for block in spec.blocks}, coordinates(spec)
        nudged = report(spec, coefs + spec.layout.basis @ np.sin(1 + np.arange(spec.layout.n_free)))
        for name, variable in report(spec, coefs).items():
            sizes = zip(variable.dims, variable.values.shape, strict=True)
            coords = {dim: labels.get(dim, range(size)) for dim, size in sizes}
            names, places = entry_names(name, coords), np.arange(variable.values.size)
            if name not in blocks:
                # A derived value that no parameter moves is a setting, not an estimate.
                places = np.flatnonzero(variable.values != nudged[name].values)
            elif not blocks[name].searched:
                index = blocks[name].index
                _, first, counts = np.unique(index, return_index=True, return_counts=True)
                is_free = index.ravel()[first] >= 0
                for place in first[is_free & (counts > 1)]:
                    names[place] = _without_regime(names[place])
                places = np.sort(first[is_free])
                if variable.link.name == "logit" and hasattr(blocks[name], "reference"):
                    is_estimated = (index >= 0).any(axis=1, keepdims=True)
                    places = np.flatnonzero(is_estimated & ~np.isinf(blocks[name].fixed))
            self.groups.append(Entries(name, places, [names[p] for p in places], variable.link))
        self.index = pd.Index([name for group in self.groups for name in group.names])

    def values(self, coefs: np.ndarray, linked: bool = False) -> np.ndarray:
        """Return the rows' values (..., rows), on the scale of their intervals if ``linked``."""
        reported, columns = report(self.spec, coefs), []
        for group in self.groups:
            values = reported[group.variable].values.reshape(*coefs.shape[:-1], -1)[
                ..., group.places
            ]
            columns.append(group.link.forward(values) if linked else values)
        return np.concatenate(columns, axis=-1)

    def unlinked(self, values: np.ndarray) -> np.ndarray:
        """Take values (..., rows) from the scale of their intervals back to their own."""
        edges = np.cumsum([len(group.places) for group in self.groups])[:-1]
        pieces = zip(self.groups, np.split(values, edges, axis=-1), strict=True)
        return np.concatenate([group.link.inverse(piece) for group, piece in pieces], axis=-1)

    def marks(self, test: Callable[[Entries], bool]) -> np.ndarray:
        """Mark the rows whose variable passes ``test``."""
        return np.concatenate([np.full(len(group.places), test(group)) for group in self.groups])


def _without_regime(name: str) -> str:
    variable, _, place = name.partition("[0")
    return variable if place == "]" else f"{variable}[{place.removeprefix(', ')}"


def check_level(level: float) -> float:
    """Return the share left in each tail by an interval of probability ``level``."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    return (1 - level) / 2


def wald_summary(
    spec: Specification, coefs: np.ndarray, covariance: Covariance, level: float, problem: str = ""
) -> pd.DataFrame:
    """Return estimates, standard errors and intervals, formed on each parameter's link scale.

    A column ``note`` is added if any standard error is missing, to say why; ``problem`` is what
    is known to be wrong with the optimum.
    """
    rows = Rows(spec, coefs)
    estimate, errors = rows.values(coefs), covariance.standard_errors(rows.values)
    with np.errstate(all="ignore"):
        linked = covariance.standard_errors(lambda points: rows.values(points, linked=True))
        reach = ndtri(check_level(level)) * np.array([[1], [-1]]) * linked
        lower, upper = rows.unlinked(rows.values(coefs, linked=True) + reach)
    notes = np.where(np.isnan(errors), problem or FLAT, "")
    is_probability = rows.marks(lambda group: group.link.name in ("logit", "weight"))
    on_boundary = is_probability & (np.minimum(estimate, 1 - estimate) < _BOUNDARY)
    notes = np.where(on_boundary, ON_THE_BOUNDARY, notes)
    searched = {block.label for block in spec.blocks if block.searched}
    notes = np.where(rows.marks(lambda g: g.variable in searched), "found by search", notes)
    table = pd.DataFrame(
        {"estimate": estimate, "se": errors, "lower": lower, "upper": upper}, index=rows.index
    )
    table.loc[notes != "", ["se", "lower", "upper"]] = np.nan
    return table.assign(note=notes) if (notes != "").any() else table


def with_tests(table: pd.DataFrame, spec: Specification, coefs: np.ndarray) -> pd.DataFrame:
    """Add Wald's tests of 0, if any parameter can lie on either side of that."""
    signed = {b.label for b in spec.blocks if b.interval_link.name == "identity" and not b.searched}
    is_signed = Rows(spec, coefs).marks(lambda group: group.variable in signed)
    if not is_signed.any():
        return table
    z = (table["estimate"] / table["se"]).where(is_signed)
    tested = table.assign(z=z, p_value=2 * ndtr(-z.abs()))
    return tested[sorted(tested, key=lambda column: column == "note")]
