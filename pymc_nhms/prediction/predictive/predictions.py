"""What each step of some forecasts expects, given all that came before their first.

Until a drawn response reaches a step, its distribution is a known mixture over the regimes and
the draws of the parameters. After that it is the average over the paths of such mixtures, each
given its path's earlier responses.
"""

from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np

from pymc_nhms.chain.filter_state import FilterState
from pymc_nhms.chain.state_space import from_states, to_states
from pymc_nhms.components.component import Part
from pymc_nhms.data.tables.editing import spans
from pymc_nhms.families import Family
from pymc_nhms.families.density import observed_density
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.limits import check_array
from pymc_nhms.prediction.predictive.mixtures import Mixture, mixture_of
from pymc_nhms.simulation import Draws, numpy_function
from pymc_nhms.simulation.predictors import Predictors
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.steps import Inputs

_COMPONENTS_AT_ONCE = 2**19


def is_exact(window: Problem, inputs: Inputs, gapped: Collection[int] = ()) -> np.ndarray:
    """Mark the steps on which neither ``inputs`` nor any move so far reads a drawn response.

    The ``gapped`` chains drew some of the responses before their first step.
    """
    needs, steps = window.spec.needs, window.steps
    nearest = min((lag for _, lag in needs.feedback(inputs | needs.later)), default=np.inf)
    lost = np.isin(np.arange(len(steps.starts)), list(gapped)) * needs.depth
    return spans(lost, steps.lengths) < nearest


