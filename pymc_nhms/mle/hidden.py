"""One hidden chain of any model, as arrays at any point of the parameters."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pymc.pytensorf import compile as compile_graph
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import Switch
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.chain.state_space import by_regime
from pymc_nhms.distributions.chains import ChainOfDraws
from pymc_nhms.distributions.graphs import NUMPY_MODE, current_shape
from pymc_nhms.distributions.support import support_of
from pymc_nhms.distributions.variable import SwitchingRV
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.supports import NON_NEGATIVE, POSITIVE


class RegimeFit(NamedTuple):
    """The regimes' ``chances`` (K, T) on the scored rows, and their widths in n responses.

    A log width is minus the mean log density of the regime's own ``values`` (K, n), and so is known
    only up to a constant. For amounts it is relative to their size, and leaves the zeros out.
    """

    chances: np.ndarray
    log_widths: np.ndarray
    values: np.ndarray


class Hidden:
    """The forward pass ``node`` of a model's ``variable``, whose observations are ``data``."""

    def __init__(
        self,
        variable: Variable,
        data: np.ndarray | None,
        node: Apply,
        vector: Variable,
        origin: np.ndarray,
    ) -> None:
        self.name, self.node = variable.name, node
        self._chain_of = ChainOfDraws(node, [vector])
        self.responses = math.prod(n or 1 for n in current_shape(variable)[1:])
        self.data = None if data is None else data.reshape(len(data), -1).T.astype(float)
        self._by_entry, self.is_amount = None, False
        if isinstance(op := variable.owner.op, SwitchingRV) and op.process is not None:
            variable = op.process.graph.outputs[0]
            self.is_amount = support_of(variable) in (POSITIVE, NON_NEGATIVE)
            if variable.ndim - op.process.timed_emission - variable.owner.op.ndim_supp > 1:
                self._by_entry = _entry_densities(node.inputs[0], vector)
        self.has_scale = variable.dtype not in discrete_dtypes
        self.origin = self.at(origin)
        self.states, self.steps = self.origin.log_emission.shape
        self.regimes = self.origin.log_transition.shape[1]

    def at(self, point: np.ndarray) -> Chain:
        """Return the chain under the given parameters."""
        return self._chain_of(1, point[None])

    @property
    def is_joint(self) -> bool:
        """Whether several responses have one density, which is no sum of their own."""
        return self.responses > 1 and self._by_entry is None

    @property
    def observations(self) -> np.ndarray:
        """The values (n, T) behind the widths of :meth:`regime_fit`, NaN where there is none."""
        if self.data is None or self.is_joint:
            return np.full((1, self.steps), np.nan)
        return np.where(self.is_amount & (self.data == 0), np.nan, self.data)

    def check_varies(self) -> None:
        """Raise a ValueError if all responses are constant, or one that has a width to fit is."""
        if self.data is None:
            return
        highest = np.nanmax(self.data, axis=1)
        is_constant = np.nanmin(self.data, axis=1) == highest
        has_width = self.has_scale & ~(self.is_amount & (highest == 0))
        for column in np.flatnonzero(is_constant & (has_width | is_constant.all())):
            where = f"column {column} of " if self.responses > 1 else ""
            raise ValueError(f"{where}{self.name} is constant, so there is nothing to fit")

    @property
    def begins_alike(self) -> bool:
        """Whether there are several regimes, and at the origin they all have the same density."""
        density = self.origin.log_emission
        return len(density) > 1 and bool((density == density[0]).all())

    @np.errstate(all="ignore")
    def densities(self, point: np.ndarray, chain: Chain) -> np.ndarray:
        """Return the log densities (S, n, T) of the responses, or the joint one, at ``point``."""
        return chain.log_emission[:, None] if self._by_entry is None else self._by_entry(point)

    @np.errstate(all="ignore")
    def regime_fit(self, point: np.ndarray, chain: Chain) -> RegimeFit:
        """Return how the regimes fit the data at ``point``, whose ``chain`` is given."""
        states = chain.smoothed() * chain.log_emission.any(axis=0)  # unscored rows hold zeros
        density = self.densities(point, chain)
        weights = states[:, None] * density.any(axis=0)
        seen = by_regime(weights.sum(axis=2), self.regimes)
        if self.is_amount and self.data is not None and len(self.data) == density.shape[1]:
            density, weights = density + np.log(self.data), weights * (self.data > 0)
        values = by_regime(weights.sum(axis=2), self.regimes)
        total = by_regime(np.where(weights > 0, weights * density, 0).sum(axis=2), self.regimes)
        log_widths = np.log(values / seen) - total / values
        return RegimeFit(by_regime(states, self.regimes), log_widths, values)


def _entry_densities(emission: Variable, vector: Variable) -> Callable | None:
    """Return the function from a point to the log densities (K, n, T) that ``emission`` sums."""
    while isinstance(op := emission.owner and emission.owner.op, Elemwise):
        emission = emission.owner.inputs[isinstance(op.scalar_op, Switch)]
    if not isinstance(op, Sum):
        return None
    entries = emission.owner.inputs[0]
    entries = entries.reshape((entries.shape[0], -1, entries.shape[-1]))
    return compile_graph([vector], entries, mode=NUMPY_MODE, on_unused_input="ignore")
