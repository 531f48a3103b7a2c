"""The log-likelihood and its gradient: the function that a fit calls."""

import math
from collections.abc import Iterator

import numpy as np

from pymc_nhms.kernels.backward import backward
from pymc_nhms.kernels.compiler import size_token
from pymc_nhms.kernels.forward import forward
from pymc_nhms.model.compiled import announcing_compilation
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.segment import Segment, borrow

# Floats in a segment's working arrays: about what a core's second-level cache holds.
SEGMENT_FLOATS = 2**16
SHORTEST_SEGMENT = 256


class _Pass:
    """One segment's arrays for the two passes. Cotangents are borrowed from ``scratch``."""

    def __init__(
        self, segment: Segment, regimes: int, steps: slice, before: np.ndarray, scratch: np.ndarray
    ) -> None:
        states, length = segment.states, steps.stop - steps.start
        moves = (states, regimes, length) if segment.per_step else (states, regimes)
        self.segment, self.steps, self.before, self.after = segment, steps, before, np.empty(states)
        self.tape = np.empty(moves), np.empty((states, length)), np.empty((states, length))
        self.d_emission = borrow(scratch, (states, length))
        self.d_logits = borrow(scratch[states * length :], moves)
        self.d_laws = np.empty((len(segment.starts), states))
        self.log_emission = self.logits = np.empty(0)


class Likelihood:
    """Evaluates one problem, in buffers that it keeps: use one for each thread."""

    def __init__(self, problem: Problem) -> None:
        spec, total = problem.spec, len(problem.steps)
        self.problem, self.layout = problem, spec.layout
        self._coefs, self._gradient = np.empty(self.layout.size), np.empty(self.layout.size)
        views = self.layout.split(self._coefs), self.layout.split(self._gradient)
        self._sizes = size_token(spec.regimes), size_token(spec.states // spec.regimes)
        self._carry, self.terms = np.empty(spec.states), np.empty(total)

        per_step = any(block.varies for block in spec.transition.blocks)
        floats = spec.states * (4 + per_step * spec.regimes)
        count = max(round(total / max(SEGMENT_FLOATS / floats, SHORTEST_SEGMENT)), 1)
        # Whole cache lines, and an odd number of them, so that rows do not evict one another.
        length = 8 * (math.ceil(total / count / 8) | 1)
        logits = np.empty(spec.states * spec.regimes * (length if per_step else 1))
        cotangents, ones = np.empty(spec.states * length + len(logits)), np.ones(length)
        self._passes, before = [], np.empty(spec.states)
        for first in range(0, total, length):
            stop = min(first + length, total)
            segment = Segment(problem, first, stop, *views, logits)
            run = _Pass(segment, spec.regimes, slice(first, stop), before, cotangents)
            self._passes.append((run, self.terms[first:stop], ones[: stop - first]))
            before = run.after
        self._is_compiled = False

    def value(self, coefs: np.ndarray) -> float:
        """Return the log-likelihood at ``coefs``, and leave its one-step terms in ``terms``."""
        if not self._is_compiled:
            self._is_compiled = True
            with announcing_compilation():
                return self.value(coefs)
        self._coefs[:] = coefs
        for run, terms, _ in self._passes:
            segment = run.segment
            run.log_emission, logits = segment.log_emission(), segment.logits()
            forward(
                *self._sizes, run.log_emission, logits, segment.initial_logits(logits),
                segment.starts, True, run.before, run.after, *run.tape, terms,
            )  # fmt: skip
            run.logits = run.tape[0] if segment.per_step else logits
        return np.add.reduce(self.terms)

    def gradient(self, smoothed: np.ndarray | None = None) -> np.ndarray:
        """Return the gradient at the latest coefficients, in a buffer that the next call reuses.

        ``smoothed`` (states, T), if given, receives the smoothed probabilities.
        """
        self._gradient.fill(0.0)
        self._carry.fill(0.0)
        for run, _, ones in reversed(self._passes):
            backward(
                *self._sizes, run.log_emission, run.logits, run.segment.starts, True, run.before,
                *run.tape, ones, self._carry, run.d_emission, run.d_logits, run.d_laws,
            )  # fmt: skip
            if smoothed is not None:
                smoothed[:, run.steps] = run.d_emission
            run.segment.pull(run.logits, run.d_emission, run.d_logits, run.d_laws)
        return self._gradient

    def smoothed(self, coefs: np.ndarray) -> np.ndarray:
        """Return the smoothed probabilities (S, T) at ``coefs``."""
        smoothed = np.empty((self.problem.spec.states, len(self.terms)))
        self.value(coefs)
        self.gradient(smoothed)
        return smoothed

    def emission_gradient(self, coefs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of the log densities at ``coefs``, summed with ``weights`` (S, T)."""
        self._coefs[:] = coefs
        self._gradient.fill(0.0)
        for run, _, _ in self._passes:
            for stage in run.segment.emissions:
                stage.update()
            run.segment.pull_emissions(np.ascontiguousarray(weights[:, run.steps]))
        return self._gradient.copy()

    def transition_probabilities(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield runs of steps with their latest probabilities (S, K, steps or 1), roughly.

        Where the forward pass kept logs instead, they are merely clipped.
        """
        for run, _, _ in self._passes:
            yield run.steps, np.atleast_3d(run.tape[0]).clip(0, 1)

    def __call__(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood and its gradient, for the layout's free parameters."""
        value = self.value(self.layout.fixed + self.layout.basis @ free)
        return value, self.gradient() @ self.layout.basis
