"""Guesses of the regimes that keep most of an optimum, and change what may be wrong with it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from pymc_nhms.chain.state_space import by_regime, to_states
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.search.collapse import OUTLIERS
from pymc_nhms.search.guesses import Guesses

# The step of a difference, as a share of an axis that matters to one row.
_NUDGE = 1e-6
# No row tells against a regime by more than this log density.
_FARTHEST = 50.0
# With fewer telling values, a regime's fit to one response has local optima of its own.
_THIN = 20
_MOST_AXES = 200


class Neighbourhood:
    """The optimum at ``point`` of one chain, which ``chain_at`` gives for any point.

    Each of the ``axes`` (n, size) moves the densities of some regimes. Every method returns
    positive weights (K, T) of the regimes, with the random numbers of ``guesses``.
    """

    def __init__(
        self,
        guesses: Guesses,
        chain_at: Callable[[np.ndarray], Chain],
        point: np.ndarray,
        axes: np.ndarray,
    ) -> None:
        self.guesses, self._chain_at, self._point, self._axes = guesses, chain_at, point, axes
        chain = chain_at(point)
        self._density, self._states = chain.log_emission.copy(), chain.smoothed()
        self.probabilities = self._by_regime(self._states)
        self.labels = self.probabilities.argmax(axis=0)

    def _by_regime(self, values: np.ndarray) -> np.ndarray:
        return by_regime(values, self.guesses.regimes)

    def same(self) -> np.ndarray:
        """Keep the regimes. Starting from them again reopens moves whose probability ran to 0."""
        return self.guesses.doubted(self.probabilities)

    def blurred(self) -> np.ndarray:
        """Let each regime reach into the rows that are nearly its own."""
        rng = self.guesses.rng
        weights = self.probabilities ** rng.choice([0.5, 0.25, 0.1])
        weights = weights * rng.exponential(size=weights.shape) + 1e-9
        return weights / weights.sum(axis=0)

    def with_stretches(self) -> np.ndarray:
        """Give some stretches of rows to one regime."""
        rng, labels = self.guesses.rng, self.labels.copy()
        score = self.guesses.smoothed(rng.random(len(labels)))
        is_given = score < np.quantile(score, rng.choice([0.03, 0.1, 0.2]))
        labels[is_given] = rng.integers(self.guesses.regimes)
        return self.guesses.from_labels(labels)

    def redivided(self) -> np.ndarray:
        """Dissolve any one regime and split any other in two, or divide two afresh."""
        rng, probabilities = self.guesses.rng, self.probabilities.copy()
        guest, host = rng.permutation(self.guesses.regimes)[:2]
        if rng.random() < 0.4:
            probabilities[host] += probabilities[guest]
        probabilities[guest] = -1.0
        labels = probabilities.argmax(axis=0)
        rows = np.flatnonzero(labels == host)
        labels[rows] = np.where(self.guesses.halves(rows), guest, host)
        return self.guesses.from_labels(labels)

    def split_and_merged(self, rank: int) -> np.ndarray:
        """Dissolve a regime that is little missed, and split one that looks like two.

        That mends the usual fault of many regimes. Low ranks are the likeliest pairs.
        """
        regimes, labels, rng = self.guesses.regimes, self.labels.copy(), self.guesses.rng
        spare = self._losses.min(axis=1).argsort()[(0, 0, 1)[rank % 3]]
        hosts = np.argsort([-strength for strength, _ in self._splits])
        host = hosts[hosts != spare][(2 * rank + 1) // 3 % (regimes - 1)]
        labels[labels == spare] = self._losses[spare].argmin()
        if len(scores := self._splits[host][1]):
            scores = uniform_filter1d(scores, rng.choice([1, 3, 5]))
            labels[self.labels == host] = np.where(scores > _best_cut(scores), spare, host)
        return self.guesses.from_labels(labels)

    @cached_property
    def thin(self) -> np.ndarray:
        """The pairs (regime, response) with few values but the commonest, as in a dry regime."""
        is_telling = []
        for values in self.guesses.levels:
            distinct, counts = np.unique(values, return_counts=True)
            is_telling.append(values != distinct[counts.argmax()])
        telling = self.probabilities @ np.transpose(is_telling)
        return np.argwhere(telling < np.minimum(_THIN, self.probabilities.sum(axis=1) / 4)[:, None])

    def widened(self, regime: int, response: int) -> np.ndarray:
        """Give a regime just the rows that lie nearest to it in one response, and more of them."""
        values, weights = self.guesses.levels[response], self.probabilities + 1e-9
        distances = np.abs(values - np.average(values, weights=weights[regime]))
        share = (distances <= np.quantile(distances, weights[regime].mean().clip(0, 1))).mean()
        share += (1 - share) * self.guesses.rng.uniform(0, 0.5)
        weights[regime] = (distances <= np.quantile(distances, share)) + 1e-9
        return weights

    @cached_property
    def _losses(self) -> np.ndarray:
        """What each regime's rows would lose in each other regime (K, K)."""
        regimes = self.guesses.regimes
        # The states in which one regime has held for as long as the chain remembers.
        density = self._density[:: (len(self._density) - 1) // (regimes - 1)]
        with np.errstate(invalid="ignore"):
            fits = self.probabilities @ np.fmax(density - density.max(axis=0), -_FARTHEST).T
        losses = fits.diagonal()[:, None] - fits
        losses[self.probabilities.sum(axis=1) < OUTLIERS + 0.5] /= _FARTHEST
        np.fill_diagonal(losses, np.inf)
        return losses

    @cached_property
    @np.errstate(all="ignore")
    def _splits(self) -> list[tuple[float, np.ndarray]]:
        """For each regime, the most telling of its rows' scores, and how far it is from chance.

        A score is a derivative of the log density. Within a regime that is really one, it is
        uncorrelated from row to row, and has one mode.
        """
        regimes = self.guesses.regimes
        within = self._states / to_states(self.probabilities, len(self._states))
        splits = [(-np.inf, np.empty(0))] * regimes
        for axis in self._axes[:: len(self._axes) // _MOST_AXES + 1]:
            change = self._chain_at(self._point + _NUDGE * axis).log_emission - self._density
            scores = self._by_regime(np.nan_to_num(within * change, posinf=0, neginf=0))
            for regime in np.flatnonzero(scores.any(axis=1)):
                own = scores[regime, self.labels == regime]
                if len(own) > 3 and (strength := _unlike_chance(own)) > splits[regime][0]:
                    splits[regime] = strength, own
        return splits


def _unlike_chance(scores: np.ndarray) -> float:
    """Return the evidence, in standard errors, that scores persist or have two modes."""
    z = (scores - scores.mean()) / scores.std()
    # The kurtosis is never under the squared skewness plus 1, and is that for just two values.
    two_modes = ((z**3).mean() ** 2 + 3 - (z**4).mean()) * np.sqrt(len(z) / 24)
    return max(z[1:] @ z[:-1] / np.sqrt(len(z)), two_modes)


def _best_cut(values: np.ndarray) -> float:
    """Return the value that parts the two groups with the least sum of squares."""
    ordered = np.sort(values)
    below = np.arange(1, len(values))
    sums = np.cumsum(ordered - ordered.mean())[:-1]
    return ordered[(sums**2 / (below * below[::-1])).argmax()]
