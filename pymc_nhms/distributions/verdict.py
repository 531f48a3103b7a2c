"""Telling a regular maximum from a collapsed one, and from a threshold limit."""

import math
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.chains import ChainOfDraws, by_regime
from pymc_nhms.distributions.graphs import current_shape
from pymc_nhms.distributions.variable import SwitchingRV
from pymc_nhms.kernels.chain import Chain

VANISHED = 1e-7  # of the width of the data
NARROW = 0.1  # of the widest regime
ROWS_FOR_NARROW = 5  # per emission parameter
STEEPER = 4


def collapse(spreads: np.ndarray, rows: np.ndarray, parameters: np.ndarray) -> tuple[str, bool]:
    """Say how a regime has collapsed ("" if none has), and whether a great gain could excuse it.

    ``spreads`` (K, n) are the widths of n responses, relative to their data. Each regime has
    ``rows`` expected rows, and spends ``parameters`` of its own on one response.
    """
    vanished = ~(spreads >= VANISHED).all(axis=1)
    if vanished.any():
        return f"the scale of regime {vanished.argmax()} runs to zero", False
    # The slack lets a regime have exactly as many rows as parameters.
    starved = rows < parameters - 0.01
    if starved.any():
        k = starved.argmax()
        return f"regime {k} has {rows[k]:.1f} rows for its {parameters[k]:g} parameters", False
    is_narrow = (spreads < NARROW * spreads.max(axis=0, initial=0)).any(axis=1)
    suspect = is_narrow & (rows < ROWS_FOR_NARROW * parameters)
    if suspect.any():
        k = suspect.argmax()
        return f"regime {k} is very narrow and has only {rows[k]:.1f} rows", True
    return "", False


class Inspector:
    """Judges one chain of any model, without knowing which parameters are scales or slopes.

    A regime's width is read from the mean log density of its own rows, which is minus the log of
    its scale plus a constant. Its parameters are those that move no other regime's density.
    """

    def __init__(
        self,
        variable: Variable,
        node: Apply,
        vector: Variable,
        typical: np.ndarray,
    ) -> None:
        self.name, self._typical = variable.name, typical
        self._chain_of = ChainOfDraws(node, [vector])
        self._responses = math.prod(n or 1 for n in current_shape(variable)[1:])
        if isinstance(op := variable.owner.op, SwitchingRV):
            variable = op.process.graph.outputs[0]
        self._has_scale = variable.dtype not in discrete_dtypes

    def _chain(self, point: np.ndarray) -> Chain:
        return self._chain_of(1, point[None])

    @cached_property
    def _parameters(self) -> np.ndarray:
        base = self._chain(self._typical)
        regimes = base.log_transition.shape[1]
        own = np.zeros(regimes)
        for index, value in enumerate(self._typical):
            point = self._typical.copy()
            point[index] += 0.01 * max(abs(value), 1)
            moved = (
                by_regime((self._chain(point).log_emission != base.log_emission).any(1), regimes)
                > 0
            )
            own += moved * (moved.sum() == 1)
        return own / self._responses

    def collapse(self, point: np.ndarray, is_maximum: bool) -> tuple[str, bool]:
        """Return the verdict of :func:`collapse` at a point of the unconstrained parameters."""
        chain = self._chain(point)
        regimes, density = chain.log_transition.shape[1], chain.log_emission
        weights = chain.smoothed() * density.any(axis=0)  # a row that is not scored holds zeros
        rows = by_regime(weights.sum(axis=1), regimes)
        total = by_regime((weights * np.where(weights > 0, density, 0)).sum(axis=1), regimes)
        used = (rows > 0.5) & self._has_scale
        peaks = np.zeros(regimes)
        if used.any():
            peaks[used] = total[used] / rows[used] - (total[used] / rows[used]).min()
        # A climb that never ends may be shrinking just one of several responses.
        spreads = np.exp(-peaks / (self._responses if is_maximum else 1))
        fault, excusable = collapse(spreads[:, None], rows, self._parameters)
        return fault and f"in {self.name}, {fault}", excusable

    def threshold_limit(self, point: np.ndarray) -> str:
        """Say which regime's logits could grow without loss ("" if none could)."""
        chain = self._chain(point)
        if not chain.normalise:
            return ""
        moves, loglik = chain.log_transition, chain.terms().sum()
        is_free = (moves != self._chain(self._typical).log_transition).any(axis=(1, 2))
        # Logits that always favour the same move describe a rare one, not a threshold.
        for state in np.flatnonzero(is_free & (np.ptp(moves.argmax(axis=1), axis=1) > 0)):
            steeper = moves.copy()
            steeper[state] = STEEPER * moves[state]
            other = Chain(chain.log_emission, steeper, chain.log_initial, chain.starts, True)
            # A clear gain is no limit: it comes from holding a stationary start fixed.
            if -1e-6 <= other.terms().sum() - loglik < 1e-2:
                regime = state % moves.shape[1]
                return f"in {self.name}, the slopes for leaving regime {regime} run to infinity"
        return ""
