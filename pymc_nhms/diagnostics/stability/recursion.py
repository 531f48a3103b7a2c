"""The linear recursion that a model's responses follow in each regime, if they follow one."""

from collections.abc import Mapping

import numpy as np

from pymc_nhms.components.component import Part
from pymc_nhms.families import Binomial, Categorical, Family, SwitchingMean
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.specification.problem import Problem
from pymc_nhms.supports import REAL

type Lag = tuple[str, int]


class NotLinear(Exception):
    """The responses feed back in a way that the criteria do not cover. The message says how."""


def unbounded_responses(problem: Problem) -> list[str]:
    """Return the responses that could run away. The others act like covariates."""
    far = np.array([-1e300, 1e300])
    return [
        name
        for family in problem.spec.needs.families
        if family.support.contains(far).any() and not isinstance(family, Binomial | Categorical)
        for name in family.responses
    ]


def lags_read(block: Block, responses: list[str]) -> list[Lag]:
    """Return the lags of ``responses`` in a block's design."""
    inputs = () if block.design is None else block.design.inputs
    return sorted(pair for pair in inputs if pair[0] in responses)


def design_with(problem: Problem, block: Block, values: Mapping[Lag, np.ndarray]) -> np.ndarray:
    """Return a design (terms, n) on the rows that have its inputs, with some lags replaced.

    ``values`` are repeated to fill the rows.
    """
    assert block.design is not None
    table, rows = problem.table, problem.steps.rows
    rows = rows[table.has(block.design.inputs)[rows]]

    def source(name: str, lag: int) -> object:
        given = values.get((name, lag))
        return table.lagged(name, lag, rows) if given is None else np.resize(given, len(rows))

    return block.design.evaluate(source, len(rows))


def linear_part(problem: Problem, block: Block, lags: list[Lag]) -> np.ndarray | None:
    """Return the slopes (terms, lags) of a design in ``lags``, or None if it is not linear.

    Probing the design, rather than reading its text, sees through ``scale()`` and the like.
    """
    sizes = np.array([np.nanmax(np.abs(problem.table.columns[name])) or 1.0 for name, _ in lags])

    def at(points: np.ndarray) -> np.ndarray:
        return design_with(problem, block, dict(zip(lags, points, strict=True)))

    try:
        origin = at(np.zeros((len(lags), 1)))
        slopes = (
            np.array([at(row[:, None])[:, 0] - origin[:, 0] for row in np.diag(sizes)]).T / sizes
        )
        rng, shape = np.random.default_rng(0), (len(lags), origin.shape[1])
        points = sizes[:, None] * rng.normal(size=shape) * 10 ** rng.uniform(-1, 3, shape[1])
        error = np.abs(at(points) - origin - slopes @ points)
    except ValueError:
        return None
    return (
        slopes if (error <= 1e-9 * (np.abs(slopes) @ np.abs(points) + abs(origin))).all() else None
    )


def companions(problem: Problem, coefs: np.ndarray) -> tuple[np.ndarray, list[Lag]]:
    """Return each regime's companion matrix (K, d, d), and the d lags that it acts on."""
    responses, spec = unbounded_responses(problem), problem.spec
    parts = [part for part in spec.emissions if part.component.responses[0] in responses]
    read = {pair for part in parts for b in part.blocks for pair in lags_read(b, responses)}
    depths = dict(sorted(read))
    state = [(name, lag) for name, depth in depths.items() for lag in range(1, depth + 1)]
    matrices = np.zeros((spec.regimes, len(state), len(state)))
    for row, (_, lag) in enumerate(state):
        if lag > 1:
            matrices[:, row, row - 1] = 1
    for part in parts:
        if any(lags_read(block, responses) for block in part.blocks):
            with np.errstate(all="ignore"):
                slopes, lags = _slopes(problem, part, spec.layout.split(coefs), responses)
            for column, name in enumerate(part.component.responses):
                if name in depths:
                    places = [state.index(pair) for pair in lags]
                    matrices[:, state.index((name, 1)), places] = slopes[:, column]
    return matrices, state


def _slopes(
    problem: Problem, part: Part[Family], coefs: Mapping[str, np.ndarray], responses: list[str]
) -> tuple[np.ndarray, list[Lag]]:
    """Return the slopes (K, responses, lags) of a family's means, and those lags."""
    family, (main, *others) = part.component, part.blocks
    kind = type(family).__name__
    own = dict(zip((parameter.name for parameter in family.parameters), part.blocks, strict=False))
    is_fed = any(lags_read(block, responses) for block in own.values())
    if isinstance(family, SwitchingMean) and own["ar"].is_constant and not is_fed:
        # The distances from the regimes' means follow the recursion.
        return coefs[own["ar"].name].transpose(0, 2, 1), lags_read(others[-1], responses)
    if family.parameters[0].role != "location" or family.support is not REAL or family.memory:
        raise NotLinear(f"{kind} with lagged responses is not a linear autoregression")
    if any(lags_read(block, responses) for block in others):
        raise NotLinear(f"more than the mean of {kind} depends on lagged responses")
    lags = lags_read(main, responses)
    slopes = linear_part(problem, main, lags)
    if slopes is None:
        raise NotLinear(f"the mean of {kind} is not linear in the lagged responses")
    return coefs[main.name] @ slopes, lags
