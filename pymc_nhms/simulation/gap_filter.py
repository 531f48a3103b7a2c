"""Draws of the responses that are missing among a few rows, given those that are not."""

import numpy as np
import pytensor.tensor as pt
from scipy.special import log_softmax, softmax

from pymc_nhms.families import Family
from pymc_nhms.limits import check_array
from pymc_nhms.simulation.generator import Generator
from pymc_nhms.simulation.numpy_functions import numpy_function
from pymc_nhms.specification.problem import Problem

_FEWEST_PARTICLES = 10_000
_FEWEST_FOR_ONE_SET = 100  # of parameters
_PARTICLES_PER_DRAW = 5


def _log_density(family: Family, inputs: list) -> pt.TensorVariable:
    *predictors, y = inputs
    return pt.switch(pt.isnan(y), 0.0, family.logp(predictors, y))


class GapFilter(Generator):
    """A particle filter along one chain, whose last step is only moved into.

    Each row of ``coefs``, (draws, size) or (1, size), has particles of its own. ``known`` holds
    each step's known regime, or NaN.
    """

    def __init__(
        self,
        problem: Problem,
        coefs: np.ndarray,
        draws: int,
        known: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        total = max(_FEWEST_PARTICLES, _PARTICLES_PER_DRAW * draws)
        self._shape = len(coefs), max(total // len(coefs), _FEWEST_FOR_ONE_SET)
        self._wanted, self._known = draws // len(coefs), known
        check_array("The draws of missing values", *self._shape, coefs.shape[1] * (len(coefs) > 1))
        coefs = coefs if len(coefs) == 1 else coefs.repeat(self._shape[1], axis=0)
        super().__init__(problem, coefs, self._shape[0] * self._shape[1], rng)

    @np.errstate(all="ignore")
    def filter(self, laws: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """Start from ``laws`` (sets of parameters, S), and return how the chain ends.

        That is each response's latest values (draws, longest lag), the last state (draws,), and
        its law (sets of parameters, S).
        """
        regimes, last = np.arange(self.spec.states) % self.spec.regimes, len(self._known) - 1
        laws = laws if np.isnan(self._known[0]) else laws * (regimes == self._known[0])
        for step in range(last + 1):
            self._move(np.array([step]), laws.repeat(self._shape[1], axis=0)[:, None])
            if step < last:
                self._resample(step, self._weigh_regime(step) + self._weigh_responses(step))
        particles = np.arange(self.draws).reshape(self._shape)
        kept = self.rng.permuted(particles, axis=1)[:, : self._wanted].ravel()
        recent, states = self._recent(last - 1), self.states[:, last]
        history = {name: y[kept, recent] for name, y in self.predictors.history.items()}
        is_in = states.reshape(*self._shape, 1) == np.arange(self.spec.states)
        return history, states[kept], is_in.mean(axis=1)

    def _recent(self, step: int) -> slice:
        """Return the rows up to a step's that later steps can read."""
        stop = self.problem.steps.rows[step] + 1
        return slice(max(stop - self.predictors.depth, 0), stop)

    def _weigh_regime(self, step: int) -> np.ndarray:
        """Move every particle to the known regime, and return the log probabilities of that."""
        if not step or np.isnan(self._known[step]):
            return np.zeros(self.draws)
        regime, before = int(self._known[step]), self.states[:, step - 1]
        self.states[:, step] = (before * self.spec.regimes + regime) % self.spec.states
        logs = log_softmax(self._logits(np.array([step])), axis=1)[:, regime]
        return logs[before % len(logs), np.arange(self.draws) % logs.shape[1]]

    def _weigh_responses(self, step: int) -> np.ndarray:
        """Draw the missing responses, and return the log density of the others given those."""
        now, row = np.array([step]), self.problem.steps.rows[step]
        history, weights = self.predictors.history, np.zeros(self.draws)
        for part in self.spec.emissions:
            names = part.component.responses
            observed = np.array([history[name][:, row] for name in names])
            self._emit(part, now)
            is_missing = np.isnan(observed)
            whole = np.where(is_missing, [history[name][:, row] for name in names], observed)
            for name, y in zip(names, whole, strict=True):
                history[name][:, row] = y
            chosen = [predictor[None] for predictor in self._chosen(part, now)]
            density = numpy_function(part.component, _log_density, [*chosen, whole[None]])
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
        for y in self.predictors.history.values():
            y[:, self._recent(step)] = y[parents, self._recent(step)]
