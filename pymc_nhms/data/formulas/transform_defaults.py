"""A factor with the defaults of its transforms written out, so that a saved one keeps them."""

import ast
import copy
import inspect
import math
from collections.abc import Callable

import numpy as np
from formulaic.transforms import TRANSFORMS

from pymc_nhms.data.formulas.expressions import FITTED, function_name, options_of

# Values that span one of these have both ends of their cycle already, as 0 and 360 degrees are.
_FULL_TURNS = (24, 360, 2 * math.pi)


def written_out(tree: ast.expr, values_of: Callable[[ast.expr], np.ndarray]) -> ast.expr:
    """Return ``tree`` with all the arguments. ``values_of`` evaluates a part on the whole table."""
    if not any(function_name(node) in FITTED for node in ast.walk(tree)):
        return tree
    tree = copy.deepcopy(tree)
    # Inner calls first, since the bounds of an outer one depend on them.
    for call in reversed(list(ast.walk(tree))):
        if isinstance(call, ast.Call) and (name := function_name(call)) in FITTED:
            args, keywords = options_of(call)
            signature = inspect.signature(TRANSFORMS[name])
            given = signature.bind(None, *args, **keywords).arguments
            defaults = {key: p.default for key, p in signature.parameters.items() if key[0] != "_"}
            if name == "bs":
                # Forecasts leave the fitted range, where a cubic would run away: hold the end.
                defaults["extrapolation"] = "clip"
            if name == "cc" and not {"lower_bound", "upper_bound"} <= given.keys():
                defaults |= _cycle(values_of(call.args[0]), given)
            call.keywords += [
                ast.keyword(key, ast.Constant(value))
                for key, value in defaults.items()
                if key not in given
            ]
    return tree


def _cycle(values: np.ndarray, given: dict) -> dict[str, float]:
    """Return bounds one period apart for values that go round in steps, as hours or months do.

    formulaic takes the smallest value and the largest for the same point, which they are not.
    """
    distinct = np.unique(values[np.isfinite(values)].astype(np.float64))
    gaps = np.diff(distinct)
    # Values that differ only by rounding, as those of t % 0.1 do, are one.
    gaps = gaps[gaps > 1e-9 * gaps.sum()]
    if not len(gaps) or np.isclose(gaps.sum(), _FULL_TURNS, rtol=1e-6).any():
        return {}
    steps = gaps / np.median(gaps[gaps < 1.5 * gaps.min()])
    if (steps < 1.5).mean() < 0.5 or not np.allclose(steps, steps.round(), rtol=0.02):
        return {}
    span = distinct[-1] - distinct[0]
    period = float(span + span / steps.round().sum())
    if (upper := given.get("upper_bound")) is not None:
        return {"lower_bound": min(upper - period, float(distinct[0]))}
    lower = float(distinct[0]) if given.get("lower_bound") is None else given["lower_bound"]
    return {"lower_bound": lower, "upper_bound": max(lower + period, float(distinct[-1]))}
