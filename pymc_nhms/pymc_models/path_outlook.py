"""The predictive distributions of a switching variable's forecast."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import inputvars
from pytensor.graph.basic import Variable

from pymc_nhms.distributions.chains import ChainOfDraws, forward_passes
from pymc_nhms.distributions.graphs import current_value
from pymc_nhms.distributions.one_step_terms import one_step_terms
from pymc_nhms.distributions.process import Inputs
from pymc_nhms.distributions.sampled_chain import draws_of
from pymc_nhms.families import Family
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.prediction.predictive import Mixture, mixture_of
from pymc_nhms.pymc_models.emission_family import Parameters
from pymc_nhms.pymc_models.series_graph import SeriesGraph


class _Components(NamedTuple):
    """On the marked ``steps``: weights (T, K, draws) and predictors (T, responses, K, draws)."""

    steps: np.ndarray
    weights: np.ndarray
    predictors: list[np.ndarray]
    is_simulated: bool


class PathOutlook:
    """Mixtures over the regimes and all the draws or, where drawn values feed a step, the paths.

    ``given`` has a row for each draw, and path i, of ``values`` and ``regimes``, took ``picks[i]``.
    """

    def __init__(
        self,
        series: SeriesGraph,
        family: Family,
        inputs: Inputs,
        given: Mapping[Variable, np.ndarray],
        picks: np.ndarray,
        values: np.ndarray,
        regimes: np.ndarray,
    ) -> None:
        process, steps, self._family = series.process, values.shape[1], family
        value = pt.tensor(dtype=values.dtype.name, shape=(None, *process.event_shape))
        [node] = forward_passes(one_step_terms(process, inputs, value))
        own = [v for v in inputvars([*inputs.flat(), *node.inputs]) if v not in [*given, value]]
        arrays = [*draws_of(series.sampled.draws, own), *given.values()]
        variables = [*own, *given, value]
        chain_of = ChainOfDraws(node, variables)
        parameters = Parameters(process, inputs, value, variables)
        is_fed = np.full(steps, series.has_feedback)
        is_fed[current_value(inputs.starts)] = False

        def components(draws: np.ndarray, paths: np.ndarray, is_simulated: bool) -> _Components:
            count, arguments = len(draws), [*(array[draws] for array in arrays), paths]
            chain = chain_of(count, *arguments)
            evidence = (
                _evidence(chain, regimes) if is_simulated else np.zeros_like(chain.log_emission)
            )
            chain = Chain(evidence, chain.log_transition, chain.log_initial, chain.starts, True)
            weights = chain.predicted().reshape(-1, count, steps).transpose(2, 0, 1) / count
            predictors = [
                np.broadcast_to(p, (*p.shape[:3], steps)).transpose(3, 2, 1, 0)
                for p in parameters(count, arguments)
            ]
            return _Components(is_fed == is_simulated, weights, predictors, is_simulated)

        # The steps that no drawn value feeds are the same on any path.
        every = np.arange(series.sampled.n_draws)
        self._parts = [components(every, values[np.zeros_like(every)], False)]
        self._parts += [components(picks, values, True)] if is_fed.any() else []

    def regime_probabilities(self) -> np.ndarray:
        """Return (K, T)."""
        return np.sum(
            [np.where(p.steps, p.weights.sum(axis=2).T, 0.0) for p in self._parts], axis=0
        )

    def mixtures(self, response: str, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Mixture]]:
        """Yield the ``wanted`` steps, with a response's distributions there."""
        place = self._family.responses.index(response)
        for marks, weights, predictors, is_simulated in self._parts:
            if len(steps := np.flatnonzero(marks & wanted)):
                own = [p[steps, place, None] for p in predictors]
                yield steps, mixture_of(self._family, own, 0, weights[steps], is_simulated)


def _evidence(chain: Chain, regimes: np.ndarray) -> np.ndarray:
    """Return the paths' log densities. A value on the edge of its support shows its regime."""
    logs, is_own = (
        chain.log_emission,
        regimes.ravel() == np.arange(len(chain.log_emission))[:, None],
    )
    is_sound = (np.isfinite(logs) & is_own).any(axis=0) & (logs < np.inf).all(axis=0)
    return np.where(is_sound, logs, np.where(is_own, 0.0, -np.inf))
