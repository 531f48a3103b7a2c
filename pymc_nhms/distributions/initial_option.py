"""The law of the regime on a chain's first row."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.chain.start_rules import is_irreducible
from pymc_nhms.distributions.arguments import agree
from pymc_nhms.distributions.graphs import (
    NUMPY_MODE,
    current_shape,
    hoist_checks,
    is_distribution,
)
from pymc_nhms.distributions.probabilities import as_logits
from pymc_nhms.distributions.process import Earlier, Process
from pymc_nhms.distributions.series import Chains, Series
from pymc_nhms.distributions.timelast import over_time
from pymc_nhms.kernels.first_state import GIVEN, STATIONARY
from pymc_nhms.ops import start_laws

_PROBES = 100


class InitialLaw(NamedTuple):
    """The rules of ``kernels.starts`` at first and after a gap, and the logits that GIVEN reads.

    Those are (K,), or (n, K) by sequence. With ``has_restart_law`` they are (2, K), one for each.
    """

    rule: int
    restart_rule: int
    logits: TensorVariable
    has_restart_law: bool = False


def first_logits(
    process: Process,
    initial: TensorVariable,
    logits: TensorVariable,
    first_rows: Series,
    chains: Chains,
    earlier: Earlier | None = None,
) -> TensorVariable:
    """Return the logits (n, K) of each chain's first regime, from those of a step's ``initial``."""
    if earlier is not None:
        into = logits if logits.ndim == 2 else pt.moveaxis(logits[..., chains.starts], -1, 0)
        onward = pt.log((earlier.filtered[..., None] * pt.special.softmax(into, -1)).sum(axis=1))
        if not earlier.restarts.any():
            return onward
        later = Chains(chains.starts, earlier.sequences, pt.ones_like(chains.starts))
        afresh = first_logits(process, initial, logits, first_rows, later)
        return pt.where(earlier.restarts[:, None], afresh, onward)
    if process.has_restart_law:
        first, later = (x.T for x in over_time([initial[0], initial[1]], first_rows))
        initial = pt.where(chains.is_restart[:, None], later, first)
    elif initial.ndim == 1:
        initial = over_time([initial], first_rows)[0].T
    elif chains.sequences is not None:
        initial = initial[chains.sequences]
    initial = pt.broadcast_to(initial, (chains.starts.shape[0], process.regimes))
    if process.initial_rule == GIVEN and (
        process.restart_rule == GIVEN or chains.sequences is None
    ):
        return initial
    rules = pt.full_like(chains.starts, process.initial_rule)
    if process.restart_rule != process.initial_rule:
        rules = pt.where(chains.is_restart, process.restart_rule, rules)
    return start_laws(logits, chains.starts, rules, initial)


def initial_law(
    initial: Any, arguments: list[TensorVariable], regimes: int, n_sequences: int | None
) -> InitialLaw:
    """Interpret ``initial=``."""
    rules, unread = {"stationary": STATIONARY, "uniform": GIVEN}, pt.constant(np.zeros(regimes))
    if isinstance(initial, str):
        if initial not in rules:
            raise ValueError(
                f"initial must be 'stationary', 'uniform', 'estimated' (in a model), a regime, a "
                f"vector of probabilities or a function like step; got {initial!r}"
            )
        return InitialLaw(rules[initial], rules[initial], unread)
    if isinstance(initial, Integral):
        if not 0 <= int(initial) < regimes:
            raise ValueError(f"initial must be a regime from 0 to {regimes - 1}; got {initial}")
        return InitialLaw(int(initial), int(initial), unread)
    shapes = [(regimes,)] if callable(initial) else [(regimes,), (n_sequences, regimes)]
    initial = pt.as_tensor(initial(*arguments) if callable(initial) else initial)
    if not any(agree(current_shape(initial), shape) for shape in shapes):
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"initial must have shape {wanted}; got {current_shape(initial)}")
    return InitialLaw(GIVEN, GIVEN, as_logits(initial, "initial"))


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
        if is_irreducible(allowed):
            return True
    return not allowed.any()


def _is_argument(variable: Variable) -> bool:
    fixed = isinstance(variable, Constant | SharedVariable)
    return variable.owner is None and not fixed
