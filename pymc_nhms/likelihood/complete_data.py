"""The E-step, and the expected complete-data log-likelihood that follows from it."""

from typing import NamedTuple

import numpy as np

from pymc_nhms.kernels.chain import Chain
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.specification.problem import Problem


class Path(NamedTuple):
    """One number for each thing that a path of states can do: a log weight, or its probability.

    ``states`` is (S, T) and ``starts`` (chains, S). ``moves`` is (S, K, T), or (S, K) for constant
    transitions, where probabilities are summed over the steps.
    """

    states: np.ndarray
    moves: np.ndarray
    starts: np.ndarray


class CompleteData:
    """The log-likelihood of the data and the regimes together, for any family and transition."""

    def __init__(self, problem: Problem) -> None:
        self._weights = Weights(problem)

    def log_weights(self, coefs: np.ndarray) -> Path:
        """Return the normalised log weights at ``coefs`` (size,), in new arrays."""
        self._weights.coefs[:] = coefs
        self._logits = self._weights.logits()
        starts = self._weights.initial_logits(self._logits)
        return Path(self._weights.log_emission(), _normalised(self._logits), _normalised(starts))

    def expect(self, log_weights: Path) -> tuple[float, Path]:
        """Return the log of the paths' total weight, and their probabilities given the data.

        The weights need not be normalised: variational EM passes their means over parameters.
        """
        chain = Chain(*log_weights, self._weights.starts)
        return float(chain.terms().sum()), Path(*chain.gradients())

    def expected(self, coefs: np.ndarray, chances: Path) -> tuple[float, np.ndarray]:
        """Return the mean log-likelihood at ``coefs`` under ``chances``, and its gradient (size,).

        The first regime's law is part of it, so a stationary start pulls on the transitions.
        """
        logs = self.log_weights(coefs)
        self._weights.gradient.fill(0.0)
        d_moves = chances.moves - chances.moves.sum(axis=1, keepdims=True) * np.exp(logs.moves)
        d_starts = chances.starts - np.exp(logs.starts)
        self._weights.pull(self._logits, chances.states, d_moves, d_starts)
        return sum(map(_mean, chances, logs)), self._weights.gradient.copy()


def _normalised(logits: np.ndarray) -> np.ndarray:
    # SciPy's log_softmax costs several times as much on a short series.
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _mean(chances: np.ndarray, logs: np.ndarray) -> float:
    total = np.vdot(chances, logs)
    # What cannot happen has a log weight of -inf, and adds nothing.
    return float(np.vdot(chances, np.where(chances > 0, logs, 0.0)) if np.isnan(total) else total)
