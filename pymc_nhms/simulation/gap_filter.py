"""Draws of the responses that are missing among a few rows, given those that are not."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax, softmax

from pymc_nhms.chain.filter_state import FilterState
from pymc_nhms.chain.state_space import row_of, to_states
from pymc_nhms.components.numpy_functions import numpy_function
from pymc_nhms.families.density import observed_density
from pymc_nhms.limits import check_array
from pymc_nhms.simulation.generator import Generator
from pymc_nhms.specification.problem import Problem

_FEWEST_PARTICLES = 10_000
_FEWEST_FOR_ONE_SET = 100  # of parameters
_PARTICLES_PER_DRAW = 5


class GapFilter(Generator):
    """A particle filter along one chain, whose last step is only moved into.

    It carries on from ``start``, whose draws are the rows of ``coefs``: (draws, size) or (1, size).
    Each of those has particles of its own.
    """

    def __init__(
        self,
        problem: Problem,
        coefs: np.ndarray,
        draws: int,
        rng: np.random.Generator,
        start: FilterState,
    ) -> None:
        total, spec = max(_FEWEST_PARTICLES, _PARTICLES_PER_DRAW * draws), problem.spec
        self._shape = sets, size = len(coefs), max(total // len(coefs), _FEWEST_FOR_ONE_SET)
        self._wanted, self._evidence = draws // sets, problem.evidence
        check_array("The draws of missing values", sets, size, coefs.shape[1] * (sets > 1))
        if self._evidence is not None:
            known = to_states(self._evidence[:, 0], spec.states)
            start = replace(start, log_law=start.log_law + known)
        own = np.arange(sets).repeat(size if sets > 1 else 1)
        super().__init__(problem, coefs[own], sets * size, rng, start.take(own))

    @np.errstate(all="ignore")
    def filter(self) -> tuple[FilterState, np.ndarray]:
        """Return each draw's state on the last step, and the law (sets of parameters, S) there."""
        last = len(self.problem.steps) - 1
        for step in range(last + 1):
            self._move(np.array([step]))
            if step < last:
                weights = self._weigh_regime(step) + self._weigh_responses(step)
                self.predictors.carry(np.array([step]))
                self._resample(step, weights)
        particles = np.arange(self.draws).reshape(self._shape)
        kept = self.rng.permuted(particles, axis=1)[:, : self._wanted].ravel()
        is_in = self.states[:, last, None, None] == np.arange(self.spec.states)
        recent = self.predictors.before(np.array([last]))
        lags = {name: y[:, recent] for name, y in self.predictors.history.items()}
        carried = {
            part.component.responses[0]: own[..., self.predictors.slots[[last]]].transpose(
                2, 3, 0, 1
            )
            for part, own in self.predictors.states.items()
        }
        state = FilterState(np.where(is_in, 0.0, -np.inf), lags, carried)
        return state.take(kept), is_in.reshape(*self._shape, -1).mean(axis=1)

    def _weigh_regime(self, step: int) -> np.ndarray:
        """Move every particle to a regime that the table allows, and return the log weights."""
        if not step or self._evidence is None or not self._evidence[:, step].any():
            return np.zeros(self.draws)
        possible = np.flatnonzero(np.isfinite(self._evidence[:, step]))
        regime, before = self.rng.choice(possible, self.draws), self.states[:, step - 1]
        self.states[:, step] = self.spec.state_space.after(before, regime)
        logs = log_softmax(self.predictors.logits(np.array([step])), axis=1)
        return logs[row_of(before, len(logs)), regime, np.arange(self.draws) % logs.shape[2]]

    def _weigh_responses(self, step: int) -> np.ndarray:
        """Draw the missing responses, and return the log density of the others given those."""
        now, row = np.array([step]), self.predictors.slots[step]
        history, weights = self.predictors.history, np.zeros(self.draws)
        for part, (values, seen) in zip(self.spec.emissions, self.problem.responses, strict=True):
            names = part.component.responses
            self._emit(part, now)
            is_missing, observed = ~seen[0][:, now], values[0][:, now]
            whole = np.where(is_missing, [history[name][:, row] for name in names], observed)
            for name, y in zip(names, whole, strict=True):
                history[name][:, row] = y
            chosen = [predictor[None] for predictor in self._chosen(part, now)]
            density = numpy_function(part.component, observed_density, [*chosen, whole[None]])
            for sign, y in (1, whole), (-1, np.where(is_missing, whole, np.nan)):
                weights += sign * density(*chosen, y[None])[0].sum(axis=0)
        return weights

    def _resample(self, step: int, log_weights: np.ndarray) -> None:
        sets, size = self._shape
        log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights).reshape(self._shape)
        if np.isinf(log_weights.max(axis=1)).any():
            place = self.problem.table.describe_row(self.problem.steps.rows[step])
            raise ValueError(f"These parameters give {place} no probability.")
        # Systematic resampling: a particle has as many copies as its stretch has whole numbers.
        ends = size * softmax(log_weights, axis=1).cumsum(axis=1)
        ends = np.floor(ends + self.rng.random((sets, 1))).clip(max=size).astype(int)
        ends[:, -1] = size
        parents = np.arange(self.draws).repeat(np.diff(ends, prepend=0).ravel())
        self.states[:, step] = self.states[parents, step]
        recent = self.predictors.before(np.array([step + 1]))[0]
        for y in self.predictors.history.values():
            y[:, recent] = y[parents[:, None], recent]
        for states in self.predictors.states.values():
            entering = states[..., self.predictors.slots[step + 1]]
            entering[:] = entering[..., parents]
