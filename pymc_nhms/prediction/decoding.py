"""The regimes behind the data, at one set of coefficients or averaged over many draws."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from pymc_nhms.kernels.chain import Chain
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.parameters.blocks import REGIME
from pymc_nhms.specification.problem import Problem


def chains(problem: Problem, coefs: np.ndarray) -> Iterator[Chain]:
    """Yield the hidden chain for each draw of ``coefs`` (draws, size), valid until the next."""
    weights = Weights(problem)
    return map(weights.chain, coefs)


def check_possible(problem: Problem, terms: np.ndarray) -> None:
    """Refuse to decode data that the parameters rule out, given their one-step terms."""
    if not np.isfinite(terms.sum()):
        row = problem.steps.rows[np.isfinite(terms).argmin()]
        raise ValueError(f"These parameters give {problem.table.describe_row(row)} no probability.")


def probabilities(
    problem: Problem, coefs: np.ndarray, kind: Literal["filtered", "predicted", "smoothed"]
) -> pd.DataFrame:
    """Return each step's regime probabilities, averaged over the draws."""
    total = None
    for chain in chains(problem, coefs):
        check_possible(problem, chain.terms())
        laws = getattr(chain, kind)()
        total = laws if total is None else np.add(total, laws, out=total)
    assert total is not None
    regimes = problem.spec.regimes
    if len(total) > regimes or len(coefs) > 1:
        total = problem.spec.by_regime(total) / len(coefs)
    columns = pd.RangeIndex(regimes, name=REGIME)
    return pd.DataFrame(problem.shown(total).T, problem.index, columns, copy=False)


def best_path(problem: Problem, coefs: np.ndarray) -> pd.Series:
    """Return the path of regimes whose log probability, averaged over the draws, is highest."""
    totals: list = [0.0, 0.0, 0.0]
    for chain in chains(problem, coefs):
        logs = [log_softmax(chain.log_transition, axis=1), log_softmax(chain.log_initial, axis=1)]
        logs = [chain.log_emission, *logs]
        totals = logs if len(coefs) == 1 else [a + b for a, b in zip(totals, logs, strict=True)]
    chain = Chain(*totals, problem.steps.starts)  # type: ignore[call-arg]
    states, log_weight = chain.best_path()
    if not np.isfinite(log_weight):
        check_possible(problem, chain.terms())
    regimes = problem.spec.state_space.regime_of(states)
    return pd.Series(problem.shown(regimes), problem.index, name=REGIME, copy=False)
