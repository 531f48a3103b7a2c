"""The log-likelihood and its derivatives: the function that a fit calls."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from pymc_nhms.components.compilation import announcing_compilation
from pymc_nhms.kernels.backward import backward
from pymc_nhms.kernels.compiler import size_token
from pymc_nhms.kernels.forward import forward
from pymc_nhms.kernels.tangents import Tangents
from pymc_nhms.likelihood.segment import GivenRegimes, Segment
from pymc_nhms.likelihood.stage import Arena, Directions
from pymc_nhms.specification.problem import Problem

# Floats in a segment's working arrays: about what a core's second-level cache holds.
SEGMENT_FLOATS = 2**16
SHORTEST_SEGMENT = 256
# The last few segments keep all their working. The others share theirs, and the reverse pass
# works it out again, which is faster than fetching it from main memory.
KEPT_SEGMENTS = 4
# Filtering again is slower than that. So once a likelihood is used repeatedly, segments keep
# the forward pass's results, up to this many floats in all.
KEPT_FLOATS = 2**24
# Hessian products take as many directions at once as keep each of their arrays below this size.
BATCH_FLOATS = 2**15


class _Workspace(Arena):
    """Memory for one segment at a time. It holds the working of the latest to use it."""

    holder: "_Pass | None" = None
    log_emission: np.ndarray
    logits: np.ndarray


class _Pass:
    """The two passes over one segment, which continues from the log filtered law ``before``."""

    def __init__(
        self, segment: Segment, terms: np.ndarray, before: np.ndarray, space: _Workspace
    ) -> None:
        states, regimes, length = segment.states, segment.regimes, len(terms)
        moves = (states, regimes, length) if segment.per_step else (states, regimes)
        self.segment, self.terms, self.space = segment, terms, space
        self.before, self.after = before, np.empty(states)
        self.sizes = size_token(regimes), size_token(states // regimes)
        self.tape = [space.take(*moves), space.take(states, length), space.take(states, length)]
        self._keeps_tape = False
        self.d_emission, self.d_logits = space.take(states, length), space.take(*moves)
        self.d_laws, self.ones = np.empty((len(segment.starts), states)), space.take(length)
        self.ones.fill(1.0)

    def keep_tape(self) -> None:
        """Give the forward pass's results memory of their own."""
        self._keeps_tape, memory = True, Arena()
        self.tape = [memory.take(*array.shape) for array in self.tape]

    def _weigh(self) -> None:
        space = self.space
        space.log_emission, space.logits = self.segment.log_emission(), self.segment.logits()
        space.holder = self

    def forward(self) -> float:
        segment, space = self.segment, self.space
        self._weigh()
        return forward(
            *self.sizes, space.log_emission, space.logits, segment.initial_logits(space.logits),
            segment.starts, True, self.before, self.after, *self.tape, self.terms,
        )  # fmt: skip

    def backward(self, carry: np.ndarray) -> None:
        segment, space = self.segment, self.space
        if space.holder is not self:
            (self._weigh if self._keeps_tape else self.forward)()
        backward(
            *self.sizes, space.log_emission, space.logits, segment.starts, True, self.before,
            *self.tape, self.ones, carry, self.d_emission, self.d_logits, self.d_laws,
        )  # fmt: skip
        segment.pull(space.logits, self.d_emission, self.d_logits, self.d_laws)

    def tangents(self) -> Tangents:
        space = self.space
        return Tangents(
            space.log_emission, space.logits, self.segment.starts, True, self.before, *self.tape
        )

    def push(
        self, tangents: Tangents, along: Directions, v_before: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Return the rates of ``after``, and the function of ``carry`` that adds the products."""
        v_emission, pull_emissions = self.segment.push_emissions(along)
        v_logits, v_laws, pull_moves = self.segment.push_moves(self.space.logits, along)
        _, v_after, pull_chain = tangents.push(v_emission, v_logits, v_laws, v_before)

        def pull(carry: np.ndarray) -> None:
            h_emission, h_logits, h_laws = pull_chain(self.d_emission, carry)
            pull_moves(h_logits, h_laws)
            pull_emissions(h_emission)

        return v_after, pull

    def move_variances(self) -> np.ndarray:
        """Sum p (1 - p) for each move over the steps, weighted by the smoothed probabilities."""
        variances = np.atleast_3d(self.tape[0] * (1 - self.tape[0]))
        visits = self.d_emission if self.segment.per_step else self.d_emission.sum(1, keepdims=True)
        return np.vecdot(variances, visits[:, None])


class Likelihood:
    """Evaluates one problem, in buffers that it keeps: use one for each thread."""

    def __init__(self, problem: Problem) -> None:
        spec, total = problem.spec, len(problem.steps)
        self.problem, self.layout = problem, spec.layout
        self._coefs, self.latest_gradient = np.empty(self.layout.size), np.empty(self.layout.size)
        views = self.layout.split(self._coefs), self.layout.split(self.latest_gradient)
        self._carry, self.terms = np.empty(spec.states), np.empty(total)
        self.move_variances = np.empty((spec.states, spec.regimes))
        self._fixed, self._basis = self.layout.fixed, self.layout.basis
        self._transposed, self._evaluations = self._basis.T, 0

        # A family that remembers earlier regimes needs the chain to carry them.
        is_given = not spec.transition.component.is_hidden and spec.states == spec.regimes
        kind = GivenRegimes if is_given else Segment
        per_step = any(block.varies for block in spec.transition.blocks)
        floats = spec.states * (4 + per_step * spec.regimes)
        # A segment's first step is taken in log space, which must stay a small share of its work.
        shortest = SHORTEST_SEGMENT * (1 if per_step else max(8, spec.regimes // 3))
        count = max(round(total / max(SEGMENT_FLOATS / floats, shortest)), 1)
        count = 1 if spec.needs.is_recursive else count
        # Whole cache lines, and an odd number of them, so that rows do not evict one another.
        length = 8 * (math.ceil(total / count / 8) | 1)
        self._steps = [
            slice(first, min(first + length, total)) for first in range(0, total, length)
        ]
        self._passes, before, space = [], np.empty(spec.states), _Workspace()
        for steps in self._steps:
            space = _Workspace() if steps in self._steps[1 - KEPT_SEGMENTS :] else space
            space.rewind()
            segment = kind(problem, steps.start, steps.stop, *views, space)
            self._passes.append(_Pass(segment, self.terms[steps], before, space))
            before = self._passes[-1].after

    def value(self, coefs: np.ndarray) -> float:
        """Return the log-likelihood at ``coefs``, and leave its one-step terms in ``terms``."""
        self._coefs[...] = coefs
        self._evaluations += 1
        if self._evaluations == 1:
            with announcing_compilation():
                return self._forward()
        if self._evaluations == 3:
            self._keep_tapes()
        return self._forward()

    def _forward(self) -> float:
        total = 0.0
        for run in self._passes:
            total += run.forward()
        return total

    def _keep_tapes(self) -> None:
        floats = sum(array.size for array in self._passes[0].tape)
        for run in self._passes[:-KEPT_SEGMENTS][: KEPT_FLOATS // floats]:
            run.keep_tape()

    def gradient(self, smoothed: np.ndarray | None = None) -> np.ndarray:
        """Return the gradient at the latest coefficients, in the buffer ``latest_gradient``.

        If ``smoothed`` (S, T) is given, it receives the smoothed probabilities, and
        ``move_variances`` (S, K) the information on each logit were the regimes known.
        """
        self.latest_gradient.fill(0.0)
        self._carry.fill(0.0)
        if smoothed is None:
            for run in reversed(self._passes):
                run.backward(self._carry)
            return self.latest_gradient
        self.move_variances.fill(0.0)
        for run, steps in zip(reversed(self._passes), reversed(self._steps), strict=True):
            run.backward(self._carry)
            smoothed[:, steps] = run.d_emission
            self.move_variances += run.move_variances()
        return self.latest_gradient

    @np.errstate(all="ignore")
    def hessian_product(self, coefs: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return the Hessian at ``coefs`` times each of the ``directions``, both (n, size).

        It also leaves ``terms`` and ``latest_gradient`` at ``coefs``.
        """
        directions = np.asarray(directions, float)
        if directions.shape[1:] != (self.layout.size,):
            raise ValueError(f"directions must have the shape (n, {self.layout.size}).")
        products = np.zeros(directions.shape)
        floats = max(array.size for array in self._passes[0].tape)
        count = max(BATCH_FLOATS // floats, 1)
        batches = [slice(first, first + count) for first in range(0, len(directions), count)]
        views = [
            (self.layout.split(directions[b]), self.layout.split(products[b])) for b in batches
        ]
        v_before = np.zeros((len(self._passes) + 1, len(directions), len(self._carry)))

        def pushed(place: int) -> Iterator[tuple[slice, Callable]]:
            run, shared = self._passes[place], dict[object, object]()
            tangents = run.tangents()
            for batch, view in zip(batches, views, strict=True):
                along = Directions(len(directions[batch]), *view, shared)
                v_before[place + 1, batch], pull = run.push(tangents, along, v_before[place, batch])
                yield batch, pull

        self._coefs[...] = coefs
        for place, run in enumerate(self._passes):
            run.forward()
            if run is not self._passes[-1]:
                for _ in pushed(place):
                    pass
        self.latest_gradient.fill(0.0)
        self._carry.fill(0.0)
        carry = np.zeros(v_before.shape[1:])
        for place, run in reversed(list(enumerate(self._passes))):
            run.backward(self._carry)
            for batch, pull in pushed(place):
                pull(carry[batch])
        return products

    def smoothed(self, coefs: np.ndarray) -> np.ndarray:
        """Return the smoothed probabilities (S, T) at ``coefs``."""
        smoothed = np.empty((self.problem.spec.states, len(self.terms)))
        self.value(coefs)
        self.gradient(smoothed)
        return smoothed

    def emission_gradient(self, coefs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of the log densities at ``coefs``, summed with ``weights`` (S, T)."""
        self._coefs[...] = coefs
        self.latest_gradient.fill(0.0)
        for run, steps in zip(self._passes, self._steps, strict=True):
            for stage in run.segment.emissions:
                stage.update()
            run.segment.pull_emissions(np.ascontiguousarray(weights[:, steps]))
        return self.latest_gradient.copy()

    def __call__(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood and its gradient, for the layout's free parameters."""
        value = self.value(self._fixed + self._basis.dot(free))
        return value, self._transposed.dot(self.gradient())
