"""The order in which steps are drawn, and the drawing of some steps in every draw at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from pymc_nhms.chain.filter_state import FilterState
from pymc_nhms.chain.state_space import to_states
from pymc_nhms.components.component import Part
from pymc_nhms.components.numpy_functions import numpy_function
from pymc_nhms.families import Family
from pymc_nhms.families.density import drawn_responses
from pymc_nhms.kernels.first_state import GIVEN, start_laws
from pymc_nhms.kernels.forward_draws import draw_moves
from pymc_nhms.likelihood.presample import draw_presample_states
from pymc_nhms.simulation import scan
from pymc_nhms.simulation.predictors import Predictors, select
from pymc_nhms.specification.problem import Problem

# Floats in one array of a block of steps, so that its work stays in the processor's cache.
_BLOCK_FLOATS = 2**17


def _diverged(names: object) -> ValueError:
    return ValueError(
        f"The simulation of {names} diverged, or left the range that a formula's function needs. "
        "See whether the model is stable: fit.stability()."
    )


@dataclass(frozen=True, eq=False)
class Draws:
    """``states`` (draws, T), and the ``predictors`` that hold the responses drawn."""

    predictors: Predictors
    states: np.ndarray

    @property
    def history(self) -> dict[str, np.ndarray]:
        """Each response (draws, table rows), with the table's values where none was drawn.

        Chains that carry on from a filter state lie as :class:`Predictors` describes.
        """
        return self.predictors.history

    @cached_property
    def responses(self) -> dict[str, np.ndarray]:
        """Each response (draws, T): finite, but NaN on the steps that lack its inputs."""
        problem, responses = self.predictors.problem, {}
        for family, ready in zip(problem.spec.needs.families, problem.steps.ready, strict=True):
            for name in family.responses:
                responses[name] = y = self.history[name].take(self.predictors.slots, axis=1)
                if (ready & ~np.isfinite(y)).any():
                    raise _diverged(repr(name))
                y[:, np.flatnonzero(~ready)] = np.nan
        return responses


class Generator:
    """Simulates a problem's steps. ``coefs`` is (draws, size), or (1, size) for all the draws.

    The chains carry on from ``start`` or, by default, begin as the model and the table say.
    """

    def __init__(
        self,
        problem: Problem,
        coefs: np.ndarray,
        draws: int,
        rng: np.random.Generator,
        start: FilterState | None = None,
    ) -> None:
        self.problem, self.spec, self.draws, self.rng = problem, problem.spec, draws, rng
        self.predictors = Predictors(problem, coefs, draws, start)
        self.states = np.empty((draws, len(problem.steps)), np.int64)
        self._is_start = np.zeros(len(problem.steps), bool)
        self._is_start[problem.steps.starts] = True
        presamples, states = draw_presample_states(problem, coefs, draws, rng)
        self.states[:, presamples] = states
        self._is_presample = np.zeros(len(problem.steps), bool)
        self._is_presample[presamples] = True
        self._samplers: dict[Part, Callable] = {}

    def run(self) -> Draws:
        """Draw every step."""
        steps = self.problem.steps
        with np.errstate(all="ignore"):
            if not self.spec.has_feedback:
                schedule = self._blocks()
            elif (
                len(self._runs) == len(steps.starts)
                and not self._is_presample.any()
                and scan.is_worth_compiling(self.predictors)
            ):
                self._advance(steps.starts)
                scan.finish_chains(self.predictors, self.states, self.rng)
                schedule = iter(())
            else:
                schedule = self._positions()
            for now in schedule:
                self._advance(now)
        return Draws(self.predictors, self.states)

    def _blocks(self) -> Iterator[np.ndarray]:
        """Without feedback, any run of steps can be drawn together."""
        widest = max(block.index[..., 0].size for block in self.spec.blocks)
        total, size = len(self.problem.steps), max(_BLOCK_FLOATS // (widest * self.draws), 16)
        return (np.arange(first, min(first + size, total)) for first in range(0, total, size))

    @cached_property
    def _runs(self) -> np.ndarray:
        """The starts of the chains that read nothing that the chain before them draws."""
        steps, slots = self.problem.steps, self.predictors.slots
        first, before = slots[steps.starts], slots[steps.starts - 1]
        reach = first - self.predictors.depth
        return steps.starts[~(steps.restarts(self.problem.table) & (reach <= before))]

    def _positions(self) -> Iterator[np.ndarray]:
        """With feedback, only the steps at one position of each independent run can."""
        runs = self._runs
        lengths, first = np.diff(runs, append=len(self.problem.steps)), 0
        for stop in np.unique(lengths):
            running = runs[lengths >= stop]
            yield from (running + position for position in range(first, stop))
            first = stop

    def _advance(self, now: np.ndarray) -> None:
        self._move(now)
        for part, ready in zip(self.spec.emissions, self.problem.steps.ready, strict=True):
            is_ready = ready.take(now)
            if len(drawn := now if is_ready.all() else now[is_ready]):
                self._emit(part, drawn)
        self.predictors.carry(now)

    def _move(self, now: np.ndarray) -> None:
        now = now[~self._is_presample.take(now)]
        is_start, moving = self._is_start.take(now), now
        if is_start.any():
            self._begin(now[is_start])
            moving = now[~is_start]
        if len(moving):
            uniforms = self.rng.random((self.draws, len(moving)))
            draw_moves(
                self.predictors.logits(moving), self.spec.states, moving, uniforms, self.states
            )

    def _begin(self, now: np.ndarray) -> None:
        chains, start = np.searchsorted(self.problem.steps.starts, now), self.predictors.start
        laws = (
            self._initial_laws(now, chains) if start is None else np.exp(start.log_law[:, chains])
        )
        totals = laws.cumsum(axis=2)
        targets = self.rng.random((self.draws, len(now), 1)) * totals[..., -1:]
        self.states[:, now] = (totals[..., :-1] <= targets).sum(axis=2)

    def _initial_laws(self, now: np.ndarray, chains: np.ndarray) -> np.ndarray:
        """Return (draws, chains, S). A chain has only the inputs that its own rule reads."""
        spec, rules = self.spec, self.problem.rules[chains]
        logs, is_given = np.full((self.draws, len(now), spec.states), -np.inf), rules == GIVEN
        if is_given.any() and spec.initial.block is not None:
            [logits] = self.predictors.at((spec.initial.block,), now[is_given])
            rows = np.tile(self.problem.law_rows[chains[is_given]], self.draws)
            given = logits[rows, :, np.arange(len(rows)) % logits.shape[2]]
            places = spec.initial.places(spec.regimes, spec.states)
            given = given.reshape(self.draws, -1, len(places))
            logs[:, np.flatnonzero(is_given)[:, None], places] = given
        if size := self.draws * int((~is_given).sum()):
            logits = to_states(self.predictors.logits(now[~is_given]), spec.states)
            logits = logits if logits.shape[2] > 1 else logits[:, :, 0]
            own, laws = np.tile(rules[~is_given], self.draws), np.empty((size, spec.states))
            start_laws(logits, np.arange(size), own, laws, laws)
            logs[:, ~is_given] = laws.reshape(self.draws, -1, spec.states)
        if spec.needs.is_seen:
            logs += self._first_seen(now)
        return softmax(logs, axis=2)

    def _first_seen(self, now: np.ndarray) -> np.ndarray:
        """Return the log weights (chains, S) that start a seen chain in its first known regime."""
        assert self.problem.evidence is not None
        evidence = self.problem.evidence[:, now]
        for step in now[np.isfinite(evidence).all(axis=0)]:
            place = self.problem.table.describe_row(self.problem.steps.rows[step])
            raise ValueError(
                "A chain that is seen starts from its first regime, so give "
                f"{self.spec.columns.known!r} at {place}."
            )
        return to_states(evidence, self.spec.states).T

    def _chosen(self, part: Part[Family], now: np.ndarray) -> list[np.ndarray]:
        """Return a family's combined predictors (width, draws x steps) in the states drawn."""
        states, predictors = self.states.take(now, axis=1), self.predictors.of(part, now)
        return [select(p, states.ravel()) for p in part.component.combine(predictors)]

    def _emit(self, part: Part[Family], now: np.ndarray) -> None:
        family, chosen = part.component, self._chosen(part, now)
        if part not in self._samplers:
            self._samplers[part] = numpy_function(family, drawn_responses, chosen, self.rng)
        try:
            drawn = self._samplers[part](*chosen)
        except ValueError as error:
            raise _diverged(list(family.responses)) from error
        rows: Any = self.predictors.slots.take(now)
        # Slots rise, so their ends tell whether a slice will do, which is several times faster.
        rows = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
        for name, y in zip(family.responses, drawn, strict=True):
            self.predictors.history[name][:, rows] = y.reshape(self.draws, -1)
