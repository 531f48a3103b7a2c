"""When a likelihood-ratio statistic has its textbook chi-square law."""

import numpy as np

from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.problem import Problem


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
    embedded = _embedded(null, coefs, alternative)
    if embedded is None:
        return "the null has terms that the alternative lacks"
    if np.isinf(embedded[large.layout.owner >= 0]).any():
        return "the null puts a probability on the boundary"
    # Being a special case is checked by doing it: the alternative must reach the same likelihood.
    there = Likelihood(alternative).value(large.layout.constrained(embedded))
    if not np.isclose(there, Likelihood(null).value(coefs), rtol=1e-9, atol=1e-6):
        return "the null is not a special case of the alternative"
    parts = large.layout.split(embedded)
    own = [parts[b.name] for p in large.emissions for b in p.blocks if len(b.index) > 1]
    by_regime = np.hstack([np.empty((large.regimes, 0)), *(c.reshape(len(c), -1) for c in own)])
    is_hidden = large.transition.component.is_hidden and alternative.evidence is None
    if is_hidden and len(np.unique(by_regime, axis=0)) < large.regimes:
        return "regimes coincide under the null, so their transitions cannot be estimated"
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
