"""The regimes behind the data, at one set of coefficients or averaged over many draws."""

from collections.abc import Iterator

import numpy as np

from pymc_nhms.kernels.chain import Chain
from pymc_nhms.likelihood.segment import Weights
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
