"""What the transitions imply: probabilities of moves, durations and shares of the regimes.

Each is computed as log-odds, on which scale intervals are formed so that they stay in range.
"""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import expit, log_softmax, softmax

from pymc_nhms.chain.state_space import from_states
from pymc_nhms.data.tables.table import ELAPSED
from pymc_nhms.dynamics.continuous import log_mean_stays, times_spent
from pymc_nhms.dynamics.periodic import log_shares, log_stays
from pymc_nhms.dynamics.scenarios import Scenario
from pymc_nhms.parameters.blocks import REGIME, TO_REGIME
from pymc_nhms.prediction.decoding import chains
from pymc_nhms.simulation import transition_logits
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import Specification

_FLOATS_AT_ONCE = 4_000_000

type Bands = Callable[[Callable[[np.ndarray], np.ndarray], "Quantity", float], np.ndarray]
"""From a function (draws, size) to log-odds (draws, ...) to estimate, lower and upper (3, ...)."""


class Quantity(NamedTuple):
    """``log_odds`` takes the arguments of :func:`log_shares`, and ``natural`` undoes the log-odds.

    ``average`` sums up a posterior's draws.
    """

    log_odds: Callable[[np.ndarray, Any], np.ndarray]
    natural: Callable[[np.ndarray], np.ndarray] = expit
    average: Callable = np.mean


def _odds(logs: np.ndarray) -> np.ndarray:
    """Return each entry's log-odds against the others on the last axis, exactly near 1 too."""
    others = np.where(np.eye(logs.shape[-1], dtype=bool), -np.inf, logs[..., None, :])
    return logs - np.logaddexp.reduce(others, axis=-1)


MOVES = Quantity(lambda matrices, _: _odds(matrices[:, :, 0]))
# The mean of a duration's draws need not exist.
DURATIONS = Quantity(log_stays, lambda odds: 1 + np.exp(odds), np.median)
SHARES = Quantity(lambda matrices, weights: _odds(log_shares(matrices, weights)))
# In continuous time these take the generators and the time elapsed, and give plain logs.
STAYS = Quantity(lambda generators, _: log_mean_stays(generators), np.exp, np.median)
TIMES = Quantity(lambda generators, elapsed: np.log(times_spent(generators, elapsed)), np.exp)


def describe(
    problem: Problem,
    quantity: Quantity,
    bands: Bands,
    over: str | None,
    values: ArrayLike | None,
    at: Mapping[str, Any] | None,
    level: float,
    elapsed: float | None = None,
) -> xr.Dataset:
    """Return a quantity with its interval, at held inputs or else averaged over the data."""
    spec = problem.spec
    if is_continuous := spec.transition.component.is_continuous:
        elapsed = 1.0 if elapsed is None else elapsed
        if not (isinstance(elapsed, Real) and 0 < float(elapsed) < np.inf):
            raise ValueError(
                f"elapsed must be a positive number of units of time, not {elapsed!r}."
            )
        at = {**(at or {}), ELAPSED: elapsed}
        quantity = STAYS if quantity is DURATIONS else quantity
    elif elapsed is not None:
        raise ValueError("elapsed= is for a chain in continuous time, with Rates.")
    if quantity is SHARES and not spec.needs.may_restart:
        raise ValueError("A chain that cannot return to every regime has no long-run shares.")
    is_averaged = over is None and at is None and bool(spec.transition.component.inputs)
    scenario = Scenario(
        problem, over, values, at, not (is_averaged or is_continuous or quantity is MOVES)
    )
    designs = [b.design and scenario.matrix(b.design) for b in spec.transition.blocks]
    size = max(_FLOATS_AT_ONCE // (math.prod(scenario.shape) * spec.states**2), 1)

    def of_some(coefs: np.ndarray) -> np.ndarray:
        if quantity in (STAYS, TIMES):
            rates = _predictors(spec, coefs, scenario, designs)[0].transpose(2, 0, 1)
            generators = spec.transition.blocks[0].natural(rates)
            return quantity.log_odds(generators.reshape(len(coefs), -1, *rates.shape[1:]), elapsed)
        logs = _averaged(problem, coefs) if is_averaged else _held(spec, coefs, scenario, designs)
        return quantity.log_odds(logs, scenario.weights)

    def function(coefs: np.ndarray) -> np.ndarray:
        return np.concatenate(list(map(of_some, np.split(coefs, range(size, len(coefs), size)))))

    with np.errstate(all="ignore"):
        results = bands(function, quantity, level)
    dims = [REGIME]
    if quantity in (MOVES, TIMES):
        earlier = range(spec.transition.component.order - 1, 0, -1)
        dims = [*(f"{REGIME}_lag{lag}" for lag in earlier), REGIME, TO_REGIME]
    coords: dict[str, Any] = {} if over is None else {"value": np.asarray(scenario.values)}
    coords |= {dim: pd.RangeIndex(spec.regimes) for dim in dims}
    shaped = results.reshape(3, *map(len, coords.values()))
    names = "estimate", "lower", "upper"
    variables = {name: (list(coords), v) for name, v in zip(names, shaped, strict=True)}
    return xr.Dataset(variables, coords, {"level": level, **({"over": over} if over else {})})


def _predictors(spec: Specification, coefs: np.ndarray, scenario: Scenario, designs: list) -> list:
    part, parts, predictors = spec.transition, spec.layout.split(coefs), []
    for block, matrix in zip(part.blocks, designs, strict=True):
        matrix = np.ones((1, math.prod(scenario.shape))) if matrix is None else matrix
        product = np.einsum("drwq,qv->rwdv", parts[block.name], matrix)
        predictors.append(product.reshape(*product.shape[:2], len(coefs) * matrix.shape[1]))
    return predictors


def _held(spec: Specification, coefs: np.ndarray, scenario: Scenario, designs: list) -> np.ndarray:
    """Return the log matrices (draws, cases, phases, histories, K) of a scenario."""
    predictors = _predictors(spec, coefs, scenario, designs)
    logits = transition_logits(spec.transition, predictors).transpose(2, 0, 1)
    return log_softmax(logits.reshape(len(coefs), *scenario.shape, *logits.shape[1:]), axis=-1)


def _averaged(problem: Problem, coefs: np.ndarray) -> np.ndarray:
    """Return the log matrices (draws, 1, 1, histories, K) over the steps in each regime."""
    spec, flows = problem.spec, []
    is_move = np.ones(len(problem.steps), bool)
    is_move[problem.steps.starts] = False
    for chain in chains(problem, coefs):
        before, moves = (
            chain.filtered()[:, :-1] * is_move[1:],
            softmax(chain.log_transition, axis=1),
        )
        flows.append(np.einsum("st,skt->sk", before, moves[:, :, 1:]))
    rows = spec.rows(spec.transition.component)
    totals = from_states(np.array(flows), rows, axis=1)[:, None, None]
    return np.log(totals / totals.sum(axis=-1, keepdims=True))
