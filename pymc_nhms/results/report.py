"""A model and its estimates in words."""

import itertools
from collections.abc import Iterator

import numpy as np

from pymc_nhms.data.formulas import INTERCEPT
from pymc_nhms.data.tables.spacing import is_uneven
from pymc_nhms.parameters.blocks import TO_REGIME, Block
from pymc_nhms.priors import Prior
from pymc_nhms.specification.named_parameters import unused_names
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.steps import count_unscored
from pymc_nhms.typesetting import SEPARATOR, number

# Past this, equations would bury the table that follows them.
_MOST_EQUATIONS = 60


def describe(problem: Problem) -> list[tuple[str, str]]:
    """Return the model and its rows as (label, text) lines."""
    spec, table, steps = problem.spec, problem.table, problem.steps
    rows = f"{problem.n_obs:,} scored"
    if len(table.starts) > 1:
        rows += f" in {len(table.starts):,} sequences"
    unscored = count_unscored(table, spec.needs, steps)
    rows += "".join(f"; {count:,} {cause}" for cause, count in unscored.items())
    if restarts := steps.restarts(table).sum():
        rows += f"; the chain restarts {restarts:,} time(s)"
    lines = [
        ("Regimes", str(spec.regimes)),
        *(("Emission", repr(part.component)) for part in spec.emissions),
        ("Transition", repr(spec.transition.component)),
        ("Initial law", spec.initial.description),
        ("Rows", rows),
    ]
    if unused := unused_names(spec):
        lines.append(("Not estimated", f"{', '.join(unused)}: no scored row or move uses them"))
    if table.inserted:
        lacks = (
            f"the table lacks {table.inserted:,} step(s) of {table.grid}, which count as missing"
        )
        lines.append(("Spacing", f"{lacks} (freq=False makes each row one step)"))
    elif table.unit is not None:
        unit = f"unit of {table.times.name}" if table.times.dtype.kind in "iuf" else table.unit
        lines.append(("Spacing", f"any; rates are per {unit}"))
    elif table.is_timed and table.grid is None and is_uneven(table.times, table.positions):
        lines.append(
            ("Spacing", "uneven; each row counts as one step (freq= inserts missing ones)")
        )
    return lines


def describe_with_priors(problem: Problem, prior: Prior) -> list[tuple[str, str]]:
    """Return the lines of :func:`describe`, and then one for each prior."""
    priors = enumerate(prior.describe())
    return [*describe(problem), *(("" if n else "Priors", text) for n, text in priors)]


def equations(problem: Problem, coefs: np.ndarray) -> list[str]:
    """Return one line for each predictor that has terms, and for each row of constants."""
    spec, lines = problem.spec, []
    parts = spec.layout.split(coefs)
    for part in spec.parts:
        blocks = [block for block in part.blocks if not block.hidden]
        lines += part.component.form
        for block in blocks:
            entries = list(_entries(block, parts[block.name], spec.transition.component.scale))
            # Constants are short, so a whole row of them shares a line.
            width = (
                (block.index.shape[1] if block.width_dim else len(entries))
                if block.is_constant
                else 1
            )
            lines += map(SEPARATOR.join, itertools.batched(entries, width))
    return lines if sum(line.count(" = ") for line in lines) <= _MOST_EQUATIONS else []


def _entries(block: Block, coefs: np.ndarray, scale: str) -> Iterator[str]:
    coords = list(block.coords.values())[: len(block.row_dims) + (block.width_dim is not None)]
    places = itertools.product(*coords)
    values = block.natural(coefs[..., 0]) if block.is_constant else coefs
    flat = values.reshape(-1, *values.shape[2:])
    for place, value, free in zip(places, flat, (block.index >= 0).any(2).ravel(), strict=True):
        name = f"{block.name}[{', '.join(map(str, place))}]" if place else block.name
        if block.width_dim == TO_REGIME and block.name == "transition":
            name = f"{' '.join(map(str, place[:-1]))} -> {place[-1]}"
            if block.is_constant:
                yield f"P({name}) = {number(value)}"
            elif free:
                yield f"{scale}({name}) = {_sum(value, block.terms)}"
        elif block.width_dim == TO_REGIME and block.name == "rate" and not free:
            continue
        elif block.is_constant:
            yield f"{name} = {number(value)}"
        else:
            linked = name if block.link.name == "identity" else f"{block.link.name}({name})"
            yield f"{linked} = {_sum(value, block.terms)}"


def _sum(coefs: np.ndarray, terms: list[str]) -> str:
    text = ""
    for coef, term in zip(coefs, terms, strict=True):
        text += f" {'-' if coef < 0 else '+'} {number(abs(coef))}" if text else number(coef)
        text += "" if term == INTERCEPT else f" {term}"
    return text
