"""One hidden chain of any model, as arrays at any point of the parameters."""

import math

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.chains import ChainOfDraws, by_regime
from pymc_nhms.distributions.graphs import current_shape
from pymc_nhms.distributions.variable import SwitchingRV
from pymc_nhms.kernels.chain import Chain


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
        if isinstance(op := variable.owner.op, SwitchingRV):
            variable = op.process.graph.outputs[0]
        self.has_scale = variable.dtype not in discrete_dtypes
        self.origin = self.at(origin)
        self.states, self.steps = self.origin.log_emission.shape
        self.regimes = self.origin.log_transition.shape[1]

    def at(self, point: np.ndarray) -> Chain:
        """Return the chain under the given parameters."""
        return self._chain_of(1, point[None])

    def check_varies(self) -> None:
        """Raise a ValueError if a response is constant."""
        for column, values in enumerate(() if self.data is None else self.data):
            if np.nanmin(values) == np.nanmax(values):
                where = f"column {column} of " if self.responses > 1 else ""
                raise ValueError(f"{where}{self.name} is constant, so there is nothing to fit")

    @property
    def begins_alike(self) -> bool:
        """Whether there are several regimes, and at the origin they all have the same density."""
        density = self.origin.log_emission
        return len(density) > 1 and bool((density == density[0]).all())

    def fit_of_regimes(self, chain: Chain) -> tuple[np.ndarray, np.ndarray]:
        """Return the regimes' chances (K, T) on the scored rows, and each one's mean log density.

        That mean is minus the log of the regime's scale, plus a constant.
        """
        density = chain.log_emission
        weights = chain.smoothed() * density.any(axis=0)  # a row that is not scored holds zeros
        chances = by_regime(weights, self.regimes)
        total = by_regime((weights * np.where(weights > 0, density, 0)).sum(axis=1), self.regimes)
        return chances, total / np.maximum(chances.sum(axis=1), 1e-300)
