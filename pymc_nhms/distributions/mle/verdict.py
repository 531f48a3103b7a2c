"""Judging a chain of any model, without knowing which parameters are scales or slopes."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import logsumexp

from pymc_nhms.distributions.chains import by_regime
from pymc_nhms.distributions.mle.frame import Frame
from pymc_nhms.distributions.mle.hidden import Hidden
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.optimise import rules
from pymc_nhms.optimise.optimum import COLLAPSED, REGULAR, THRESHOLD_LIMIT, Optimum

# Log densities that are this close on every row belong to one regime.
_EQUAL = 1e-3


class Inspector:
    """Judges one chain. A regime's parameters are those that move no other's density."""

    def __init__(self, hidden: Hidden, frame: Frame) -> None:
        self.hidden, self._typical = hidden, hidden.at(frame.typical)
        own = np.zeros(hidden.regimes)
        for step in frame.own_parts.T:
            point = frame.typical + 0.01 * step
            changes = (hidden.at(point).log_emission != self._typical.log_emission).any(axis=1)
            moved = by_regime(changes, hidden.regimes) > 0
            own += moved * (moved.sum() == 1)
        self._parameters = own / hidden.responses

    def judged(self, found: Optimum) -> Optimum:
        """Return ``found`` with the status of this chain."""
        hidden, chain = self.hidden, self.hidden.at(found.coefs)
        chances, widths, values = hidden.regime_fit(found.coefs, chain)
        rows, values = chances.sum(axis=1), values * hidden.has_scale
        widths = widths - widths.max(axis=0, where=values > rules.FEWEST_VALUES, initial=-np.inf)
        # Responses with one joint density share it, unless a climb is shrinking just one of them.
        spreads = np.exp(widths * (widths.shape[1] / hidden.responses if found.converged else 1))
        fault, excusable = rules.collapse(spreads, rows, self._parameters, values)
        status = COLLAPSED if fault else REGULAR
        if not fault and (fault := self._threshold_limit(chain, rows)):
            status = THRESHOLD_LIMIT
        problem = fault and f"in {hidden.name}, {fault}"
        return replace(found, status=status, problem=problem, excusable=excusable)

    def _threshold_limit(self, chain: Chain, rows: np.ndarray) -> str:
        moves, regimes = chain.log_transition, self.hidden.regimes
        if not self.hidden.node.op.per_step:
            return ""
        if not chain.normalise and not np.allclose(logsumexp(moves, axis=1), 0):
            return ""
        loglik = chain.terms().sum()
        for state in np.flatnonzero((moves != self._typical.log_transition).any(axis=(1, 2))):
            logits = moves[state] - moves[state, state % regimes]
            logits = logits[rules.crosses_zero(logits)]
            if not len(logits):
                continue
            steeper = moves.copy()
            steeper[state] *= rules.STEEPER
            other = Chain(chain.log_emission, steeper, chain.log_initial, chain.starts, True)
            # A clear gain is no limit: it comes from holding a stationary start fixed.
            is_runaway = -1e-6 <= other.terms().sum() - loglik < 1e-2
            if is_runaway or (regimes > 2 and rules.is_sheer(logits, rows[state % regimes])):
                return f"the slopes for leaving regime {state % regimes} run to infinity"
        return ""

    def equal_regimes(self, point: np.ndarray) -> str:
        """Say which regimes have one density, though the model lets them differ ("" if none)."""
        density, typical = self.hidden.at(point).log_emission, self._typical.log_emission
        for i, j in combinations(range(self.hidden.regimes), 2):
            may_differ = (typical[i] != typical[j]).any()
            if may_differ and np.allclose(density[i], density[j], rtol=0, atol=_EQUAL):
                return f"in {self.hidden.name}, regimes {i} and {j} are equal"
        return ""
