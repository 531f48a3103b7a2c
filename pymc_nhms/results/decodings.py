"""The regimes behind the data, and the data's scores, averaged over the draws of a source."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from pymc_nhms.chain.state_space import StateSpace, by_regime
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.parameters.blocks import REGIME
from pymc_nhms.prediction.source import Source


def _over_draws(values: np.ndarray, steps: int, add: np.ufunc = np.add) -> np.ndarray:
    """Add up the draws that lie end to end along the last axis."""
    if values.shape[-1] == steps:
        return values
    return add.reduce(values.reshape(*values.shape[:-1], -1, steps), axis=-2)


def probabilities(
    source: Source, kind: Literal["filtered", "predicted", "smoothed"]
) -> pd.DataFrame:
    """Return each step's regime probabilities."""
    total = None
    for chain in source.chains():
        source.check_possible(chain)
        laws = _over_draws(getattr(chain, kind)(), len(source.step_rows))
        total = laws if total is None else np.add(total, laws, out=total)
    assert total is not None
    if len(total) > source.regimes or source.n_draws > 1:
        total = by_regime(total, source.regimes) / source.n_draws
    columns = pd.RangeIndex(source.regimes, name=REGIME)
    return pd.DataFrame(source.shown(total).T, source.index, columns, copy=False)


def best_path(source: Source) -> pd.Series:
    """Return the path of regimes whose log probability, averaged over the draws, is highest."""
    steps = len(source.step_rows)
    totals: list[np.ndarray] = [np.zeros(())] * 3
    for chain in source.chains():
        moves, first = chain.log_transition, chain.log_initial
        if chain.normalise:
            moves, first = log_softmax(moves, axis=1), log_softmax(first, axis=1)
        starts = chain.starts[chain.starts < steps]
        logs = [
            _over_draws(chain.log_emission, steps),
            _over_draws(moves, steps) if moves.ndim == 3 else moves[..., None],
            first.reshape(-1, len(starts), first.shape[1]).sum(axis=0),
        ]
        totals = logs if source.n_draws == 1 else list(map(np.add, totals, logs))
    emission, moves, first = totals
    chain = Chain(emission, moves if moves.shape[2] > 1 else moves[..., 0], first, starts)
    path, log_weight = chain.best_path()
    if not np.isfinite(log_weight):
        source.check_possible(chain)
    path = StateSpace.of_moves(moves).regime_of(path)
    return pd.Series(source.shown(path), source.index, name=REGIME, copy=False)


def log_scores(source: Source) -> pd.Series:
    """Return the log of each step's density given the past, averaged over the draws."""
    total = np.full(len(source.step_rows), -np.inf)
    for chain in source.chains():
        total = np.logaddexp(total, _over_draws(chain.terms(), len(total), np.logaddexp))
    scores = np.where(source.has_term, total - np.log(source.n_draws), np.nan)
    return pd.Series(source.shown(scores), source.index, name="log_score")
