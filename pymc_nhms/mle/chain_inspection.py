"""What the verdict on an optimum reads from a chain of any model."""

import numpy as np

from pymc_nhms.chain.state_space import by_regime
from pymc_nhms.mle.coordinates import Coordinates
from pymc_nhms.mle.hidden import Hidden
from pymc_nhms.search.collapse import FEWEST_VALUES, UNSEEN, CollapseTest, Occupancy
from pymc_nhms.search.optimum import Optimum
from pymc_nhms.search.verdict import Judge


class Inspector:
    """Judges one chain. A regime's own parameters are those that move no other's density."""

    def __init__(self, hidden: Hidden, coordinates: Coordinates) -> None:
        self.hidden, typical = hidden, hidden.at(coordinates.typical)
        densities, moved, has_slopes = hidden.densities(coordinates.typical, typical), [], False
        is_blank, self._needs_values = np.isnan(hidden.observations), []
        for point in coordinates.typical + 0.01 * coordinates.own_parts.T:
            chain = hidden.at(point)
            changes = hidden.densities(point, chain) != densities
            moved.append(by_regime(changes.any(axis=2), hidden.regimes) > 0)
            self._needs_values.append(
                changes.any() and is_blank.any() and not (changes & is_blank).any()
            )
            has_slopes |= bool((chain.log_transition != typical.log_transition).any())
        #: Marks the densities (K, responses) that each column of the basis moves.
        self.moved = np.reshape(moved, (-1, hidden.regimes, densities.shape[1]))
        regimes = self.moved.any(axis=2)
        own = regimes[regimes.sum(axis=1) == 1].sum(axis=0) / hidden.responses
        reads = regimes.sum(axis=0) / hidden.responses
        if hidden.is_joint:
            # In a covariance matrix of its own, the last response is regressed on all the others.
            pairs = (hidden.responses - 1) / 2
            own, reads = (count + pairs * (count > pairs + 1) for count in (own, reads))
        collapse = CollapseTest(own, reads, hidden.observations, "row {}".format)
        has_slopes &= hidden.node.op.per_step
        self.judge = Judge(
            collapse, hidden.at, (lambda _: None) if has_slopes else None, f"in {hidden.name}, "
        )

    def unseen_widths(self, point: np.ndarray) -> np.ndarray:
        """Mark the columns of the basis that shape only values which a regime never has."""
        if not any(self._needs_values):
            return np.array(self._needs_values, bool)
        is_seen = self.hidden.regime_fit(point, self.hidden.at(point)).values > UNSEEN
        return np.array(self._needs_values) & ~(self.moved & is_seen).any(axis=(1, 2))

    def judged(self, found: Optimum, is_level: bool) -> Optimum:
        """Return ``found`` with the status of this chain."""
        hidden = self.hidden
        chances, widths, values = hidden.regime_fit(found.coefs, hidden.at(found.coefs))
        values = values * hidden.has_scale
        widths = widths - widths.max(axis=0, where=values > FEWEST_VALUES, initial=-np.inf)
        # Responses with one joint density share it, unless a climb is shrinking just one of them.
        widths = np.exp(widths * (widths.shape[1] / hidden.responses if found.converged else 1))
        return self.judge.judged(found, Occupancy(chances, widths, values), is_level)
