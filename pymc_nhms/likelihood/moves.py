"""The transitions and the initial laws on some steps, and their gradient."""

import numpy as np

from pymc_nhms.chain.state_space import from_states, row_of, to_states
from pymc_nhms.components.compilation import compile_part
from pymc_nhms.kernels.first_state import GIVEN, start_laws, start_laws_pullback
from pymc_nhms.likelihood.holes import across_holes
from pymc_nhms.likelihood.stage import Arena, Stage, Views
from pymc_nhms.specification.problem import Problem


class Moves:
    """The hidden chain on ``steps``, among which the problem's ``chains`` begin at ``starts``."""

    def __init__(
        self,
        problem: Problem,
        steps: slice | np.ndarray,
        chains: slice | np.ndarray,
        starts: np.ndarray,
        coefs: Views,
        gradient: Views,
        arena: Arena | None = None,
    ) -> None:
        spec = problem.spec
        self.states, self.regimes = spec.states, spec.regimes
        self.starts, self.rules = starts, problem.rules[chains]
        moves = spec.transition
        link = None if moves.component.is_linear else compile_part(moves)
        stage = Stage(problem, moves.blocks, steps, coefs, gradient, link, arena=arena)
        self.transition = across_holes(stage, problem, steps)
        self._transition_rows = spec.rows(moves.component)
        self.per_step = problem.skipped is not None or any(block.varies for block in moves.blocks)

        # Regimes older than the transition reads have left the state before any step is scored. So
        # the initial laws leave them out, and are much quicker to find.
        self._told = max(self._transition_rows, spec.regimes)
        self.rules = np.where(self.rules < 0, self.rules, row_of(self.rules, self._told))
        self._given = np.full((len(starts), self._told), -np.inf)
        self._all_given = bool((self.rules == GIVEN).all())
        self._laws = self._given if self._all_given else np.empty_like(self._given)
        self._d_given = np.empty_like(self._given)
        self._initial, block = None, spec.initial.block
        if block is None or not len(starts):
            return
        self._places = spec.initial.places(spec.regimes, self._told)
        self._law_rows = problem.law_rows[chains]
        if block.is_free:
            self._initial = Stage(problem, [block], chains, coefs, gradient)
        else:
            self._give(Stage(problem, [block], chains, {block.name: np.array(block.fixed)}, {}))

    def _give(self, initial: Stage) -> None:
        logits = initial.value()
        own = logits[0] if len(logits) == 1 else np.where(self._law_rows, logits[1], logits[0])
        self._given[:, self._places] = own.T

    def logits(self) -> np.ndarray:
        """Return the transitions' logits, (states, K) or (states, K, steps)."""
        logits = to_states(self.transition.value(), self.states)
        return logits if self.per_step else logits[:, :, 0]

    def initial_logits(self, logits: np.ndarray) -> np.ndarray:
        """Return the logits (chains, states) of the first state of each chain that starts here."""
        if self._initial is not None:
            self._give(self._initial)
        if not self._all_given:
            start_laws(logits[: self._told], self.starts, self.rules, self._given, self._laws)
        copies = self.states // self._told
        return self._laws if copies == 1 else to_states(self._laws - np.log(copies), self.states, 1)

    def pull_moves(self, logits: np.ndarray, d_logits: np.ndarray, d_laws: np.ndarray) -> None:
        """Add the gradient that follows from the cotangents of the two. Changes ``d_logits``."""
        if (told := self._told) < self.states:
            d_laws = from_states(d_laws, told, axis=1)
        if not self._all_given:
            start_laws_pullback(
                logits[:told], self.starts, self.rules, self._laws, d_laws, d_logits[:told],
                self._d_given,
            )  # fmt: skip
            d_laws = self._d_given
        if self._initial is not None:
            rows, _, columns = self._initial.predictors[0].shape
            d_initial = d_laws[:, self._places].T[None]
            if rows > 1:
                d_initial = d_initial * (self._law_rows == np.arange(rows)[:, None, None])
            is_constant = columns < len(d_laws)
            self._initial.pull(d_initial.sum(2, keepdims=True) if is_constant else d_initial.copy())
        d_logits = d_logits if self.per_step else d_logits[:, :, None]
        self.transition.pull(from_states(d_logits, self._transition_rows))
