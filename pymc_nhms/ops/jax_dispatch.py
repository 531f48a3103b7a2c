"""The Ops in JAX, for NumPyro and the other JAX samplers. ``jax_loader`` imports this on demand.

Everything is in log space, where no state can underflow, and JAX derives the gradients.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from pytensor.link.jax.dispatch import jax_funcify

from pymc_nhms.kernels.first_state import GIVEN, STATIONARY
from pymc_nhms.kernels.shapes import check_chain
from pymc_nhms.kernels.successors import successor
from pymc_nhms.ops.exponential_op import Exponentials, ExponentialsPullback
from pymc_nhms.ops.first_state_op import StartLaws, StartLawsPullback, StartLawsSecondPullback
from pymc_nhms.ops.forward_op import Backward, BackwardPullback, Forward
from pymc_nhms.ops.recursion_op import LinearRecursion


def _normalised(logs: Array, axis: int) -> tuple[Array, Array]:
    """Return ``logs`` less the log of their total, and that log.

    Unlike JAX's own, this has a finite gradient where all are -inf.
    """
    top = lax.stop_gradient(logs.max(axis, keepdims=True))
    empty = top == -jnp.inf
    shifted = logs - jnp.where(empty, 0.0, top)
    log_total = jnp.log(jnp.where(empty, 1.0, jnp.exp(shifted).sum(axis, keepdims=True)))
    return shifted - log_total, (log_total + top).squeeze(axis)


def _log_sum(logs: Array, axis: int = 0) -> Array:
    return _normalised(logs, axis)[1]


def _terms(
    emission: Array, transition: Array, initial: Array, starts: Array, normalise: bool
) -> Array:
    # JAX clamps indices that are out of bounds. Shapes are always known, and constants too.
    known = np.arange(len(starts)) if isinstance(starts, jax.core.Tracer) else np.array(starts)
    check_chain(*(np.empty(array.shape) for array in (emission, transition, initial)), known)
    states, steps = emission.shape
    if normalise:
        transition, initial = _normalised(transition, 1)[0], _normalised(initial, 1)[0]
    is_start = jnp.zeros(steps, bool).at[starts].set(True)
    per_step = jnp.moveaxis(transition, -1, 0) if transition.ndim == 3 else None

    def step(filtered: Array, row: tuple) -> tuple[Array, Array]:
        density, moves, restart, first = row
        moves = transition if moves is None else moves
        # Entry (i, j) arrives in state (i * K + j) % S, which is its column after reshaping.
        predicted = _log_sum((filtered[:, None] + moves).reshape(-1, states))
        filtered, term = _normalised(jnp.where(restart, first, predicted) + density, 0)
        return jnp.where(term == -jnp.inf, -np.log(states), filtered), term

    # Taking out each step's largest density keeps far-out points from costing precision.
    level = lax.stop_gradient(emission.max(axis=0))
    level = jnp.where(level == -jnp.inf, 0.0, level)
    rows = (emission - level).T, per_step, is_start, initial[jnp.cumsum(is_start) - 1]
    return lax.scan(step, jnp.zeros(states), rows)[1] + level


def _stationary(moves: Array) -> Array:
    """Return the log stationary law by state reduction, as ``kernels.stationary`` does."""
    states, regimes = moves.shape
    index = np.arange(states)
    onward = successor(index[:, None], regimes, states) + np.arange(regimes)
    square = jnp.full((states, states), -jnp.inf).at[index[:, None], onward].set(moves)

    def remove(reduced: Array, n: Array) -> tuple[Array, tuple[Array, Array]]:
        exits, entries = (jnp.where(index < n, x, -jnp.inf) for x in (reduced[n], reduced[:, n]))
        exits, leaving = _normalised(exits, 0)
        closed = leaving == -jnp.inf
        detours = jnp.stack([reduced, entries[:, None] + exits])
        return _log_sum(detours), (entries - jnp.where(closed, 0.0, leaving), closed)

    def restore(law: Array, row: tuple) -> tuple[Array, None]:
        n, entries, closed = row
        alone = jnp.where(index == n, 0.0, -jnp.inf)
        return jnp.where(closed, alone, law.at[n].set(_log_sum(law + entries))), None

    working = lax.scan(remove, square, index, reverse=True)[1]
    return _normalised(lax.scan(restore, jnp.full(states, -jnp.inf), (index, *working))[0], 0)[0]


def _start_laws(logits: Array, rules: Array, given: Array) -> Array:
    states, regimes = logits.shape[:2]

    def law(moves: Array, rule: Array, given: Array) -> Array:
        onward = successor(rule, regimes, states) + jnp.arange(regimes)
        stepped = jnp.full(states, -jnp.inf).at[onward].set(moves[jnp.maximum(rule, 0)])
        return jnp.select([rule == GIVEN, rule == STATIONARY], [given, _stationary(moves)], stepped)

    each_sequence = jax.vmap(law, (2 if logits.ndim == 3 else None, 0, 0))
    return each_sequence(_normalised(logits, 1)[0], rules, _normalised(given, 1)[0])


@jax_funcify.register(Forward)
def _forward(op: Forward, **_: Any) -> Callable:
    def forward(emission: Array, transition: Array, initial: Array, starts: Array) -> tuple:
        # The other outputs are working for the reverse pass, which here keeps its own.
        terms = _terms(emission, transition, initial, starts, op.normalise)
        return terms, transition, emission, emission

    return forward


@jax_funcify.register(Backward)
def _backward(op: Backward | BackwardPullback, **_: Any) -> Callable:
    def backward(
        emission: Array, transition: Array, initial: Array, starts: Array, *rest: Array
    ) -> tuple:
        terms = partial(_terms, starts=starts, normalise=op.normalise)
        return jax.vjp(terms, emission, transition, initial)[1](rest[-1])

    return backward


def _direction(rates: tuple[Array, ...], log_weights: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(jnp.where(x == -jnp.inf, 0.0, v) for v, x in zip(rates, log_weights, strict=True))


@jax_funcify.register(BackwardPullback)
def _backward_pullback(op: BackwardPullback, **_: Any) -> Callable:
    def pullback(*inputs: Array) -> tuple:
        def backward(emission: Array, transition: Array, initial: Array, d_terms: Array) -> tuple:
            return _backward(op)(emission, transition, initial, inputs[3], d_terms)

        return jax.vjp(backward, *inputs[:3], inputs[7])[1](_direction(inputs[-3:], inputs[:3]))

    return pullback


def _exponentials(rates: Array) -> Array:
    moves = jnp.moveaxis(rates, -1, 0) * (1 - jnp.eye(len(rates)))
    generators = moves - jnp.eye(len(rates)) * moves.sum(axis=2, keepdims=True)
    matrices = jax.vmap(partial(jax.scipy.linalg.expm, max_squarings=40))(generators)
    # Rounding must not make an impossible move possible, or its probability negative.
    is_reached = jnp.linalg.matrix_power((moves > 0) + jnp.eye(len(rates)), len(rates)) > 0
    return jnp.moveaxis(jnp.where(is_reached, jnp.maximum(matrices, 0.0), 0.0), 0, -1)


@jax_funcify.register(Exponentials)
def _matrices(op: Exponentials, **_: Any) -> Callable:
    return _exponentials


@jax_funcify.register(ExponentialsPullback)
def _matrices_pullback(op: ExponentialsPullback, **_: Any) -> Callable:
    return lambda rates, d_matrices: jax.vjp(_exponentials, rates)[1](d_matrices)[0]


@jax_funcify.register(LinearRecursion)
def _linear_recursion(op: LinearRecursion, **_: Any) -> Callable:
    def recursion(added: Array, kept: Array) -> Array:
        rows = jnp.moveaxis(added, -1, 0), jnp.moveaxis(kept, -1, 0)
        totals = lax.scan(
            lambda total, row: (row[0] + row[1] * total, total),
            jnp.zeros(added.shape[:-1], added.dtype), rows, reverse=op.backwards,
        )[1]  # fmt: skip
        return jnp.moveaxis(totals, 0, -1)

    return recursion


@jax_funcify.register(StartLaws)
def _laws(op: StartLaws, **_: Any) -> Callable:
    return _start_laws


@jax_funcify.register(StartLawsPullback)
def _laws_pullback(op: StartLawsPullback | StartLawsSecondPullback, **_: Any) -> Callable:
    def pullback(logits: Array, rules: Array, laws: Array, d_laws: Array) -> tuple:
        # Where a law was given, it differs from its logits by a constant, so it serves as them.
        return jax.vjp(lambda x, given: _start_laws(x, rules, given), logits, laws)[1](d_laws)

    return pullback


@jax_funcify.register(StartLawsSecondPullback)
def _laws_second_pullback(op: StartLawsSecondPullback, **_: Any) -> Callable:
    def pullback(logits: Array, rules: Array, laws: Array, d_laws: Array, *rates: Array) -> tuple:
        first = jax.vjp(lambda x, *rest: _laws_pullback(op)(x, rules, *rest), logits, laws, d_laws)
        return first[1](_direction(rates, (logits, laws)))

    return pullback
