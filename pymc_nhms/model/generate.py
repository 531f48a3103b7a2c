"""Draws of regimes and responses, in which each simulated value feeds the steps after it."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from scipy.special import softmax

from pymc_nhms.kernels.chain import Chain
from pymc_nhms.kernels.starts import start_laws
from pymc_nhms.model.blocks import Block
from pymc_nhms.model.compiled import NUMPY_MODE, without_checks
from pymc_nhms.model.component import Part
from pymc_nhms.model.initial import held_states
from pymc_nhms.model.limits import check_array
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.tables import Column


class Draws(NamedTuple):
    """``states`` (draws, T), and each response (draws, T): NaN where its inputs are missing."""

    states: np.ndarray
    responses: dict[str, np.ndarray]
    history: dict[str, np.ndarray]


_functions: dict[Hashable, tuple[Callable, list]] = {}


def _numpy_function(part: Part, shapes: Sequence[tuple], build: Callable) -> tuple[Callable, list]:
    """Return ``build``'s graph as a function of arrays (*shape, n), with its random generators."""
    key = part.component.graph_key, tuple(shapes)
    if key not in _functions:
        inputs = [pt.tensor(dtype="float64", shape=(*shape, None)) for shape in shapes]
        output = build(inputs)
        function = pm.compile(inputs, output, mode=NUMPY_MODE, on_unused_input="ignore")
        function.trust_input = True
        _functions[key] = function, find_rng_nodes([output])
    return _functions[key]


def transition_logits(part: Part, predictors: Sequence[np.ndarray]) -> np.ndarray:
    """Return a transition's logits (rows, K, n) for predictors (rows, width, n or 1)."""
    if part.component.is_linear:
        return predictors[0]
    size = max(predictor.shape[2] for predictor in predictors)
    function, _ = _numpy_function(
        part, [p.shape[:2] for p in predictors], lambda x: without_checks(part.component.graph(x))
    )
    return function(*(np.broadcast_to(p, (*p.shape[:2], size)) for p in predictors))


