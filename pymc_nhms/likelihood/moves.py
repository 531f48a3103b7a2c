"""The transitions and the initial laws on some steps, and their gradient."""

from collections.abc import Callable

import numpy as np

from pymc_nhms.chain.state_space import from_states, row_of, to_states
from pymc_nhms.components.compilation import compile_part
from pymc_nhms.kernels.first_state import GIVEN, start_laws, start_laws_pullback
from pymc_nhms.kernels.first_state_tangents import push_start_laws
from pymc_nhms.likelihood.holes import across_holes
from pymc_nhms.likelihood.stage import Arena, Directions, Stage, Views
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
        link = None if moves.component.is_linear else compile_part(moves, problem.move_data)
        stage = Stage(problem, moves.blocks, steps, coefs, gradient, link, problem.move_data, arena)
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
            fixed = Stage(problem, [block], chains, {block.name: np.array(block.fixed)}, {})
            self._give(fixed.value(), self._given)

    def _give(self, logits: np.ndarray, given: np.ndarray) -> None:
        """Put the initial block's ``logits`` (..., rows, width, chains or 1) into ``given``."""
        own = logits[..., 0, :, :]
        if logits.shape[-3] > 1:
            own = np.where(self._law_rows, logits[..., 1, :, :], own)
        given[..., self._places] = own.mT

    def _pull_given(self, initial: Stage, d_given: np.ndarray) -> np.ndarray:
        """Return the cotangent of the logits that :meth:`_give` took."""
        rows, _, columns = initial.predictors[0].shape
        d_initial = d_given[..., self._places].mT[..., None, :, :]
        if rows > 1:
            d_initial = d_initial * (self._law_rows == np.arange(rows)[:, None, None])
        return d_initial.sum(-1, keepdims=True) if columns < len(self.starts) else d_initial.copy()

    def logits(self) -> np.ndarray:
        """Return the transitions' logits, (states, K) or (states, K, steps)."""
        logits = to_states(self.transition.value(), self.states)
        return logits if self.per_step else logits[:, :, 0]

    def initial_logits(self, logits: np.ndarray) -> np.ndarray:
        """Return the logits (chains, states) of the first state of each chain that starts here."""
        if self._initial is not None:
            self._give(self._initial.value(), self._given)
        if not self._all_given:
            start_laws(logits[: self._told], self.starts, self.rules, self._given, self._laws)
        copies = self.states // self._told
        return self._laws if copies == 1 else to_states(self._laws - np.log(copies), self.states, 1)

    def pull_moves(self, logits: np.ndarray, d_logits: np.ndarray, d_laws: np.ndarray) -> None:
        """Add the gradient that follows from the cotangents of the two. Changes ``d_logits``."""
        told = self._told
        self._d_laws = d_laws = from_states(d_laws, told, 1)
        if not self._all_given:
            start_laws_pullback(
                logits[:told], self.starts, self.rules, self._laws, d_laws, d_logits[:told],
                self._d_given,
            )  # fmt: skip
            d_laws = self._d_given
        if self._initial is not None:
            self._initial.pull(self._pull_given(self._initial, d_laws))
        d_logits = d_logits if self.per_step else d_logits[:, :, None]
        self.transition.pull(from_states(d_logits, self._transition_rows))

    def push_moves(
        self, logits: np.ndarray, along: Directions
    ) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray, np.ndarray], None]]:
        """Differentiate the ``logits``, the initial logits and :meth:`pull_moves`."""
        v_logits, pull_transition = self.transition.push(along)
        v_logits = to_states(v_logits, self.states, 1)
        v_laws, initial = np.zeros((along.count, *self._given.shape)), self._initial
        if initial is not None:
            v_initial, pull_initial = initial.push(along)
            self._give(v_initial, v_laws)
        first = np.s_[..., : self._told, :, self.starts if self.per_step else [0]]
        if not self._all_given:
            v_laws, pull_laws = push_start_laws(
                np.atleast_3d(logits)[first], self.rules, self._given, v_logits[first], v_laws
            )

        def pull(h_logits: np.ndarray, h_laws: np.ndarray) -> None:
            h_logits = h_logits if self.per_step else h_logits[..., None]
            h_laws = from_states(h_laws, self._told, 2)
            if not self._all_given:
                h_first, h_laws = pull_laws(self._d_laws, h_laws)
                h_logits[first] += h_first
            if initial is not None:
                pull_initial(self._pull_given(initial, h_laws))
            pull_transition(from_states(h_logits, self._transition_rows, 1))

        v_logits = v_logits if self.per_step else v_logits[..., 0]
        return v_logits, to_states(v_laws, self.states, 2), pull
