"""What the transitions imply: probabilities of moves, durations and shares of the regimes.

Each is computed as log-odds, on which scale intervals are formed so that they stay in range.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import expit, log_softmax, logsumexp, softmax

from pymc_nhms.analysis.decoding import chains
from pymc_nhms.analysis.scenarios import Scenario
from pymc_nhms.kernels.starts import STATIONARY, start_laws
from pymc_nhms.model.blocks import REGIME, TO_REGIME
from pymc_nhms.model.generate import transition_logits
from pymc_nhms.model.problem import Problem

type Bands = Callable[[Callable[[np.ndarray], np.ndarray], "Quantity", float], np.ndarray]
"""From a function (draws, size) to log-odds (draws, ...) to estimate, lower and upper (3, ...)."""


class Quantity(NamedTuple):
    """``log_odds`` takes log matrices (..., histories, K), and ``natural`` undoes the log-odds.

    ``average`` sums up a posterior's draws.
    """

    log_odds: Callable[[np.ndarray], np.ndarray]
    natural: Callable[[np.ndarray], np.ndarray] = expit
    average: Callable = np.mean


def _odds(logs: np.ndarray) -> np.ndarray:
    """Return each entry's log-odds against the others on the last axis, exactly near 1 too."""
    others = np.where(np.eye(logs.shape[-1], dtype=bool), -np.inf, logs[..., None, :])
    return logs - logsumexp(others, axis=-1)


def _log_flows(matrices: np.ndarray) -> np.ndarray:
    """Return the log of the long-run share (..., K, K) of the steps that go from i to j."""
    *batch, histories, regimes = matrices.shape
    logits = np.ascontiguousarray(matrices.reshape(-1, histories, regimes).transpose(1, 2, 0))
    count = logits.shape[2]
    laws = np.empty((count, histories))
    start_laws(logits, np.arange(count), np.full(count, STATIONARY), laws, laws)
    flows = laws.reshape(*batch, histories, 1) + matrices
    return logsumexp(flows.reshape(*batch, -1, regimes, regimes), axis=-3)


def _staying(matrices: np.ndarray) -> np.ndarray:
    is_first_order = matrices.shape[-1] == matrices.shape[-2]
    return _odds(matrices if is_first_order else _log_flows(matrices)).diagonal(0, -2, -1)


MOVES = Quantity(_odds)
# The mean of a duration's draws need not exist.
DURATIONS = Quantity(_staying, lambda odds: 1 + np.exp(odds), np.median)
SHARES = Quantity(lambda matrices: _odds(logsumexp(_log_flows(matrices), axis=-1)))


def describe(
    problem: Problem,
    quantity: Quantity,
    bands: Bands,
    over: str | None,
    values: ArrayLike | None,
    at: Mapping[str, Any] | None,
    level: float,
) -> xr.Dataset:
    """Return a quantity with its interval, at held inputs or else averaged over the data."""
    spec, scenario = problem.spec, Scenario(problem, over, values, at)
    if quantity is SHARES and not spec.needs.may_restart:
        raise ValueError("A chain that cannot return to every regime has no long-run shares.")
    is_averaged = over is None and at is None and bool(spec.transition.component.inputs)

    def function(coefs: np.ndarray) -> np.ndarray:
        logs = _averaged(problem, coefs) if is_averaged else _held(problem, coefs, scenario)
        return quantity.log_odds(logs)

    with np.errstate(all="ignore"):
        results = bands(function, quantity, level)
    dims = [REGIME]
    if quantity is MOVES:
        earlier = range(spec.transition.component.order - 1, 0, -1)
        dims = [*(f"{REGIME}_lag{lag}" for lag in earlier), REGIME, TO_REGIME]
    coords: dict[str, Any] = {} if over is None else {"value": np.asarray(scenario.values)}
    coords |= {dim: pd.RangeIndex(spec.regimes) for dim in dims}
    shaped = results.reshape(3, *map(len, coords.values()))
    names = "estimate", "lower", "upper"
    variables = {name: (list(coords), v) for name, v in zip(names, shaped, strict=True)}
    return xr.Dataset(variables, coords, {"level": level, **({"over": over} if over else {})})


def _held(problem: Problem, coefs: np.ndarray, scenario: Scenario) -> np.ndarray:
    """Return the log matrices (draws, values, histories, K) of a scenario."""
    part, parts, predictors = problem.spec.transition, problem.spec.layout.split(coefs), []
    for block in part.blocks:
        matrix = np.ones((1, scenario.size))
        if block.design is not None:
            matrix = block.design.evaluate(scenario.source, scenario.size)
        product = np.einsum("drwq,qv->rwdv", parts[block.name], matrix)
        predictors.append(product.reshape(*product.shape[:2], -1))
    logits = transition_logits(part, predictors).transpose(2, 0, 1)
    return log_softmax(logits.reshape(len(coefs), scenario.size, *logits.shape[1:]), axis=-1)


def _averaged(problem: Problem, coefs: np.ndarray) -> np.ndarray:
    """Return the log matrices (draws, 1, histories, K) over the steps spent in each regime."""
    spec, flows = problem.spec, []
    histories = spec.regimes**spec.transition.component.order
    is_move = np.ones(len(problem.steps), bool)
    is_move[problem.steps.starts] = False
    for chain in chains(problem, coefs):
        before, moves = (
            chain.filtered()[:, :-1] * is_move[1:],
            softmax(chain.log_transition, axis=1),
        )
        flows.append(np.einsum("st,skt->sk", before, moves[:, :, 1:]))
    totals = np.reshape(flows, (len(coefs), 1, -1, histories, spec.regimes)).sum(axis=2)
    return np.log(totals / totals.sum(axis=-1, keepdims=True))
