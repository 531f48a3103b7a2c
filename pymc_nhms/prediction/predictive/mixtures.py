"""Mixtures of one family's distributions: their means, quantiles and scores.

All follow from the family's distribution function, by root finding and quadrature.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.exceptions import UndefinedMomentException
from scipy.optimize import elementwise

from pymc_nhms.distributions.support import wrapped
from pymc_nhms.families import Family
from pymc_nhms.families.density import drawn_responses
from pymc_nhms.prediction.predictive.cumulation import Curves, integrated, summed
from pymc_nhms.prediction.predictive.fourier import fourier_crps
from pymc_nhms.prediction.predictive.quadrature import DEGREE, Panels, integrate
from pymc_nhms.prediction.responses import holds_angles
from pymc_nhms.simulation import numpy_function

# Bounds on the relative errors. Those of averages over paths need only vanish in their noise.
_EXACT, _SIMULATED = 1e-7, 2e-2
# A Fourier series knows its error closely, where the bound of a quadrature is far too wide.
_LOOSEST_SERIES = 1e-3
_MANY_COMPONENTS = 64
_VALUES_AT_ONCE = 2**16
_LANDMARKS = 64
_STATES_PER_PATH = 4
_GOLDEN = (5**0.5 - 1) / 2
_TINY = np.finfo(float).tiny


def _cdf(family: Family, inputs: list) -> pt.TensorVariable:
    return family.cdf(inputs[:-1], inputs[-1])[1]


def _density(family: Family, inputs: list) -> pt.TensorVariable:
    return pt.exp(family.logp(inputs[:-1], inputs[-1]))


def _mean(family: Family, inputs: list) -> pt.TensorVariable:
    return family.mean(inputs[:-1])


def _variance(family: Family, inputs: list) -> pt.TensorVariable:
    return family.variance(inputs[:-1]) + (family.mean(inputs[:-1]) - inputs[-1]) ** 2


def _resultant(family: Family, inputs: list) -> pt.TensorVariable:
    return pt.concatenate(family.resultant(inputs[:-1]), axis=1)


class _Components(NamedTuple):
    """Predictors (n, width, components) and weights (n, components, weightings).

    The first weighting is the mixture's. Paths also have one for each half of them, since the
    halves' product estimates a square without bias.
    """

    predictors: list[np.ndarray]
    weights: np.ndarray


def _flattened(predictors: list, weights: np.ndarray, is_simulated: bool) -> _Components:
    count, states, draws = weights.shape
    parts = np.ones((draws, 1))
    if is_simulated and draws > 1:
        parts = np.c_[parts, np.arange(draws)[:, None] % 2 == [0, 1]]
    return _Components(
        [p.reshape(count, p.shape[1], -1) for p in predictors],
        (weights[..., None] * (parts / parts.mean(axis=0))).reshape(count, states * draws, -1),
    )


def _few_states(predictors: list, weights: np.ndarray) -> tuple[list, np.ndarray]:
    """Keep a systematic sample of each path's states, which adds little to the paths' noise."""
    count, _, draws = weights.shape
    totals, offsets = weights.cumsum(axis=1), (np.arange(draws) + 0.5) * _GOLDEN % 1
    targets = (np.arange(_STATES_PER_PATH)[:, None] + offsets) / _STATES_PER_PATH * totals[:, -1:]
    picks = (totals[:, None, :-1] < targets[:, :, None]).sum(axis=2)
    kept = [np.take_along_axis(p, picks[:, None], axis=2) for p in predictors]
    return kept, np.full((count, _STATES_PER_PATH, draws), 1 / (_STATES_PER_PATH * draws))


class Mixture:
    """For each of n steps, a mixture of a one-response ``family``'s distributions.

    ``weights`` (n, states, draws) sum to 1 on each step, and combined ``predictors`` broadcast to
    (n, width, states, draws). The draws are of the parameters or, if ``is_simulated``, of paths.
    """

    def __init__(
        self,
        family: Family,
        predictors: Sequence[np.ndarray],
        weights: np.ndarray,
        is_simulated: bool = False,
    ) -> None:
        self._family, self._cells = family, np.arange(len(weights))
        self._tolerance = _SIMULATED if is_simulated else _EXACT
        predictors = [
            np.broadcast_to(p, (len(weights), p.shape[1], *weights.shape[1:])) for p in predictors
        ]
        self._all = self._used = _flattened(predictors, weights, is_simulated)
        if is_simulated and weights.shape[1] > _STATES_PER_PATH:
            self._used = _flattened(*_few_states(predictors, weights), is_simulated)

    def mean(self) -> np.ndarray:
        """Return the means (n,); NaN where PyMC says that there is none."""
        try:
            return self._average(_mean)[:, 0]
        except UndefinedMomentException:
            return np.full(len(self._cells), np.nan)
        except NotImplementedError:
            middle = self._landmarks[:, _LANDMARKS // 2]
            below, above = self._either_side(self._cells, middle, lambda gaps: gaps[..., 0], 100).T
            return middle + above - below

    def variance(self) -> np.ndarray:
        """Return the variances (n,), if the family defines its own."""
        function, means = self._function(_variance), self.mean()[:, None]
        return self._mixed(function, self._cells, means, of_all=True)[:, 0, 0]

    def shortfalls(self, levels: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """Return the means (levels, n) of the lowest shares ``levels``, given their quantiles."""
        cells = np.tile(self._cells, len(levels))
        below = self._either_side(cells, quantiles.ravel(), lambda gaps: gaps[..., 0], 3, sides=1)
        shortfalls = quantiles - below.reshape(quantiles.shape) / levels[:, None]
        # Tails too heavy for a mean have no end to integrate to.
        return np.where(np.isnan(self.mean()) & (self._family.lowest < 0), -np.inf, shortfalls)

    def error(self, y: np.ndarray) -> np.ndarray:
        """Return how far ``y`` (n,) lies above the mean."""
        return y - self.mean()

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the least values (levels, n) at which the distribution function reaches each."""
        cells, chances = (a.ravel() for a in np.meshgrid(self._cells, levels))
        results, is_open = np.zeros(len(cells)), np.ones(len(cells), bool)
        if self._family.support.is_discrete:
            # Rounding must not decide a level that the function meets exactly.
            chances, limits = chances * (1 - 1e-12), {"xatol": 0.99, "fatol": 0.0}
        else:
            # A search would never end on the atom of the dry days.
            below, at = self.cdf(self._cells, np.tile([-_TINY, 0.0], (len(self._cells), 1))).T
            is_open = (chances <= below[cells]) | (chances > at[cells])
            limits = {"fatol": self._tolerance**2 / 10}

        def excess(x: np.ndarray, cells: np.ndarray, chances: np.ndarray) -> np.ndarray:
            reached = self.cdf(cells.ravel().astype(int), x.reshape(-1, 1)).reshape(x.shape)
            return (reached - chances) / np.minimum(chances, 1 - chances)

        if is_open.any():
            args = cells[is_open], chances[is_open]
            found = elementwise.bracket_root(excess, *self._guesses(*args), args=args)
            root = elementwise.find_root(excess, found.bracket, args=args, tolerances=limits)
            is_whole = self._family.support.is_discrete
            results[is_open] = np.floor(np.max(root.bracket, axis=0)) if is_whole else root.x
        return results.reshape(len(levels), len(self._cells))

    def crps(self, y: np.ndarray) -> np.ndarray:
        """Return the continuous ranked probability scores of ``y`` (n,)."""
        scores, family = np.full(len(y), np.nan), self._family
        is_smooth = family.lowest < 0 and not family.support.is_discrete
        if is_smooth and self._used.weights.shape[1] >= _MANY_COMPONENTS:
            tolerance = min(self._tolerance, _LOOSEST_SERIES)
            ends = self._ends(tolerance)
            scores = fourier_crps(self._densities, y, ends, tolerance, holds_angles(family))
        if len(cells := np.flatnonzero(np.isnan(scores))):
            scores[cells] = self._integrated_crps(cells, y[cells]).sum(axis=1)
        return scores

    def _integrated_crps(self, cells: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._either_side(cells, y, _square)

    def _ends(self, tolerance: float) -> np.ndarray:
        """Return (n, 2) points past which the density is negligible; NaN if its tails are heavy."""
        ends, strides = self._landmarks[:, [0, -1]], np.outer(self._spread, [-0.25, 0.25])
        is_short = np.ones(ends.shape, bool)
        for growth in 2, 1, 1, 2, 2:
            ends += growth * strides * is_short
            cells = np.flatnonzero(is_short.any(axis=1))
            heights = self._densities(cells, ends[cells])[..., 0]
            is_short[cells] = heights * self._spread[cells, None] > tolerance
        return np.where(is_short, np.nan, ends)

    def cdf(self, cells: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return P(Y <= x) on some of the steps, at points (steps, m)."""
        return self._cdfs(cells, x)[..., 0]

    def _cdfs(self, cells: np.ndarray, x: np.ndarray) -> np.ndarray:
        x = np.floor(x) if self._family.support.is_discrete else x
        values = self._cumulative(cells, np.maximum(x, self._family.lowest))
        return np.where((x < self._family.lowest)[..., None], 0.0, values)

    @cached_property
    def _cumulative(self) -> Curves:
        try:
            return partial(self._mixed, self._function(_cdf))
        except NotImplementedError:
            knots = self._sample(self._used.weights[..., 0] > 1e-12)
            if self._family.support.is_discrete:
                return summed(self._densities, knots, self._family.lowest)
            return integrated(self._densities, knots, is_open=True)

    @cached_property
    def _densities(self) -> Curves:
        function, contains = self._function(_density), self._family.support.contains

        def densities(cells: np.ndarray, x: np.ndarray) -> np.ndarray:
            values = np.nan_to_num(self._mixed(function, cells, x), posinf=0.0)
            return values * contains(x)[..., None]

        return densities

    def _function(self, build: Callable) -> Callable:
        """Return a graph as a function in which steps stand for states, and components for time."""
        shapes = [*((None, p.shape[1], None) for p in self._used.predictors), (None, None, 1)]
        return numpy_function(self._family, build, shapes)

    @np.errstate(all="ignore")
    def _mixed(
        self, function: Callable, cells: np.ndarray, x: np.ndarray, of_all: bool = False
    ) -> np.ndarray:
        predictors, weights = self._all if of_all else self._used
        size = max(_VALUES_AT_ONCE // (x.shape[1] * weights.shape[1]), 1)
        results = np.empty((*x.shape, weights.shape[2]))
        for first in range(0, len(cells), size):
            some, points = cells[first : first + size], x[first : first + size, :, None]
            values = function(*(p[some] for p in predictors), points)
            mixed = values @ weights[some]
            if not np.isfinite(mixed).all():
                # A regime that cannot occur may have parameters that mean nothing.
                mixed = np.where(weights[some, None, :, 0] > 0, values, 0.0) @ weights[some]
            results[first : first + size] = mixed
        return results

    def _average(self, build: Callable, width: int = 1) -> np.ndarray:
        points = np.zeros((len(self._cells), width))
        return self._mixed(self._function(build), self._cells, points, of_all=True)[..., 0]

    @np.errstate(all="ignore")
    def _sample(self, weights: np.ndarray) -> np.ndarray:
        """Return sorted draws (n, m). They only say where to look, so the seed does not matter."""
        totals = (weights / weights.sum(axis=1, keepdims=True)).cumsum()
        targets = self._cells[:, None] + (np.arange(_LANDMARKS) + 0.5) / _LANDMARKS
        cells, picks = np.divmod(np.searchsorted(totals, targets.ravel()), weights.shape[1])
        chosen = [p[cells, :, picks].T for p in self._used.predictors]
        rng = np.random.default_rng(0)
        drawn = numpy_function(self._family, drawn_responses, chosen, rng)(*chosen)
        return np.sort(drawn.reshape(-1, _LANDMARKS))

    @cached_property
    def _landmarks(self) -> np.ndarray:
        return self._sample(self._used.weights[..., 0])

    @cached_property
    def _spread(self) -> np.ndarray:
        spread = np.ptp(self._landmarks, axis=1)
        return np.where(spread > 0, spread, 1 + np.abs(self._landmarks[:, 0]))

    def _guesses(self, cells: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return values that are likely to lie on either side of a quantile."""
        ranks = (_LANDMARKS * chances + [[-4], [4]]).astype(int).clip(0, _LANDMARKS - 1)
        lower, upper = self._landmarks[cells, ranks]
        return lower - self._spread[cells] / 16, upper + self._spread[cells] / 16

    def _either_side(
        self, cells: np.ndarray, y: np.ndarray, function: Callable, care: float = 1, sides: int = 2
    ) -> np.ndarray:
        """Integrate a ``function`` of the distribution function's distance from a step at ``y``.

        Returns the integrals (cells, sides) below ``y`` and then above it.
        """
        is_sum, widths = self._family.support.is_discrete, np.outer(self._spread[cells], [-1, 1])
        starts, is_open = np.c_[np.nextafter(y, -np.inf), y], np.ones(widths.shape, bool)
        if is_sum:
            doublings = np.ceil(np.log2(self._spread[cells] / DEGREE)).clip(0)
            starts, widths = np.c_[y - 1, y], np.outer(DEGREE * 2**doublings, [-1, 1])
        elif not self._family.lowest:
            # No panel should straddle zero, where there is often an atom.
            widths[:, 0], is_open[:, 0] = -starts[:, 0].clip(0), False

        def integrand(owners: np.ndarray, x: np.ndarray) -> np.ndarray:
            reached = self._cdfs(cells[owners // sides], x)
            return function(np.abs(reached - (owners % sides)[:, None, None]))

        kept = (array[:, :sides].ravel() for array in (starts, widths, is_open))
        panels = Panels(np.arange(len(cells) * sides), *kept)
        return integrate(integrand, panels, self._tolerance / care, is_sum, sides)


def _square(values: np.ndarray) -> np.ndarray:
    return values[..., values.shape[-1] // 2] * values[..., -1]


class CircularMixture(Mixture):
    """A mixture of angles. Nothing in it depends on where the circle is cut."""

    @cached_property
    def resultant(self) -> np.ndarray:
        """The means (n,) of ``exp(i Y)``."""
        try:
            return self._average(_resultant, 2) @ [1, 1j]
        except NotImplementedError:
            # By parts, with one integral for the cosine and one for the sine.
            def integrand(owners: np.ndarray, x: np.ndarray) -> np.ndarray:
                return np.sin(x - np.pi / 2 * (owners % 2)[:, None]) * self.cdf(owners // 2, x)

            panels = self._arcs(np.full((len(self._cells), 2), -np.pi), 2 * np.pi)
            return integrate(integrand, panels, self._tolerance / 100) @ [1, 1j] - 1

    def mean(self) -> np.ndarray:
        """Return the mean directions (n,), from -pi to pi."""
        return np.angle(self.resultant)

    def error(self, y: np.ndarray) -> np.ndarray:
        """Return the shorter turn from the mean direction to ``y`` (n,)."""
        return wrapped(y - self.mean())

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles (levels, n) on the turn that is centred on the mean direction."""
        cuts = self.mean()[:, None] - np.pi
        cells, chances = np.meshgrid(self._cells, levels)
        chances = chances + self.cdf(self._cells, cuts)[:, 0]

        def excess(x: np.ndarray, cells: np.ndarray, chances: np.ndarray) -> np.ndarray:
            return self.cdf(cells.ravel().astype(int), x.reshape(-1, 1)).reshape(x.shape) - chances

        limits = {"fatol": self._tolerance**2 / 100, "xatol": 1e-14}
        turn = cuts[cells, 0], cuts[cells, 0] + 2 * np.pi
        return elementwise.find_root(excess, turn, args=(cells, chances), tolerances=limits).x

    def _ends(self, tolerance: float) -> np.ndarray:
        return np.tile([-np.pi, np.pi], (len(self._cells), 1))

    def _integrated_crps(self, cells: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return halves of the score with distances along the circle: E d(Y, y) - E d(Y, Y') / 2.

        That is the integral of the squared probability of the half circles that leave ``y`` out.
        """

        def integrand(owners: np.ndarray, x: np.ndarray) -> np.ndarray:
            own = cells[owners // 2]
            return _square(self._cdfs(own, x + np.pi) - self._cdfs(own, x))

        panels = self._arcs(y[:, None] + [0, np.pi / 2], np.pi / 2)
        return integrate(integrand, panels, self._tolerance)

    def _arcs(self, starts: np.ndarray, width: float) -> Panels:
        count = starts.size
        return Panels(
            np.arange(count), starts.ravel(), np.full(count, width), np.zeros(count, bool)
        )

    def _cdfs(self, cells: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Count the probability from -pi, and 1 more for each whole turn."""
        turns, rest = np.divmod(x + np.pi, 2 * np.pi)
        return self._cumulative(cells, rest - np.pi) + turns[..., None]

    @cached_property
    def _cumulative(self) -> Curves:
        try:
            return partial(self._mixed, self._function(_cdf))
        except NotImplementedError:
            peaks = wrapped(self._sample(self._used.weights[..., 0] > 1e-12))
            return integrated(self._densities, np.sort(np.c_[peaks, self._ends(0)]), is_open=False)


def mixture_of(
    family: Family, predictors: Sequence[np.ndarray], place: int, weights: np.ndarray, *args: Any
) -> Mixture:
    """Return the mixture for the response at ``place``, given that its regime is not silent."""
    if family.silent.any():
        weights = (weights + _TINY) * ~family.silent[:, place, None]
        weights /= weights.sum(axis=(1, 2), keepdims=True)
    kind = CircularMixture if holds_angles(family) else Mixture
    return kind(*family.margin(predictors, place), weights, *args)