class _Components:
    """The states' probabilities and predictors on some ``steps``, under each draw.

    The steps are the first few of each chain. With ``drawn``, the draws are paths, whose earlier
    responses count as evidence.
    """

    def __init__(
        self, predictors: Predictors, steps: np.ndarray, drawn: Draws | None = None
    ) -> None:
        assert predictors.start is not None
        self.predictors, self.laws, self.drawn, self.steps = (
            predictors,
            predictors.start.law,
            drawn,
            steps,
        )
        self.problem, self.draws = predictors.problem, predictors.draws
        self.spec = self.problem.spec

    def batches(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the ``wanted`` steps a few at a time, with the states' weights (n, S, draws)."""
        places = np.flatnonzero(wanted[self.steps])
        size = max(_COMPONENTS_AT_ONCE // (self.draws * self.spec.states), 1)
        for first in range(0, len(places), size):
            some = places[first : first + size]
            yield self.steps[some], self._chances[some] / self.draws

    def combined(self, part: Part[Family], steps: np.ndarray) -> list[np.ndarray]:
        """Return a family's predictors (n or 1, width, states or 1, draws or 1)."""
        arrays = part.component.combine(self.predictors.of(part, steps))
        shapes = [(self.draws, len(steps)) if p.shape[2] > 1 else (1, 1) for p in arrays]
        pairs = zip(arrays, shapes, strict=True)
        return [p.reshape(*p.shape[:2], *shape).transpose(3, 1, 0, 2) for p, shape in pairs]

    @np.errstate(all="ignore")
    def log_density(self, steps: np.ndarray, responses: list[np.ndarray]) -> np.ndarray:
        """Return (n, S, draws) for each family's ``responses`` (draws or 1, responses, n)."""
        total = np.zeros((len(steps), self.spec.states, self.draws))
        sets = len(next(iter(self.predictors.coefs.values())))
        for part, y in zip(self.spec.emissions, responses, strict=True):
            rows, arrays = self.spec.rows(part.component), []
            # Parameter draws stand beside the states, and constants keep one column for all
            # steps, since a family may factorise a matrix for each column.
            for p in *self.combined(part, steps), y.transpose(2, 1, 0)[:, :, None]:
                p = np.broadcast_to(p, (len(steps), p.shape[1], rows, self.draws))
                p = p.reshape(*p.shape[:3], sets, -1).transpose(2, 3, 1, 0, 4)
                arrays.append(p.reshape(rows * sets, p.shape[2], -1))
            *arrays, y = arrays
            arrays = [p[..., :1] if (p == p[..., :1]).all() else p for p in arrays]
            shapes = [(None, p.shape[1], 1 if p.shape[2] == 1 else None) for p in [*arrays, y]]
            logs = numpy_function(part.component, observed_density, shapes)(*arrays, y).sum(axis=1)
            logs = logs.reshape(rows, sets, len(steps), -1).transpose(2, 0, 1, 3)
            total += to_states(logs.reshape(len(steps), rows, -1), self.spec.states, axis=1)
        return total

    @cached_property
    def _chances(self) -> np.ndarray:
        """The states' probabilities (n, S, draws), by the forward filter."""
        states, regimes, starts = self.spec.states, self.spec.regimes, self.problem.steps.starts
        check_array("The regimes' probabilities", len(self.steps), states, self.draws)
        chances = np.empty((len(self.steps), states, self.draws))
        is_start = np.isin(self.steps, starts)
        chances[is_start] = self.laws[:, np.isin(starts, self.steps)].transpose(1, 2, 0)
        if is_start.all():
            return chances
        size = max(4 * _COMPONENTS_AT_ONCE // (self.draws * states * regimes), 1)
        # Batches overlap by a step, so that each begins where the one before has arrived.
        for first in range(0, len(self.steps) - 1, size):
            batch = slice(first, first + size + 1)
            heads = np.union1d([0], np.flatnonzero(is_start[batch]))
            chances[batch] = self._filtered(self.steps[batch], heads, chances[batch][heads])
        return chances

    @np.errstate(divide="ignore")
    def _filtered(self, steps: np.ndarray, heads: np.ndarray, laws: np.ndarray) -> np.ndarray:
        states, count = self.spec.states, len(steps)
        logits = to_states(self.predictors.logits(steps), states)
        starts = (count * np.arange(self.draws)[:, None] + heads).ravel()
        chain = Chain(
            self._evidence(steps).transpose(1, 2, 0).reshape(states, -1),
            logits if logits.shape[2] > 1 else logits[:, :, 0],
            np.log(laws).transpose(2, 0, 1).reshape(-1, states),
            starts,
            normalise=True,
        )
        return chain.predicted().reshape(states, self.draws, count).transpose(2, 0, 1)

    def _evidence(self, steps: np.ndarray) -> np.ndarray:
        if self.drawn is None:
            return np.zeros((len(steps), self.spec.states, self.draws))
        responses = self.drawn.responses
        names = (family.responses for family in self.spec.needs.families)
        drawn = [np.stack([responses[name][:, steps] for name in own], axis=1) for own in names]
        logs, own = self.log_density(steps, drawn), self.drawn.states[:, steps].T[:, None]
        # A draw that was rounded onto the edge of its support has no density; its state will do.
        is_sound = np.isfinite(np.take_along_axis(logs, own, 1)) & (logs < np.inf).all(1)[:, None]
        is_own = own == np.arange(self.spec.states)[:, None]
        return logs if is_sound.all() else np.where(is_sound, logs, np.where(is_own, 0, -np.inf))


class Predictions:
    """The predictive distributions on the steps of ``window``.

    The chains carry on from ``start``, whose draws are those of ``coefs``. ``paths`` may be None
    if every step :func:`is_exact`, as for ``gapped``.
    """

    def __init__(
        self,
        window: Problem,
        coefs: np.ndarray,
        start: FilterState,
        paths: Draws | None,
        gapped: Collection[int] = (),
    ) -> None:
        self._window, self._gapped = window, gapped
        known = np.flatnonzero(is_exact(window, frozenset(), gapped))
        self._exact = _Components(Predictors(window, coefs, len(coefs), start), known)
        every = np.arange(len(window.steps))
        self._paths = None if paths is None else _Components(paths.predictors, every, paths)

    def _batches(
        self, inputs: Inputs, wanted: np.ndarray | bool = True
    ) -> Iterator[tuple[_Components, np.ndarray, np.ndarray]]:
        """Yield steps and weights for what reads ``inputs``, from paths only where it must."""
        known = is_exact(self._window, inputs, self._gapped)
        for source, own in (self._exact, known & wanted), (self._paths, ~known & wanted):
            if own.any():
                assert source is not None
                yield from ((source, *batch) for batch in source.batches(own))

    def regime_probabilities(self) -> np.ndarray:
        """Return (K, T)."""
        chances = np.empty((self._window.spec.states, len(self._window.steps)))
        for _, steps, weights in self._batches(frozenset()):
            chances[:, steps] = weights.sum(axis=2).T
        chances[:, self._window.steps.starts] = self._exact.laws.mean(axis=0).T
        return self._window.spec.by_regime(chances)

    def mixtures(self, response: str, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Mixture]]:
        """Yield the ``wanted`` steps a few at a time, with a response's distributions there."""
        spec = self._window.spec
        part = next(part for part in spec.emissions if response in part.component.responses)
        family, rows = part.component, spec.rows(part.component)
        for source, steps, weights in self._batches(family.reads, wanted):
            weights = from_states(weights, rows, axis=1)
            predictors, place = source.combined(part, steps), family.responses.index(response)
            yield steps, mixture_of(family, predictors, place, weights, source is self._paths)

    @np.errstate(all="ignore")
    def log_scores(self) -> np.ndarray:
        """Return the log density (T,) of the responses that the window holds."""
        window, scores = self._window, np.empty(len(self._window.steps))
        real = [np.where(observed, y, np.nan) for y, observed in window.responses]
        for source, steps, weights in self._batches(window.spec.needs.emission_reads):
            logs = source.log_density(steps, [y[..., steps] for y in real])
            logs = np.where(weights > 0, logs + np.log(weights), -np.inf)
            top = np.nan_to_num(logs.max(axis=(1, 2), keepdims=True))
            scores[steps] = np.log(np.exp(logs - top).sum(axis=(1, 2))) + top.ravel()
        return scores
