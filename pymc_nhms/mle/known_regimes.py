"""The log-likelihood if the regimes were known, which turns a guess of them into parameters."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.chain.state_space import to_states
from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.mle.hidden import Hidden
from pymc_nhms.mle.model_likelihood import Target
from pymc_nhms.search.objective import Differentiable

# With fewer densities and logits, the evaluations that starts need would not repay a compilation.
_SIZE_TO_COMPILE = 3_000_000

#: Expected counts of a chain's states, moves and first states, in the shapes of their logarithms.
type Counts = Sequence[np.ndarray]


class CompleteData:
    """The expected log-likelihood of the data and the regimes, under given counts."""

    def __init__(self, target: Target, loglik: Differentiable) -> None:
        self._chains, self.alike = target.chains, loglik
        if not self._chains:
            return
        total, inputs = target.rest, []
        for chain in self._chains:
            emission, moves, initial, _ = chain.node.inputs
            for logs in (emission, *(pt.special.log_softmax(x, axis=1) for x in (moves, initial))):
                inputs.append(pt.tensor(dtype="float64", shape=(None,) * logs.ndim))
                total += _weighted(logs, inputs[-1])
        size = sum(
            c.origin.log_emission.size * c.responses + c.origin.log_transition.size
            for c in self._chains
        )
        mode = NUMPY_MODE if size < _SIZE_TO_COMPILE else None
        self._function = target.with_gradient(total, *inputs, mode=mode)
        even = [np.ones((chain.regimes, chain.steps)) for chain in self._chains]
        sticky = [(np.eye(chain.regimes) + 1 / chain.regimes) / 2 for chain in self._chains]
        self.alike = self.guessed(even, sticky)

    def guessed(self, weights: list[np.ndarray], matrices: list[np.ndarray]) -> Differentiable:
        """Return the objective for each chain's weights (K, T) of the regimes, and its matrix."""
        return self.given(list(map(_counts, self._chains, weights, matrices)))

    def given(self, counts: Sequence[Counts]) -> Differentiable:
        """Return the objective for each chain's counts, less any of what cannot happen."""
        arrays = []
        for chain, own in zip(self._chains, counts, strict=True):
            logs = chain.origin.log_emission, chain.origin.log_transition, chain.origin.log_initial
            arrays += [np.where(x > -np.inf, n, 0.0) for x, n in zip(logs, own, strict=True)]
        return lambda point: self._function(point, *arrays)


def _weighted(logs: TensorVariable, counts: TensorVariable) -> TensorVariable:
    return pt.switch(counts > 0, counts * logs, 0.0).sum()


def _counts(chain: Hidden, weights: np.ndarray, matrix: np.ndarray) -> Counts:
    states, regimes, starts = chain.states, chain.regimes, chain.origin.starts
    evidence = to_states(np.log(weights), states)
    free = np.zeros((states, regimes)), np.zeros((len(starts), states))
    chances = Chain(evidence, *free, starts, normalise=True).smoothed()
    # Moves are spread evenly over time, so that slopes start near zero.
    moves = chances.mean(axis=1, keepdims=True) * to_states(matrix, states)
    moves = moves[..., None] if chain.node.op.per_step else moves * chain.steps
    return chances, moves, chances[:, starts].T
