"""Telling whether the transitions' slopes run to infinity, so that the regime is a threshold.

The test reads only the probabilities, on the rows where the chain can make the move. So it does not
depend on how they are parametrised, nor on where a climb left the logits of a move that is certain
or never made: that is a boundary.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import log_expit, log_softmax

from pymc_nhms.chain.state_space import row_of
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.kernels.first_state import GIVEN, STATIONARY, start_laws

STEEPER = 4
# Log-odds that pass neither this far above 0 nor below it decide nothing.
_DECIDED = 2.0
# So many expected rows must lie on each side of a threshold.
_FEWEST_ROWS = 0.5
# What the rest of a rough climb's parameters may cost.
_ROUNDING = 1e-3


@np.errstate(all="ignore")
def separated_regime(chain: Chain, floors: np.ndarray | None = None) -> int | None:
    """Return a regime from which a sharper choice between two moves would lose no likelihood.

    ``floors`` (K, K) are the least probabilities of the moves, which no slope changes.
    """
    moves = log_softmax(chain.log_transition, axis=1)
    regimes, loglik = moves.shape[1], chain.terms().sum()
    if not chain.normalise and not np.allclose(moves, chain.log_transition):
        return None
    free = moves
    if floors is not None:
        free = np.log(np.maximum(np.exp(moves) - floors[..., None], 1e-300))
    visits = np.roll(chain.smoothed(), 1, axis=1)
    visits[:, chain.starts] = 0.0
    is_stationary = _starts_stationary(chain)

    varies = np.fmax.reduce(free, axis=2) - np.fmin.reduce(free, axis=2) > _DECIDED
    for state in np.flatnonzero(varies.any(axis=1)):
        for pair in combinations(range(regimes), 2):
            if not varies[state, pair].any():
                continue
            either = np.logaddexp(*free[state, pair])
            odds = free[state, pair[0]] - free[state, pair[1]]
            for steeper in _steeper_odds(odds, visits[state] * np.exp(either)):
                changed = moves.copy()
                logs = either + log_expit([steeper, -steeper])
                if floors is not None:
                    logs = np.log(np.exp(logs) + floors[state, pair, None])
                changed[state, pair] = np.where(np.isnan(logs), moves[state, pair], logs)
                first = _first_laws(changed, chain, is_stationary)
                other = Chain(chain.log_emission, changed, first, chain.starts, normalise=True)
                if other.terms().sum() > loglik - _ROUNDING:
                    return int(row_of(state, regimes))
    return None


def _steeper_odds(odds: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    """Yield steeper log-odds (T,), if rows of so much weight are decided on both sides."""
    sides = weights[odds > _DECIDED].sum(), weights[odds < -_DECIDED].sum()
    if not min(sides) > _FEWEST_ROWS:
        return
    yield STEEPER * odds
    # Rows that are tied on the threshold itself keep their odds while the others run off.
    undecided = np.abs(odds) < 3 * _DECIDED
    distinct, which = np.unique(odds[undecided].round(9), return_inverse=True)
    if len(distinct) < len(which):
        doubt = np.bincount(which, weights[undecided]) / np.cosh(distinct / 2) ** 2
        pivot = distinct[doubt.argmax()]
        yield pivot + STEEPER * (odds - pivot)


def _first_laws(moves: np.ndarray, chain: Chain, is_stationary: np.ndarray) -> np.ndarray:
    """Return the chain's initial distributions, with the stationary ones following ``moves``."""
    laws = np.empty_like(chain.log_initial)
    rules = np.where(is_stationary, STATIONARY, GIVEN)
    start_laws(moves, chain.starts, rules, chain.log_initial, laws)
    return laws


def _starts_stationary(chain: Chain) -> np.ndarray:
    stationary = _first_laws(chain.log_transition, chain, np.ones(len(chain.starts), bool))
    return np.isclose(stationary, log_softmax(chain.log_initial, axis=1)).all(axis=1)
