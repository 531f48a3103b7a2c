"""The law of the regime on a chain's first row."""

import logging
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import discrete_dtypes
from scipy.sparse.csgraph import connected_components

from pymc_nhms.distributions.arguments import agree
from pymc_nhms.distributions.graphs import (
    NUMPY_MODE,
    current_shape,
    current_value,
    entries_read,
    hoist_checks,
    is_distribution,
)
from pymc_nhms.distributions.probabilities import as_logits
from pymc_nhms.distributions.process import Process, Step
from pymc_nhms.distributions.series import Series
from pymc_nhms.distributions.timelast import over_time
from pymc_nhms.kernels.starts import GIVEN, STATIONARY
from pymc_nhms.ops import start_laws

# An autoregression that starts this often gets a fitted law: the stationary one would bias it.
MANY_STARTS = 30
SHORT_SEQUENCE = 100
_PROBES = 100

_log = logging.getLogger("pymc.nhms")


def first_logits(
    process: Process,
    initial: TensorVariable,
    logits: TensorVariable,
    first_rows: Series,
    starts: TensorVariable,
    sequences: TensorVariable | None = None,
) -> TensorVariable:
    """Return the logits (n, K) of each chain's first regime, from those of a step's ``initial``.

    ``sequences`` holds the sequence of each chain, where they are not the same.
    """
    if initial.ndim == 1:
        initial = over_time([initial], first_rows)[0].T
    elif sequences is not None:
        initial = initial[sequences]
    initial = pt.broadcast_to(initial, (starts.shape[0], process.regimes))
    if process.initial_rule == GIVEN:
        return initial
    return start_laws(logits, starts, pt.full_like(starts, process.initial_rule), initial)


def initial_rule(
    initial: Any, arguments: list[TensorVariable], regimes: int, n_sequences: int | None
) -> tuple[int, TensorVariable]:
    """Return a rule of ``kernels.starts``, and the logits (K,) or (n, K) that GIVEN reads."""
    rules, unread = {"stationary": STATIONARY, "uniform": GIVEN}, pt.constant(np.zeros(regimes))
    if isinstance(initial, str):
        if initial not in rules:
            raise ValueError(
                f"initial must be 'stationary', 'uniform', 'estimated' (in a model), a regime, a "
                f"vector of probabilities or a function like step; got {initial!r}"
            )
        return rules[initial], unread
    if isinstance(initial, Integral):
        if not 0 <= int(initial) < regimes:
            raise ValueError(f"initial must be a regime from 0 to {regimes - 1}; got {initial}")
        return int(initial), unread
    shapes = [(regimes,)] if callable(initial) else [(regimes,), (n_sequences, regimes)]
    initial = pt.as_tensor(initial(*arguments) if callable(initial) else initial)
    if not any(agree(current_shape(initial), shape) for shape in shapes):
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"initial must have shape {wanted}; got {current_shape(initial)}")
    return GIVEN, as_logits(initial, "initial")


def can_recur(logits: TensorVariable) -> bool:
    """Tell whether every regime can be reached from every other, under logits (..., K, K).

    A move counts as forbidden if it is impossible at each of many values, of all sizes, of the
    parameters and the step's arguments.
    """
    random = {variable for variable in ancestors([logits]) if is_distribution(variable)}
    unknown = [v for v in ancestors([logits], blockers=random) if v in random or _is_argument(v)]
    shapes, stand_ins = [current_shape(v) for v in unknown], [v.type() for v in unknown]
    if any(None in shape for shape in shapes):
        return True
    [logits], _ = hoist_checks(
        [clone_replace(logits, dict(zip(unknown, stand_ins, strict=True)))], []
    )
    possible = pt.neq(logits, -np.inf).any(axis=tuple(range(logits.ndim - 2)))
    function = pytensor.function(stand_ins, possible, NUMPY_MODE, on_unused_input="ignore")
    rng, allowed = np.random.default_rng(0), np.array(False)

    def probe(shape: tuple[int, ...], dtype: str) -> np.ndarray:
        if dtype in discrete_dtypes:
            return rng.integers(2, size=shape).astype(dtype)
        sign, size = rng.choice([-1, 1, 1]), 10.0 ** rng.choice([-2, -1, 0, 1, 4, 9])
        return np.asarray(sign * size * rng.random(shape), dtype)

    for _ in range(_PROBES if unknown else 1):
        with np.errstate(all="ignore"):
            try:
                allowed = allowed | function(*map(probe, shapes, (v.dtype for v in unknown)))
            except (ValueError, IndexError):  # values that the user's graph refuses
                continue
        if connected_components(allowed, connection="strong")[0] == 1:
            return True
    return not allowed.any()


def _is_argument(variable: Variable) -> bool:
    fixed = isinstance(variable, Constant | SharedVariable)
    return variable.owner is None and not fixed


def default_law(
    name: str | None,
    step: Step,
    regimes: int,
    observed: TensorVariable | None,
    starts: TensorVariable,
    restarts: int,
) -> str | Callable:
    """Return "stationary", or a fitted logit for an autoregression that starts many times."""
    if name is None or observed is None or regimes == 1 or not step.reads_past:
        return "stationary"
    values, first_rows = current_value(observed), current_value(starts)
    if values is None or first_rows is None:
        return "stationary"
    is_short = np.diff(first_rows, append=len(values)) < SHORT_SEQUENCE
    if (count := restarts + (is_short.mean() >= 0.5) * len(is_short)) < MANY_STARTS:
        return "stationary"
    _log.info("%s: %d starts get a fitted logit in the lags, %s_initial_coef.", name, count, name)
    return _fitted_logit(name, step, regimes, values)


def estimated_law(name: str, regimes: int) -> TensorVariable:
    """Add a flat Dirichlet variable to the model in context."""
    return pm.Dirichlet(f"{name}_initial", np.ones(regimes), dims=_regime_dims(regimes))


def _fitted_logit(name: str, step: Step, regimes: int, observed: np.ndarray) -> Callable:
    """Add the coefficients of a logit in the standardised lags to the model; return its law."""
    read = entries_read([step.emission, step.logits], step.arguments[0])
    centre, spread = (
        np.broadcast_to(f(observed, axis=0), read.shape)[read] for f in (np.nanmean, np.nanstd)
    )
    dims = _regime_dims(regimes)
    coefs = pm.ZeroSumNormal(
        f"{name}_initial_coef", sigma=2.5, shape=(1 + len(centre), regimes),
        dims=dims and (f"{name}_initial_term", *dims),
    )  # fmt: skip

    def law(past: TensorVariable, *_: TensorVariable) -> TensorVariable:
        terms = (past[read.nonzero()] - centre) / np.where(spread > 0, spread, 1.0)
        return pt.special.softmax(coefs[0] + (terms[:, None] * coefs[1:]).sum(axis=0), axis=-1)

    return law


def _regime_dims(regimes: int) -> tuple[str] | None:
    """Name the regimes' axis if the model does, so that ``align_regimes`` renumbers it too."""
    return ("regime",) if len(pm.modelcontext(None).coords.get("regime") or ()) == regimes else None
