"""Conditioning a switching-mean chain's first regimes on the values that it starts from.

A chain runs for ``memory`` steps before it scores one. The values on those steps tell of their
regimes. So the last of the steps weighs each history of regimes by the values' density under it,
divided by their density under all: by Bayes' rule, which adds nothing to the log-likelihood.
"""

from collections.abc import Callable

import numpy as np

from pymc_nhms.chain.state_space import from_states, to_states
from pymc_nhms.components.compilation import compile_part
from pymc_nhms.components.component import Part
from pymc_nhms.families.switching_mean import PresampleDensity, SwitchingMean
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.kernels.first_state import GIVEN
from pymc_nhms.likelihood.moves import Moves
from pymc_nhms.likelihood.stage import Directions, Stage, Views
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import Specification


def presample_parts(spec: Specification) -> list[Part[PresampleDensity]]:
    """Return the density of each family's presample, with the family's blocks."""
    return [
        Part(PresampleDensity(part.component.memory, spec.regimes), part.blocks)
        for part in spec.emissions
        if isinstance(part.component, SwitchingMean)
    ]


def conditioned_chains(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the chains (n,) that are conditioned on their presample, and its steps (n, memory)."""
    chains = np.flatnonzero((problem.rules == GIVEN) & problem.spec.initial.reads_presample)
    return chains, problem.steps.starts[chains, None] + np.arange(problem.spec.needs.memory)


class Presamples:
    """The presamples of ``chains``, which lie on ``steps`` (n, memory), laid end to end."""

    def __init__(
        self, problem: Problem, chains: np.ndarray, steps: np.ndarray, coefs: Views, gradient: Views
    ) -> None:
        spec, memory = problem.spec, steps.shape[1]
        self._moves = Moves(
            problem, steps.ravel(), chains, memory * np.arange(len(chains)), coefs, gradient
        )
        # The first scored step has the presample as its lags.
        self._densities = [
            (
                Stage(problem, part.blocks, steps[:, -1] + 1, coefs, gradient, compile_part(part)),
                part.component.histories,
            )
            for part in presample_parts(spec)
        ]
        self._evidence = np.zeros((spec.states, steps.size))
        self._last = slice(memory - 1, None, memory)

    def chain(self) -> Chain:
        """Return the hidden chain on these steps, with the presamples as its evidence."""
        moves, densities = self._moves, [stage.value() for stage, _ in self._densities]
        self._evidence[:, self._last] = sum(to_states(d, moves.states) for d in densities)
        logits = moves.logits()
        return Chain(self._evidence, logits, moves.initial_logits(logits), moves.starts, True)

    def log_weights(self) -> np.ndarray:
        """Return the log weights (states, n) of each presample's last step."""
        self._chain = self.chain()
        return self._evidence[:, self._last] - self._chain.terms()[self._last]

    def pull(self, cotangent: np.ndarray) -> None:
        """Add the gradient that follows from the ``cotangent`` of the latest weights."""
        self._d_evidence, d_logits, d_laws = self._pull_terms(cotangent)
        self._moves.pull_moves(self._chain.log_transition, d_logits, d_laws)
        for stage, rows in self._densities:
            stage.pull(from_states(cotangent + self._d_evidence[:, self._last], rows))

    def _pull_terms(self, cotangent: np.ndarray) -> tuple[np.ndarray, ...]:
        d_terms = np.zeros(self._evidence.shape[1])
        d_terms[self._last] = -cotangent.sum(axis=0)
        return self._chain.gradients(d_terms)

    def push(self, along: Directions) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Differentiate :meth:`log_weights` and :meth:`pull`."""
        pushed = [stage.push(along) for stage, _ in self._densities]
        v_density = sum(to_states(rates, self._moves.states, 1) for rates, _ in pushed)
        v_evidence = np.zeros((along.count, *self._evidence.shape))
        v_evidence[..., self._last] = v_density
        v_logits, v_laws, pull_moves = self._moves.push_moves(self._chain.log_transition, along)
        v_terms, _, pull_chain = self._chain.tangents().push(v_evidence, v_logits, v_laws)

        def pull(h_weights: np.ndarray) -> None:
            # The terms' cotangent changes too, and the gradient is linear in it.
            linear = zip(*map(self._pull_terms, h_weights), strict=True)
            h_evidence, h_logits, h_laws = map(np.add, pull_chain(self._d_evidence), linear)
            pull_moves(h_logits, h_laws)
            for (_, pull_stage), (_, rows) in zip(pushed, self._densities, strict=True):
                pull_stage(from_states(h_weights + h_evidence[..., self._last], rows, 1))

        return v_density - v_terms[:, None, self._last], pull


def draw_presample_states(
    problem: Problem, coefs: np.ndarray, draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the presamples' steps, and their states (draws, steps) drawn given the values.

    ``coefs`` is (draws, size), or (1, size) for all the draws.
    """
    chains, steps = conditioned_chains(problem)
    if not len(chains):
        return steps.ravel(), np.empty((draws, 0), np.int64)
    layout, paths = problem.spec.layout, []
    current, unused = np.empty((2, layout.size))
    presamples = Presamples(problem, chains, steps, layout.split(current), layout.split(unused))
    for values in coefs:
        current[:] = values
        paths.append(presamples.chain().draw_paths(rng, draws // len(coefs)))
    return steps.ravel(), np.concatenate(paths)
