"""The default initial law, as rules on arrays that the formulas and the distributions share.

The stationary law supposes that a chain had long been running, that its covariates had stood
still, and that the values conditioned on say nothing of its regime. Each start that breaks this
pulls on the transition parameters. So where there are starts enough, their law is fitted.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

MANY_SEQUENCES, MANY_RESTARTS = 10, 30
FEWEST_STARTS = 5
SHORT_SEQUENCE = 100
# With fewer starts for each parameter, a logit would fit their noise.
_STARTS_FOR_LAGS, _STARTS_FOR_COVARIATES = 5, 20


def is_irreducible(allowed: np.ndarray) -> bool:
    """Tell whether the ``allowed`` moves (K, K) lead from every regime to every other."""
    return bool(allowed.all()) or connected_components(allowed, connection="strong")[0] == 1


def mostly_short(lengths: np.ndarray) -> bool:
    """Tell whether the sequences are so short that even a few starts weigh on the fit."""
    return bool((lengths < SHORT_SEQUENCE).mean() >= 0.5)


def fitted_starts(lengths: np.ndarray, restarts: int) -> tuple[bool, bool]:
    """Tell whether a law is fitted to the starts of sequences of these lengths, and to restarts.

    The two have separate laws: a cohort begins in one regime, but has spread out by a later gap.
    """
    is_panel = len(lengths) >= (FEWEST_STARTS if mostly_short(lengths) else MANY_SEQUENCES)
    return is_panel, restarts >= (FEWEST_STARTS if is_panel else MANY_RESTARTS)


def fits_histories(starts: int, histories: int) -> bool:
    """Tell whether there are starts enough for a law over a higher-order chain's histories."""
    return starts >= FEWEST_STARTS * (histories - 1)


def chosen_terms(values: np.ndarray, is_lag: np.ndarray, outcomes: int) -> np.ndarray:
    """Mark the terms of a logit over ``outcomes``, from their ``values`` (terms, starts).

    The lagged responses come first, and the transition's covariates follow if there is room.
    """
    starts, chosen = values.shape[1], _independent(values)

    def size(terms: np.ndarray) -> int:
        return (outcomes - 1) * (1 + int(terms.sum()))

    if starts >= _STARTS_FOR_COVARIATES * size(chosen):
        return chosen
    chosen &= is_lag
    return chosen & (starts >= min(_STARTS_FOR_LAGS * size(chosen), MANY_RESTARTS))


def _independent(values: np.ndarray) -> np.ndarray:
    """Mark the rows that are no combination of a constant and the rows before them."""
    marks, basis = np.zeros(len(values), bool), np.empty((0, values.shape[1]))
    for place, row in enumerate(values):
        centred = row - row.mean()
        rest = centred - (basis @ centred) @ basis
        size = np.linalg.norm(rest)
        if size > max(1e-6 * np.linalg.norm(centred), 1e-12 * np.linalg.norm(row)):
            marks[place], basis = True, np.vstack([basis, rest / size])
    return marks
