"""What the verdict on an optimum reads from a formula model."""

from dataclasses import replace
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from pymc_nhms.components.component import Part
from pymc_nhms.families.correlations import CorrelationBlock
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.search.collapse import UNSEEN, CollapseTest, Occupancy
from pymc_nhms.search.optimum import Optimum
from pymc_nhms.search.verdict import Judge
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import Specification

_LEVEL_AND_SCALE = 2
_INTERPOLATING = 1e-2  # of the width of the data


class Inspector:
    """Judges the optima of one problem. It keeps buffers: use one for each thread."""

    def __init__(self, problem: Problem) -> None:
        self.problem, spec = problem, problem.spec
        observations, self._scales = [np.empty((0, len(problem.steps)))], []
        owners = spec.layout.split(spec.layout.owner)
        for part, (y, observed) in zip(spec.emissions, problem.responses, strict=True):
            if _pooled_spread(part) is not None:
                observations += [np.where(observed & part.component.shows_spread(y), y, np.nan)[0]]
                named = zip(part.component.parameters, part.blocks, strict=False)
                scales = [owners[block.name] for p, block in named if p.role == "scale"]
                self._scales += [[own[:, n] for own in scales] for n in range(y.shape[1])]
        values = np.concatenate(observations)
        self._has_gaps = bool((np.isnan(values) & problem.steps.scored).any())
        self._counted = np.isfinite(values).T.astype(float)
        is_hidden = spec.transition.component.is_hidden and problem.evidence is None
        counts = parameter_counts(spec)
        collapse = CollapseTest(*counts, values, self._name_row, is_hidden)
        if spec.layout.n_params > count_values(problem):
            # Priors settle so many, whatever a regime's rows. But they can fit those rows exactly.
            own, reads = np.minimum(counts, _LEVEL_AND_SCALE)
            collapse = replace(collapse, own=own, reads=reads, vanished=_INTERPOLATING)
        moves = spec.transition.blocks[0]
        has_slopes = moves.is_free and moves.varies and not spec.transition.component.is_continuous
        self.judge = Judge(collapse, self.chain, self._floors if has_slopes else None)

    def judged(self, found: Optimum, smoothed: np.ndarray, is_level: bool = True) -> Optimum:
        """Return ``found`` with its status, given the ``smoothed`` probabilities (S, T) there."""
        return self.judge.judged(found, self.occupancy(found.coefs, smoothed), is_level)

    def occupancy(self, coefs: np.ndarray, smoothed: np.ndarray) -> Occupancy:
        """Return the rows and the widths of the regimes."""
        spec = self.problem.spec
        probabilities = spec.by_regime(smoothed) * self.problem.steps.scored
        return Occupancy(
            probabilities, relative_spreads(spec, coefs), probabilities @ self._counted
        )

    def unseen_widths(self, smoothed: np.ndarray) -> np.ndarray:
        """Return the free parameters that set only widths which no value shows."""
        if not self._has_gaps:
            return np.empty(0, int)
        is_seen = self.problem.spec.by_regime(smoothed @ self._counted).T > UNSEEN
        seen, unseen = [np.empty(0, int)], [np.array([-1])]
        for scales, marks in zip(self._scales, is_seen, strict=True) if not is_seen.all() else ():
            seen += [owners[marks].ravel() for owners in scales]
            unseen += [owners[~marks].ravel() for owners in scales]
        return np.setdiff1d(np.concatenate(unseen), np.concatenate([[-1], *seen]))

    @cached_property
    def _weights(self) -> Weights:
        return Weights(self.problem)

    def chain(self, coefs: np.ndarray) -> Chain:
        """Return the hidden chain at ``coefs``. It is valid until the next call."""
        return self._weights.chain(coefs)

    def _name_row(self, step: int) -> str:
        return self.problem.table.describe_row(self.problem.steps.rows[step])

    def _floors(self, coefs: np.ndarray) -> np.ndarray | None:
        layout, name = self.problem.spec.layout, "transition_floor"
        if name not in layout.blocks:
            return None
        return layout.blocks[name].natural(layout.split(coefs)[name][..., 0])


_inspectors: WeakKeyDictionary[Likelihood, Inspector] = WeakKeyDictionary()


def inspector_of(likelihood: Likelihood) -> Inspector:
    """Return the inspector that all the climbs of one ``likelihood`` share."""
    if likelihood not in _inspectors:
        _inspectors[likelihood] = Inspector(likelihood.problem)
    return _inspectors[likelihood]


def count_values(problem: Problem) -> int:
    """Return the number of responses that are scored, over all the rows."""
    return sum(int(observed.sum()) for _, observed in problem.responses)


def relative_spreads(spec: Specification, coefs: np.ndarray) -> np.ndarray:
    """Return the widths (K, n) of the responses that have one, relative to all their data."""
    parts, spreads = spec.layout.split(coefs), [np.empty((spec.regimes, 0))]
    for part in spec.emissions:
        named = zip(part.component.parameters, part.blocks, strict=False)
        fitted = {p.name: block.natural(block.typical(parts[block.name])) for p, block in named}
        spread = part.component.spread(**fitted)
        if spread is not None:
            spreads.append(spread / _pooled_spread(part))
    return np.concatenate(spreads, axis=1)


@lru_cache(maxsize=8)
def _pooled_spread(part: Part) -> np.ndarray:
    named = zip(part.component.parameters, part.blocks, strict=False)
    return part.component.spread(**{p.name: b.natural(np.atleast_2d(b.centre)) for p, b in named})


@lru_cache(maxsize=1)
def parameter_counts(spec: Specification) -> tuple[np.ndarray, np.ndarray]:
    """Count the parameters of a response that each regime has to itself, and all that it reads.

    Of several responses, it is the one with the most.
    """
    most = np.zeros((2, spec.regimes))
    for part in spec.emissions:
        blocks = [block for block in part.blocks if len(block.index) == spec.regimes]
        counts = sum(map(_counts, blocks), np.zeros_like(most)) / len(part.component.responses)
        if part.component.memory:
            # The density also reads the levels of the regimes before.
            counts[1] += _counts(part.blocks[0])[0].sum() - _counts(part.blocks[0])[0]
        most = np.maximum(most, counts)
    return most[0], most[1]


def _counts(block: Block) -> np.ndarray:
    is_free = block.index >= 0
    is_own = is_free & (block.index != np.roll(block.index, 1, axis=0))
    # The last response is regressed on all the others, which is twice the mean number of pairs.
    return np.sum([is_own, is_free], axis=(2, 3)) * (1 + isinstance(block, CorrelationBlock))