class Generator:
    """Simulates a problem's steps. ``coefs`` is (draws, size), or (1, size) for all the draws.

    Arrays hold every draw's copy of some steps along their last axis, draw by draw.
    """

    def __init__(
        self, problem: Problem, coefs: np.ndarray, draws: int, rng: np.random.Generator
    ) -> None:
        self.problem, self.spec, self.draws, self.rng = problem, problem.spec, draws, rng
        check_array("The simulation", draws, len(problem.table), len(self.spec.needs.responses))
        self.coefs = self.spec.layout.split(coefs)
        self.history, self._families = {}, {}
        self._samplers: dict[Part, Callable] = {}
        for part in self.spec.emissions:
            for name, y in zip(
                part.component.responses, part.component.read(problem.table), strict=True
            ):
                self.history[name], self._families[name] = np.tile(y, (draws, 1)), part.component
        self.states = np.empty((draws, len(problem.steps)), np.int64)

    def run(self, first_laws: np.ndarray | None = None) -> Draws:
        """Simulate. ``first_laws`` (draws or 1, chains, S) replaces the model's initial laws."""
        steps = self.problem.steps
        with np.errstate(all="ignore"):
            if self.spec.has_feedback or len(self.coefs["transition"]) > 1:
                self._run_by_step(first_laws)
            else:
                self._run_at_once(first_laws)
        responses = {name: y[:, steps.rows] for name, y in self.history.items()}
        for part, ready in zip(self.spec.emissions, steps.ready, strict=True):
            for name in part.component.responses:
                if not np.isfinite(responses[name][:, ready]).all():
                    raise ValueError(f"The simulation of {name!r} diverged: see fit.stability().")
                responses[name][:, ~ready] = np.nan
        return Draws(self.states, responses, self.history)

    def _run_by_step(self, first_laws: np.ndarray | None) -> None:
        """Loop over positions within a chain, taking all draws and chains at once."""
        starts, lengths = self.problem.steps.starts, self.problem.steps.lengths
        regimes, states = self.spec.regimes, self.spec.states
        laws = self._first_laws(self.draws) if first_laws is None else first_laws
        laws = np.broadcast_to(laws, (self.draws, *laws.shape[1:]))
        self.states[:, starts] = self._pick(laws.reshape(-1, states).T).reshape(self.draws, -1)
        self._emit(starts)
        for position in range(1, lengths.max()):
            now = starts[lengths > position] + position
            before, logits = self.states[:, now - 1].ravel(), self._logits(now, self.draws)
            chosen = _select(logits, before)
            regime = self._pick(np.exp(chosen - chosen.max(axis=0)))
            self.states[:, now] = ((before * regimes + regime) % states).reshape(self.draws, -1)
            self._emit(now)

    def _run_at_once(self, first_laws: np.ndarray | None) -> None:
        """Without feedback, the regimes are a chain with no evidence, and the responses follow."""
        steps, every = self.problem.steps, np.arange(len(self.problem.steps))
        logits = self._logits(every, 1)
        logits = np.tile(logits, (self.spec.states // len(logits), 1, 1))
        laws = np.log(self._first_laws(1) if first_laws is None else first_laws)[0]
        silence = np.zeros((self.spec.states, len(steps)))
        moves = logits if logits.shape[2] > 1 else logits[:, :, 0]
        self.states = Chain(silence, moves, laws, steps.starts, True).draw_paths(
            self.rng, self.draws
        )
        self._emit(every)

    def _first_laws(self, draws: int) -> np.ndarray:
        starts, states = self.problem.steps.starts, self.spec.states
        size, block = draws * len(starts), self.spec.initial.block
        logits = self._logits(starts, draws)
        logits = np.tile(logits, (states // len(logits), 1, size // logits.shape[2]))
        given, laws = np.full((size, states), -np.inf), np.empty((size, states))
        if block is not None:
            predictor = self._predictor(block, starts, draws, np.arange(len(starts)))
            given[:, held_states(self.spec.regimes, states)] = predictor[0].T
        rules = np.tile(self.problem.rules, draws)
        start_laws(np.ascontiguousarray(logits), np.arange(size), rules, given, laws)
        return softmax(laws, axis=1).reshape(draws, len(starts), states)

    def _pick(self, weights: np.ndarray) -> np.ndarray:
        """Draw a row for each column of ``weights``."""
        totals = weights.cumsum(axis=0)
        return (totals[:-1] <= self.rng.random(weights.shape[1]) * totals[-1]).sum(axis=0)

    def _logits(self, steps: np.ndarray, draws: int) -> np.ndarray:
        part = self.spec.transition
        return transition_logits(part, [self._predictor(b, steps, draws) for b in part.blocks])

    def _emit(self, steps: np.ndarray) -> None:
        for part, ready in zip(self.spec.emissions, self.problem.steps.ready, strict=True):
            now = steps[ready[steps]]
            if not len(now):
                continue
            predictors = part.component.combine(
                [self._predictor(b, now, self.draws) for b in part.blocks]
            )
            states = self.states[:, now].ravel()
            chosen = [_select(predictor, states) for predictor in predictors]
            if part not in self._samplers:
                shapes = [array.shape[:1] for array in chosen]
                self._samplers[part], rngs = _numpy_function(part, shapes, part.component.draw)
                reseed_rngs(rngs, self.rng.integers(2**63))
            rows = self.problem.steps.rows[now]
            for name, y in zip(
                part.component.responses, self._samplers[part](*chosen), strict=True
            ):
                self.history[name][:, rows] = y.reshape(self.draws, -1)

    def _predictor(
        self, block: Block, steps: np.ndarray, draws: int, columns: np.ndarray | None = None
    ) -> np.ndarray:
        """Return (rows, width, draws x steps), or (rows, width, 1) if it is the same throughout.

        ``columns`` are the steps' places in the block's matrix, if not their own numbers.
        """
        coefs, design = self.coefs[block.name], block.design
        if design is None or block.is_constant:
            values = coefs[..., 0].transpose(1, 2, 0)
            return values if len(coefs) == 1 else np.repeat(values, len(steps), axis=2)
        rows = self.problem.steps.rows[steps]
        is_fed = any(name in self.history for name, _ in design.inputs)
        if is_fed and not np.array_equal(steps, self.problem.steps.starts):
            matrix = design.evaluate(partial(self._lagged, rows=rows), draws * len(rows))
        else:
            # A chain's first step reads only what was observed before it.
            places = steps if columns is None else columns
            matrix = np.tile(np.take(np.asarray(self.problem.matrix(block)), places, 1), draws)
        if len(coefs) == 1:
            return coefs[0] @ matrix
        by_draw = matrix.reshape(len(matrix), draws, len(rows))
        return np.einsum("drwq,qds->rwds", coefs, by_draw).reshape(*coefs.shape[1:3], -1)

    def _lagged(self, name: str, lag: int, rows: np.ndarray) -> Column:
        column = self.problem.table.columns[name]
        if name in self.history:
            return self._families[name].as_column(self.history[name][:, rows - lag].ravel(), column)
        return column[np.tile(rows - lag, self.draws)]


def _select(predictor: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return each column's own row of a predictor (rows, width, n or 1), as (width, n)."""
    columns = np.arange(len(states)) if predictor.shape[2] > 1 else 0
    return predictor[states % len(predictor), :, columns].T
