"""When a likelihood-ratio statistic has its textbook chi-square law."""

import numpy as np

from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.specification.problem import Problem
from pymc_nhms.uncertainty.information import observed_covariance


def why_not_chi_square(null: Problem, coefs: np.ndarray, alternative: Problem) -> str:
    """Say why the null at ``coefs`` is no interior point of the alternative ("" if it is one)."""
    small, large = null.spec, alternative.spec
    if small.regimes != large.regimes:
        return "the numbers of regimes differ, so some parameters vanish under the null"
    if any(block.searched for block in large.blocks):
        return "a threshold is searched for"
    kinds = [[type(part.component) for part in spec.parts] for spec in (small, large)]
    if kinds[0] != kinds[1] or set(small.layout.blocks) != set(large.layout.blocks):
        return "the models differ in more than their terms and constraints"
    # Near the estimate and not at it, which might obey the alternative's constraints by chance.
    nearby = coefs + small.layout.basis @ (0.1 * np.sin(np.arange(1.0, small.layout.n_free + 1)))
    embedded = _embedded(null, nearby, alternative)
    if embedded is None:
        return "the null has terms that the alternative lacks"
    if (np.isinf(embedded) & np.isfinite(large.layout.fixed)).any():
        return "the null puts a probability on the boundary"
    # Being a special case is checked by doing it: the alternative must reach the same likelihood.
    there = Likelihood(alternative).value(large.layout.constrained(embedded))
    if not np.isclose(there, Likelihood(null).value(nearby), rtol=1e-9, atol=1e-6):
        return "the null is not a special case of the alternative"
    if observed_covariance(null, coefs).flat.any():
        return "the null's regimes coincide, or one of its estimates is on the boundary"
    return ""


def _embedded(null: Problem, coefs: np.ndarray, alternative: Problem) -> np.ndarray | None:
    """Return the null's coefficients in the alternative's layout, with 0 for further terms."""
    given, parts = null.spec.layout.split(coefs), {}
    for name, block in alternative.spec.layout.blocks.items():
        own, (rows, width, _) = null.spec.layout.blocks[name], block.index.shape
        if block.hidden:
            parts[name] = block.fixed
            continue
        fits = own.index.shape[1] == width and rows % len(own.index) == 0
        if not fits or not set(own.terms) <= set(block.terms):
            return None
        parts[name] = np.zeros(block.index.shape)
        places = [block.terms.index(term) for term in own.terms]
        parts[name][:, :, places] = np.tile(given[name], (rows // len(own.index), 1, 1))
    return alternative.spec.layout.join(parts)
