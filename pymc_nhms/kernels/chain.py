"""The kernels behind one NumPy class, for everything but the inner loop of a fit."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from pymc_nhms.kernels.backward import backward
from pymc_nhms.kernels.compiler import size_token
from pymc_nhms.kernels.forward import forward
from pymc_nhms.kernels.paths import draw_paths
from pymc_nhms.kernels.shapes import check_chain
from pymc_nhms.kernels.tangents import Tangents
from pymc_nhms.kernels.viterbi import viterbi


def _own(values: ArrayLike, dtype: type = np.float64) -> np.ndarray:
    # Another layout, or a read-only array, would compile every kernel again.
    return np.require(values, dtype, ["C_CONTIGUOUS", "WRITEABLE"])


class Chain:
    """A hidden chain with its evidence, in the notation of :mod:`pymc_nhms.kernels`.

    With ``normalise``, the rows of ``log_transition`` and ``log_initial`` are logits.
    """

    def __init__(
        self,
        log_emission: ArrayLike,
        log_transition: ArrayLike,
        log_initial: ArrayLike,
        starts: ArrayLike,
        normalise: bool = False,
    ) -> None:
        self.log_emission = _own(log_emission)
        self.log_transition = _own(log_transition)
        self.log_initial = _own(log_initial)
        self.starts = _own(starts, np.int64)
        self.normalise = normalise
        check_chain(self.log_emission, self.log_transition, self.log_initial, self.starts)
        states, regimes = self.log_transition.shape[:2]
        self._sizes = size_token(regimes), size_token(states // regimes)

    @cached_property
    def _forward(self) -> tuple[np.ndarray, ...]:
        """The transition weights, predicted and filtered laws, and one-step terms."""
        states, steps = self.log_emission.shape
        shapes = self.log_transition.shape, (states, steps), (states, steps), steps
        results = tuple(np.empty(shape) for shape in shapes)
        forward(
            *self._sizes, self.log_emission, self.log_transition, self.log_initial, self.starts,
            self.normalise, np.empty(states), np.empty(states), *results,
        )  # fmt: skip
        return results

    def terms(self) -> np.ndarray:
        """Return the one-step log likelihoods (T,)."""
        return self._forward[3]

    def filtered(self) -> np.ndarray:
        """Return the law of each state given the data up to its step (S, T)."""
        return self._forward[2]

    def predicted(self) -> np.ndarray:
        """Return the law of each state given the data before its step (S, T)."""
        weights = self._forward[1].copy()
        in_logs = weights[0] <= 0
        weights[:, in_logs] = np.exp(weights[:, in_logs])
        return weights / weights.sum(axis=0)

    def smoothed(self) -> np.ndarray:
        """Return the law of each state given all the data (S, T)."""
        return self.gradients()[0]

    def gradients(self, d_terms: ArrayLike | None = None) -> tuple[np.ndarray, ...]:
        """Return the gradient of ``d_terms @ terms`` (by default of their sum) for each input.

        Without ``normalise`` these are the smoothed probabilities of states, moves and starts.
        """
        states, steps = self.log_emission.shape
        inputs = self.log_emission, self.log_transition, self.log_initial
        results = tuple(np.empty(array.shape) for array in inputs)
        d_terms = np.ones(steps) if d_terms is None else _own(np.broadcast_to(d_terms, steps))
        backward(
            *self._sizes, self.log_emission, self.log_transition, self.starts, self.normalise,
            np.empty(states), *self._forward[:3], d_terms, np.zeros(states), *results,
        )  # fmt: skip
        return results

    def tangents(self) -> Tangents:
        """Return what differentiates the terms and their gradient along given directions."""
        return Tangents(
            self.log_emission, self.log_transition, self.starts, self.normalise,
            np.empty(len(self.log_emission)), *self._forward[:3],
        )  # fmt: skip

    def viterbi(self) -> np.ndarray:
        """Return the most probable path of states (T,)."""
        return self.best_path()[0]

    def best_path(self) -> tuple[np.ndarray, float]:
        """Return :meth:`viterbi`'s path with its log weight, which is -inf if none is possible."""
        moves, laws = self.log_transition, self.log_initial
        if self.normalise:
            moves, laws = log_softmax(moves, axis=1), log_softmax(laws, axis=1)
        path = np.empty(self.log_emission.shape[1], np.int64)
        return path, viterbi(*self._sizes, self.log_emission, moves, laws, self.starts, path)

    def draw_paths(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """Return ``n`` paths of states drawn from their law given the data (n, T)."""
        uniforms = rng.random((n, self.log_emission.shape[1]))
        return draw_paths(
            self.log_emission, self.log_transition, self.starts, self.normalise,
            *self._forward[:3], uniforms,
        )  # fmt: skip
