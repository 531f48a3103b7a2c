"""The states of the hidden chain: their successors, their regimes, and what a component reads.

States are numbered so that whatever a family or a transition tells apart varies fastest. A
component with r rows (K regimes, or K ** m histories) therefore reads row ``state % r``. Nothing
outside this file and the kernels relies on that, or on any other arithmetic with states.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class StateSpace:
    """``size`` states, each a history of the latest regimes: digits in base K, the newest last.

    Another kind of state, such as a regime with its age, overrides :meth:`after` and :attr:`held`.
    """

    regimes: int
    size: int

    @classmethod
    def of_histories(cls, regimes: int, order: int = 1) -> Self:
        """Return the space that remembers the latest ``order`` regimes."""
        return cls(regimes, regimes**order)

    @classmethod
    def of_moves(cls, log_transition: np.ndarray) -> Self:
        """Return the space of a chain, from the shape (S, K, ...) of its transitions."""
        return cls(log_transition.shape[1], len(log_transition))

    def after(self, states: Any, regimes: Any) -> Any:
        """Return where ``states`` lead on moving to ``regimes``, as arrays or as tensors."""
        return (states * self.regimes + regimes) % self.size

    def regime_of(self, states: np.ndarray) -> np.ndarray:
        """Return the regimes that ``states`` stand for."""
        return states if self.size == self.regimes else row_of(states, self.regimes)

    def rows(self, order: int) -> int:
        """Return how many rows a component has that reads the latest ``order`` regimes."""
        return self.regimes**order

    def history(self, states: Any, order: int) -> Any:
        """Return the latest regimes (n, order) of ``states`` (n,), the current one first."""
        return states[:, None] // self.regimes ** np.arange(order) % self.regimes

    def renumbered(self, order: np.ndarray) -> np.ndarray:
        """Return the old number (S,) of each state, once regime ``order[k]`` is called k."""
        states = np.zeros(1, int)
        while len(states) < self.size:
            states = self.after(states[:, None], order).ravel()
        return states

    @cached_property
    def regime(self) -> np.ndarray:
        """The regime (S,) that each state stands for."""
        return self.regime_of(np.arange(self.size))

    @cached_property
    def successors(self) -> np.ndarray:
        """The state (S, K) that each move leads to."""
        return self.after(np.arange(self.size)[:, None], np.arange(self.regimes))

    @cached_property
    def held(self) -> np.ndarray:
        """For each regime, the state (K,) in which it has held for as long as the chain recalls."""
        return np.arange(self.regimes) * ((self.size - 1) // max(self.regimes - 1, 1))

    def arriving(self, flows: np.ndarray, add: np.ufunc = np.add) -> np.ndarray:
        """Add up the ``flows`` (S, K, ...) along each move into the states (S, ...) reached."""
        totals = np.full((self.size, *flows.shape[2:]), add.identity, flows.dtype)
        add.at(totals, self.successors, flows)
        return totals


def row_of(states: Any, rows: int) -> Any:
    """Return which of a component's ``rows`` each state reads, as arrays or as tensors."""
    return states % rows


def to_states(values: np.ndarray, states: int, axis: int = 0) -> np.ndarray:
    """Repeat a component's rows along ``axis``, to one for each state. May return ``values``."""
    if values.shape[axis] == states:
        return values
    return np.concatenate([values] * (states // values.shape[axis]), axis)


def from_states(values: np.ndarray, rows: int, axis: int = 0) -> np.ndarray:
    """Add up the states that read each of a component's ``rows``. May return ``values``."""
    if values.shape[axis] == rows:
        return values
    shape = *values.shape[:axis], values.shape[axis] // rows, rows, *values.shape[axis + 1 :]
    return values.reshape(shape).sum(axis)


def by_regime(values: np.ndarray, regimes: int) -> np.ndarray:
    """Add up the states (S, ...) of each regime, into a new array (K, ...)."""
    return values.copy() if len(values) == regimes else from_states(values, regimes)
