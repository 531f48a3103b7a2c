"""From coefficients to the kernels' inputs on a run of steps, and gradients back again.

The fit composes compiled pieces here, rather than one graph, because a long series then passes
through the processor's cache a segment at a time, and no piece is compiled twice.
"""

import math
from typing import Any

import numpy as np

from pymc_nhms.kernels.chain import Chain
from pymc_nhms.kernels.starts import GIVEN, start_laws, start_laws_pullback
from pymc_nhms.model.compiled import compile_part
from pymc_nhms.model.initial import held_states
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.stage import Arena, Stage, Views


def _to_states(weights: np.ndarray, states: int) -> np.ndarray:
    """Repeat rows that depend on only the latest regimes, to one for each state."""
    if len(weights) == states:
        return weights
    return np.concatenate([weights] * (states // len(weights)))


def _from_states(cotangent: np.ndarray, rows: int) -> np.ndarray:
    if len(cotangent) == rows:
        return cotangent
    return cotangent.reshape(-1, rows, *cotangent.shape[1:]).sum(axis=0)


class Segment:
    """The steps ``first`` to ``stop`` of a problem, at the coefficients in ``coefs``.

    Segments that share an ``arena`` overwrite one another's predictors.
    """

    def __init__(
        self,
        problem: Problem,
        first: int,
        stop: int,
        coefs: Views,
        gradient: Views,
        arena: Arena | None = None,
    ) -> None:
        spec, steps = problem.spec, slice(first, stop)
        chains = slice(*np.searchsorted(problem.steps.starts, [first, stop]))
        self.states, self.regimes = spec.states, spec.regimes
        self.starts, self.rules = problem.steps.starts[chains] - first, problem.rules[chains]
        self.emissions = []
        for part, y in zip(spec.emissions, problem.responses, strict=True):
            density = compile_part(problem.suited[part], y)
            self.emissions.append(
                Stage(problem, part.blocks, steps, coefs, gradient, density, y, arena)
            )
        rows = [spec.regimes ** (part.component.memory + 1) for part in spec.emissions]
        self._emission_rows = list(zip(self.emissions, rows, strict=True))
        self._evidence = None if problem.evidence is None else problem.evidence[:, steps]
        moves = spec.transition
        link = None if moves.component.is_linear else compile_part(moves)
        self.transition = Stage(problem, moves.blocks, steps, coefs, gradient, link, arena=arena)
        self._transition_rows = spec.regimes**moves.component.order
        self.per_step = any(block.varies for block in moves.blocks)

        self._held = held_states(spec.regimes, spec.states)
        self._given = np.full((len(self.starts), spec.states), -np.inf)
        self._all_given = bool((self.rules == GIVEN).all())
        self._laws = self._given if self._all_given else np.empty_like(self._given)
        self._d_given = np.empty_like(self._given)
        self._initial, block = None, spec.initial.block
        if block is not None and block.is_free and len(self.starts):
            self._initial = Stage(problem, [block], chains, coefs, gradient)
        elif block is not None and len(self.starts):
            fixed = Stage(problem, [block], chains, {block.name: np.array(block.fixed)}, {})
            self._given[:, self._held] = fixed.value()[0].T

    def log_emission(self) -> np.ndarray:
        """Return the log densities (states, steps)."""
        total = _to_states(self.emissions[0].value(), self.states)
        for stage in self.emissions[1:]:
            total += _to_states(stage.value(), self.states)
        if self._evidence is not None:
            total += _to_states(self._evidence, self.states)
        return total

    def logits(self) -> np.ndarray:
        """Return the transitions' logits, (states, K) or (states, K, steps)."""
        logits = _to_states(self.transition.value(), self.states)
        return logits if self.per_step else logits[:, :, 0]

    def initial_logits(self, logits: np.ndarray) -> np.ndarray:
        """Return the logits (chains, states) of the first state of each chain that starts here."""
        if self._initial is not None:
            self._given[:, self._held] = self._initial.value()[0].T
        if not self._all_given:
            start_laws(logits, self.starts, self.rules, self._given, self._laws)
        return self._laws

    def pull(
        self, logits: np.ndarray, d_emission: np.ndarray, d_logits: np.ndarray, d_laws: np.ndarray
    ) -> None:
        """Add the gradient that follows from the cotangents of the three. Changes ``d_logits``."""
        if not self._all_given:
            start_laws_pullback(
                logits, self.starts, self.rules, self._laws, d_laws, d_logits, self._d_given
            )
            d_laws = self._d_given
        if self._initial is not None:
            d_initial = d_laws[:, self._held].T[None]
            is_constant = self._initial.predictors[0].shape[2] < len(d_laws)
            self._initial.pull(d_initial.sum(2, keepdims=True) if is_constant else d_initial.copy())
        d_logits = d_logits if self.per_step else d_logits[:, :, None]
        self.transition.pull(_from_states(d_logits, self._transition_rows))
        self.pull_emissions(d_emission)

    def pull_emissions(self, d_emission: np.ndarray) -> None:
        """Add the gradient that follows from the cotangent of the log densities alone."""
        for stage, rows in self._emission_rows:
            stage.pull(_from_states(d_emission, rows))


class GivenRegimes(Segment):
    """A segment with the same likelihood and smoothed laws, for regimes that the data give.

    As transitions, their exact zeros would send every step through log space. So they become
    evidence, under constant transitions that go anywhere with equal chance.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.per_step, self._even = False, np.zeros((self.states, self.regimes))
        self._laws = np.zeros_like(self._given)

    def log_emission(self) -> np.ndarray:
        return super().log_emission() + (self.transition.value()[0] + math.log(self.regimes))

    def logits(self) -> np.ndarray:
        return self._even

    def initial_logits(self, logits: np.ndarray) -> np.ndarray:
        return self._laws

    def pull(
        self, logits: np.ndarray, d_emission: np.ndarray, d_logits: np.ndarray, d_laws: np.ndarray
    ) -> None:
        self.pull_emissions(d_emission)


class Weights(Segment):
    """All the steps of a problem as one segment, with its own ``coefs`` and ``gradient``."""

    def __init__(self, problem: Problem) -> None:
        layout = problem.spec.layout
        self.coefs, self.gradient = np.empty(layout.size), np.zeros(layout.size)
        views = layout.split(self.coefs), layout.split(self.gradient)
        super().__init__(problem, 0, len(problem.steps), *views)

    def chain(self, coefs: np.ndarray) -> Chain:
        """Return the hidden chain at ``coefs``. It is valid until the next call."""
        self.coefs[:] = coefs
        logits = self.logits()
        laws = self.initial_logits(logits)
        return Chain(self.log_emission(), logits, laws, self.starts, normalise=True)
