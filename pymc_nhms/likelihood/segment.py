"""From coefficients to the kernels' inputs on a run of steps, and gradients back again.

The fit composes compiled pieces here, rather than one graph, because a long series then passes
through the processor's cache a segment at a time, and no piece is compiled twice.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_nhms.chain.state_space import from_states, to_states
from pymc_nhms.components.compilation import compile_part
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.likelihood.moves import Moves
from pymc_nhms.likelihood.presample import Presamples, conditioned_chains
from pymc_nhms.likelihood.recursive_stage import RecursiveStage
from pymc_nhms.likelihood.stage import Arena, Directions, Stage, Views
from pymc_nhms.specification.problem import Problem


class Segment(Moves):
    """The steps ``first`` to ``stop`` of a problem, at the coefficients in ``coefs``.

    Segments that share an ``arena`` overwrite one another's predictors. A family that carries a
    state needs all the steps in one segment.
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
        starts = problem.steps.starts[chains] - first
        super().__init__(problem, steps, chains, starts, coefs, gradient, arena)
        self.emissions: list[Stage | RecursiveStage] = []
        for part, y in zip(spec.emissions, problem.responses, strict=True):
            if part.component.is_recursive:
                self.emissions.append(RecursiveStage(problem, part, coefs, gradient))
                continue
            density = compile_part(problem.suited[part], y)
            self.emissions.append(
                Stage(problem, part.blocks, steps, coefs, gradient, density, y, arena)
            )
        rows = [spec.rows(part.component) for part in spec.emissions]
        self._emission_rows = list(zip(self.emissions, rows, strict=True))
        self._evidence = None if problem.evidence is None else problem.evidence[:, steps]
        self._presamples = None
        if spec.initial.reads_presample:
            conditioned, lead_in = conditioned_chains(problem)
            if (own := (first <= lead_in[:, -1]) & (lead_in[:, -1] < stop)).any():
                self._presample_ends = lead_in[own, -1] - first
                self._presamples = Presamples(
                    problem, conditioned[own], lead_in[own], coefs, gradient
                )

    def log_emission(self) -> np.ndarray:
        """Return the log densities (states, steps)."""
        total = to_states(self.emissions[0].value(), self.states)
        for stage in self.emissions[1:]:
            total += to_states(stage.value(), self.states)
        if self._evidence is not None:
            total += to_states(self._evidence, self.states)
        if self._presamples is not None:
            total[:, self._presample_ends] += self._presamples.log_weights()
        return total

    def pull(
        self, logits: np.ndarray, d_emission: np.ndarray, d_logits: np.ndarray, d_laws: np.ndarray
    ) -> None:
        """Add the gradient that follows from the cotangents of the three. Changes ``d_logits``."""
        self.pull_moves(logits, d_logits, d_laws)
        self.pull_emissions(d_emission)
        if self._presamples is not None:
            self._presamples.pull(d_emission[:, self._presample_ends])

    def pull_emissions(self, d_emission: np.ndarray) -> None:
        """Add the gradient that follows from the cotangent of the log densities alone."""
        for stage, rows in self._emission_rows:
            stage.pull(from_states(d_emission, rows))

    def push_emissions(self, along: Directions) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Differentiate :meth:`log_emission` and its share of :meth:`pull`."""
        pushed = [stage.push(along) for stage in self.emissions]
        total = np.array(to_states(pushed[0][0], self.states, 1), order="C")
        for rates, _ in pushed[1:]:
            total += to_states(rates, self.states, 1)
        if self._presamples is not None:
            v_weights, pull_presamples = self._presamples.push(along)
            total[..., self._presample_ends] += v_weights

        def pull(h_emission: np.ndarray) -> None:
            for (_, pull_stage), (_, rows) in zip(pushed, self._emission_rows, strict=True):
                pull_stage(from_states(h_emission, rows, 1))
            if self._presamples is not None:
                pull_presamples(h_emission[..., self._presample_ends])

        return total, pull


class GivenRegimes(Segment):
    """A segment with the same likelihood and smoothed laws, for regimes that the data give.

    As transitions, their exact zeros would send every step through log space. So they become
    evidence, under constant transitions that go anywhere with equal chance.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.per_step, self._even = False, np.zeros((self.states, self.regimes))
        self._laws = np.zeros((len(self.starts), self.states))

    def log_emission(self) -> np.ndarray:
        return super().log_emission() + (self.transition.value()[0] + math.log(self.regimes))

    def logits(self) -> np.ndarray:
        return self._even

    def initial_logits(self, logits: np.ndarray) -> np.ndarray:
        return self._laws

    def pull_moves(self, logits: np.ndarray, d_logits: np.ndarray, d_laws: np.ndarray) -> None:
        pass

    def push_moves(self, logits: np.ndarray, along: Directions) -> tuple:
        v_logits, v_laws = (np.zeros((along.count, *x.shape)) for x in (self._even, self._laws))
        return v_logits, v_laws, lambda *_: None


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
