"""Bringing the description in a file of an earlier format up to date.

Each step writes out what the code of that format did by default, and changes the header in place.
"""

import ast
import contextlib
import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pymc_nhms.data.formulas.expressions import contrast_name, function_name
from pymc_nhms.data.formulas.parsing import parse_formula, unparse
from pymc_nhms.data.tables.spacing import named_grid
from pymc_nhms.limits import MAX_ROWS
from pymc_nhms.storage.plain import decode
from pymc_nhms.storage.saved_tables import describe_grid

type Header = dict[str, Any]


def _law_from_parameters(header: Header) -> None:
    """The default was a logit in the lags alone, if the file has such a parameter."""
    recipes = header["recipes"]
    group = recipes[header["posterior"]["/posterior"] if "posterior" in header else "params"]
    is_fitted = "initial_coef" in group["arrays"]
    header["model"]["default_law"] = {"is_fitted": is_fitted, "has_covariates": False}


def _grid_from_freq(header: Header) -> None:
    """Holes were steps only under ``freq=``, each with a row. Periods had their own step."""
    freq = decode(header["model"]["options"]["freq"])
    step = header["recipes"]["data"]["time"].get("freq", freq)
    grid = None
    if step is not None and header["tables"]["data"]["is_timed"]:
        grid = replace(named_grid(step), margin=0 if freq is None else MAX_ROWS)
    for labels in header["tables"].values():
        labels |= {"grid": describe_grid(grid), "inserted": 0}


def _terms_from_formulas(header: Header) -> None:
    """Spell out the terms that had another meaning."""
    model, terms = header["model"], {}
    for text in _texts([model["emission"], model["transition"], model["options"]["initial"]]):
        # Text that is no formula, such as a family's name, has no terms.
        with contextlib.suppress(ValueError):
            for factor in (factor for term in parse_formula(text).terms for factor in term):
                terms[factor.text] = unparse(_as_in_format_2(factor.tree))
    model["terms"] = terms


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _as_in_format_2(tree: ast.expr) -> ast.expr:
    tree = copy.deepcopy(tree)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    options = [
        n
        for c in calls
        if function_name(c) == "C"
        for n in (*c.args[1:], *(k.value for k in c.keywords))
    ]
    for call in calls:
        if call in options and contrast_name(call):
            # A contrast took its keywords by position.
            call.args, call.keywords = [*call.args, *(key.value for key in call.keywords)], []
        elif function_name(call) == "standardize":
            call.func = ast.Name("scale")
        elif function_name(call) == "cc":
            # The bounds that were left out were the smallest value and the largest.
            given = {key.arg for key in call.keywords}
            for name in ["lower_bound", "upper_bound"][max(len(call.args) - 3, 0) :]:
                call.keywords += [] if name in given else [ast.keyword(name, ast.Constant(None))]
    return tree


def _keep_unused_terms(header: Header) -> None:
    """Coefficients that no scored row or move uses were parameters."""
    for part in [*header["model"]["emission"], header["model"]["transition"]]:
        part["keeps_unused"] = True


def _no_cautions(header: Header) -> None:
    """A search knew nothing against a sound optimum, nor where a collapse lay."""
    if "fit" in header:
        header["fit"]["caution"] = ""
        for optimum in header["fit"]["optima"]:
            optimum["is_in_data"] = False


#: The steps that take a file from each format to the next.
_STEPS = {
    1: [_law_from_parameters],
    2: [_grid_from_freq, _terms_from_formulas, _keep_unused_terms, _no_cautions],
}


def migrate(header: Header, format: int) -> None:
    """Change ``header`` in place, from the given format to the present one."""
    for step in (step for old, steps in _STEPS.items() if old >= format for step in steps):
        step(header)
