"""Parameters as users see them: an ``xarray.Dataset`` in their own units."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_nhms.parameters.blocks import (
    NEGLIGIBLE_LOGIT,
    REGIME,
    RULED_OUT_LOGIT,
    TO_REGIME,
    Block,
    Reported,
    SimplexBlock,
)

if TYPE_CHECKING:
    from pymc_nhms.specification.specification import Specification

_MOST_NAMES = 6


def report(spec: "Specification", coefs: np.ndarray) -> dict[str, Reported]:
    """Return every reported variable, derived ones last, for coefficients (..., size)."""
    parts = spec.layout.split(coefs)
    reported = {b.label: b.report(parts[b.name]) for b in spec.blocks if not b.hidden}
    for part in spec.parts:
        reported |= part.component.derived(part.blocks, [parts[b.name] for b in part.blocks])
    return reported


def coordinates(spec: "Specification") -> dict[str, list]:
    """Return the labels of every reported dimension."""
    groups = [block.coords for block in spec.blocks if not block.hidden]
    groups += [dict(part.component.derived_coords(part.blocks)) for part in spec.parts]
    return {dim: list(labels) for group in groups for dim, labels in group.items()}


def by_regime(spec: "Specification", coefs: np.ndarray) -> dict[str, np.ndarray]:
    """Return each parameter that has one value in each regime (K,), as in ``y_mu_coef[x]``."""
    labels, found = coordinates(spec), dict[str, np.ndarray]()
    for name, variable in report(spec, coefs).items():
        if variable.dims[:1] == (REGIME,) and TO_REGIME not in variable.dims:
            sizes = zip(variable.dims[1:], variable.values.shape[1:], strict=True)
            names = entry_names(name, {dim: labels.get(dim, range(size)) for dim, size in sizes})
            found |= dict(zip(names, variable.values.reshape(spec.regimes, -1).T, strict=True))
    return found


def to_dataset(spec: "Specification", coefs: np.ndarray, *leading: str) -> xr.Dataset:
    """Label coefficients (..., size), whose leading axes are the dimensions ``leading``."""
    variables = {name: ((*leading, *v.dims), v.values) for name, v in report(spec, coefs).items()}
    counts = {dim: np.arange(n) for dim, n in zip(leading, coefs.shape, strict=False)}
    return xr.Dataset(variables, coordinates(spec) | counts).copy(deep=True)


def aligned(block: Block, value: Any, *leading: str) -> np.ndarray:
    """Return a user's array for ``block`` with the reported dimensions last, in their order."""
    shape = tuple(map(len, block.coords.values()))
    expected = f"{block.label} must have the dimensions {tuple(block.coords)}, of shape {shape}"
    if isinstance(value, xr.DataArray) and set(value.dims) == {*leading, *block.coords}:
        value = value.transpose(*leading, *block.coords)
        for dim, labels in block.coords.items():
            if dim in value.indexes and set(value.indexes[dim]) != set(labels):
                raise ValueError(f"{expected}, with {dim} labelled {list(labels)}.")
        # Regimes keep their places, so that isel can renumber them; names are matched.
        named = {d: list(c) for d, c in block.coords.items() if isinstance(c[0], str)}
        value = value.sel({dim: labels for dim, labels in named.items() if dim in value.indexes})
    try:
        values = np.array(value, float)
    except (TypeError, ValueError):
        raise ValueError(f"{expected}, and hold numbers.") from None
    if values.ndim == 0:
        return np.full(shape, values)
    if values.shape[len(leading) :] != shape:
        raise ValueError(f"{expected}, not {values.shape}.")
    return values


def from_params(spec: "Specification", params: Mapping[Any, Any], *leading: str) -> np.ndarray:
    """Return the coefficients (..., size) for a Dataset or dict that obeys the constraints."""
    if not isinstance(params, Mapping):
        raise ValueError("Parameters must be a Dataset like fit.params, or a dict of arrays.")
    parts, layout = {}, spec.layout
    for block in spec.blocks:
        # Starting values may leave out an initial law that the user never asked for.
        is_unasked = block is spec.initial.block and spec.initial.is_fitted_by_default
        is_needed = (block.is_free or block.searched) and not is_unasked
        if block.hidden or (block.label not in params and not is_needed):
            parts[block.name] = block.fixed
        elif block.label not in params:
            needed = [b.label for b in spec.blocks if b.is_free or b.searched]
            raise ValueError(f"The parameters lack {block.label!r}. This model has {needed}.")
        else:
            coefs = block.read(aligned(block, params[block.label], *leading))
            stands_in = np.isneginf(block.fixed) & (coefs == RULED_OUT_LOGIT)
            parts[block.name] = np.where(stands_in, -np.inf, coefs)
            _check_constraints(block, parts[block.name])
    for part in spec.parts:
        if fault := part.component.fault([parts[block.name] for block in part.blocks]):
            raise ValueError(fault)
    return layout.join(parts)


def _check_constraints(block: Block, coefs: np.ndarray) -> None:
    is_simplex = isinstance(block, SimplexBlock) and block.is_constant
    if not (block.admits(coefs) | (coefs == block.fixed)).all():
        rule = " Probabilities must sum to 1 in each row." if is_simplex else ""
        raise ValueError(f"{block.label} holds a value outside its range.{rule}")
    if block.searched:
        return
    flat, index = coefs.reshape(*coefs.shape[:-3], -1), block.index.ravel()
    _, first, group = np.unique(index, return_index=True, return_inverse=True)
    expected = np.where(index >= 0, flat[..., first[group]], block.fixed.ravel())
    # What the table does not use, or an infinite intercept outweighs, may have any value.
    is_idle = block.unused | np.isinf(block.fixed[..., :1]) & np.isfinite(block.fixed)
    wrong = ~np.isclose(flat, expected, rtol=1e-8, atol=0) & ~is_idle.ravel()
    if is_simplex:
        # A reference of probability zero cannot have the logit 0.
        wrong &= ~(np.isneginf(flat) & (expected == 0)) & ~(flat < NEGLIGIBLE_LOGIT)
        wrong &= ~np.isclose(flat, expected, atol=1e-9)
    if wrong.any():
        place = int(np.nonzero(wrong)[-1][0])
        rule = "be the same in every regime" if index[place] >= 0 else "keep its fixed value"
        raise ValueError(
            f"{entry_names(block.label, block.coords)[place]} must {rule}, as the model has it "
            "(logits against staying are 0 on the diagonal)."
        )


def entry_names(name: str, coords: Mapping[str, Any]) -> list[str]:
    """Name each entry of a variable as ArviZ does, in C order."""
    places = itertools.product(*coords.values())
    return [f"{name}[{', '.join(map(str, place))}]" if coords else name for place in places]


def unused_names(spec: "Specification") -> list[str]:
    """Name the first few entries that are held because the data say nothing about them."""
    names = [
        name
        for block in spec.blocks
        if np.any(block.unused)
        for name in itertools.compress(
            entry_names(block.label, block.coords), np.ravel(block.unused)
        )
    ]
    more = len(names) - _MOST_NAMES
    return names[:_MOST_NAMES] + [f"and {more:,} more"] * (more > 0)
