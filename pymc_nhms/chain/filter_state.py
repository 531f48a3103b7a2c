"""All that the past says at a step. Forecasts, back-tests and streams carry on from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pymc_nhms.chain.state_space import StateSpace


@dataclass(frozen=True, eq=False)
class FilterState:
    """Where some chains stand. Every array begins with the axes (draws or 1, chains).

    The draws are of the parameters, or of paths. A step is :meth:`moved` into and then
    :meth:`observed`; forecasts start between the two.

    Attributes
    ----------
    log_law : (draws, chains, S)
        The log probabilities of the states, given the rows seen so far. NaN where no chain runs.
    lags : name -> (draws, chains, depth)
        The values on those rows, the latest last. NaN where missing, or before the sequence.
    carried : name -> (draws, chains, K, responses)
        What a recursive family carries into the step, by its first response's name.
    """

    log_law: np.ndarray
    lags: Mapping[str, np.ndarray]
    carried: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def law(self) -> np.ndarray:
        """The probabilities of the states."""
        return np.exp(self.log_law)

    def take(self, draws: Any = slice(None), chains: Any = slice(None)) -> Self:
        """Return some of the draws and chains, by slices or arrays of their numbers."""
        return self._mapped(lambda own: (own[draws] if len(own) > 1 else own)[:, chains])

    def with_chains(self, chains: np.ndarray, states: Sequence[Self]) -> Self:
        """Return the state in which each of ``chains`` is one of ``states``, with their draws."""

        def merged(own: np.ndarray, *others: np.ndarray) -> np.ndarray:
            whole = np.broadcast_to(own, (len(others[0]), *own.shape[1:])).copy()
            whole[:, chains] = np.concatenate(others, axis=1)
            return whole

        return self._mapped(merged, *states) if states else self

    def moved(self, logits: np.ndarray) -> Self:
        """Take a step by ``logits`` (S, K, draws, chains). In logs, no state is ever lost."""
        flows = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        flows += self.log_law.transpose(2, 0, 1)[:, None]
        arrived = StateSpace.of_moves(logits).arriving(flows, np.logaddexp)
        return replace(self, log_law=arrived.transpose(1, 2, 0))

    @np.errstate(invalid="ignore")
    def observed(self, log_emission: Any, row: Mapping[str, np.ndarray]) -> tuple[Self, np.ndarray]:
        """Condition on a ``row`` (1, chains) with these log densities (draws, chains, S).

        Also returns the row's log density (draws, chains) given the past.
        """
        joint = self.log_law + log_emission
        terms = np.logaddexp.reduce(joint, axis=2)
        lags = {
            name: np.concatenate([own, row[name][..., None]], axis=2)[..., 1:]
            for name, own in self.lags.items()
        }
        return replace(self, log_law=joint - terms[..., None], lags=lags), terms

    def _mapped(self, function: Callable[..., np.ndarray], *others: Self) -> Self:
        states = self, *others
        return type(self)(
            function(*(state.log_law for state in states)),
            {name: function(*(state.lags[name] for state in states)) for name in self.lags},
            {name: function(*(state.carried[name] for state in states)) for name in self.carried},
        )
