"""Starting values: guess which regime each row is in, then estimate as if that were known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from pymc_nhms.model.families.estimates import regress
from pymc_nhms.model.problem import Problem


class Starts:
    """Makes varied starts for one problem. Nothing here depends on the data's units."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.regimes = problem, rng, problem.spec.regimes
        levels, residuals = [], []
        for part, (y, observed) in zip(problem.spec.emissions, problem.responses, strict=True):
            main = part.blocks[0]
            for values, seen in zip(part.component.working(y[0]), observed[0], strict=True):
                fitted, matrix = values[seen].mean(), problem.matrix(main)
                if matrix is not None and not main.is_constant:
                    fitted = regress(main, matrix, values, seen[None] / seen.sum())[0] @ matrix
                levels.append(_standardised(values, seen))
                residuals.append(_standardised(values - fitted, seen))
        self.levels, self.residuals = np.array(levels), np.array(residuals)
        blocks = [block for part in problem.spec.parts for block in part.blocks]
        matrices = {id(m): m for m in map(problem.matrix, blocks) if m is not None}
        self.terms = [row for matrix in matrices.values() for row in matrix if np.ptp(row) > 0]
        self._scores = [self._level, self._size, self._residual, self._time]
        self._scores += [self._term, self._slope] if self.terms else []
        self._is_left_to_right = not np.tril(problem.spec.possible_moves, -1).any()
        self._has_change_points = self._is_left_to_right and len(problem.rules) == 1
        if self._has_change_points:
            self._scores = [self._progress]

    def fresh(self, number: int) -> np.ndarray:
        """Return a start from the data alone. Numbers take the ways of guessing in turn."""
        if self._has_change_points:
            return self.from_labels(self._cut(self._progress(), self.regimes))
        lap, way = divmod(number, len(self._scores) + 1)
        labels = self._cut(self._scores[way - 1](), self.regimes) if way else self._by_nearest()
        return self.from_labels(labels, shuffled=lap > 0)

    def near(self, smoothed: np.ndarray) -> np.ndarray:
        """Return a start that keeps part of an optimum, from its ``smoothed`` probabilities (S, T).

        One regime is dissolved and another split in two, or two are divided afresh.
        """
        chances = self.problem.spec.by_regime(smoothed)
        guest, host = self.rng.permutation(self.regimes)[:2]
        if self.rng.random() < 0.4:
            chances[host] += chances[guest]
        chances[guest] = -1.0
        labels = chances.argmax(axis=0)
        rows = np.flatnonzero(labels == host)
        score = self._one_of(self._scores)()
        labels[rows] = np.where(self._cut(score[rows], 2), guest, host)
        return self.from_labels(labels)

    def from_labels(self, labels: np.ndarray, shuffled: bool = False) -> np.ndarray:
        """Return a start from a regime for each step.

        Starts are ``shuffled`` because constraints can give each regime's number a meaning. Those
        of a left-to-right chain are put in order of time instead.
        """
        if self._is_left_to_right:
            rows = np.bincount(labels, minlength=self.regimes)
            when = np.bincount(labels, self._progress(), self.regimes) / np.maximum(rows, 1)
            labels = when.argsort().argsort()[labels]
        elif shuffled:
            labels = self.rng.permutation(self.regimes)[labels]
        doubt = self._one_of([1e-3, 0.02, 0.1])
        return self.from_weights(
            (labels == np.arange(self.regimes)[:, None]) + doubt / self.regimes
        )

    def from_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return the coefficients that suit positive ``weights`` (K, T) of the regimes."""
        problem, spec = self.problem, self.problem.spec
        parts: dict[str, np.ndarray] = {}
        for part, (y, observed) in zip(spec.emissions, problem.responses, strict=True):
            matrices = [problem.matrix(block) for block in part.blocks]
            coefs = part.component.start_coefs(part.blocks, matrices, y[0], observed[0], weights)
            parts |= {block.name: c for block, c in zip(part.blocks, coefs, strict=True)}
        moves = weights[:, :-1] @ weights[:, 1:].T + 1
        stickiness = self._one_of([0.0, 0.5, 0.8])
        matrix = (1 - stickiness) * moves / moves.sum(axis=1, keepdims=True)
        blocks = spec.transition.blocks
        coefs = spec.transition.component.start_coefs(
            blocks, matrix + stickiness * np.eye(len(matrix))
        )
        parts |= {block.name: c for block, c in zip(blocks, coefs, strict=True)}
        if spec.initial.block is not None:
            parts["initial"] = spec.initial.block.fixed
        return spec.layout.join(parts)

    def _one_of(self, options: Sequence | np.ndarray) -> Any:
        return options[int(self.rng.integers(len(options)))]

    def _mix(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean over responses, or one of them."""
        is_mean = len(rows) > 1 and self.rng.random() < 0.6
        return rows.mean(axis=0) if is_mean else self._one_of(rows)

    def _smooth(self, score: np.ndarray) -> np.ndarray:
        window = min(self._one_of([1, 1, 3, 5, 11, 31]), len(score) // 8 + 1)
        return uniform_filter1d(score, window) if window > 1 else score

    def _cut(self, score: np.ndarray, groups: int) -> np.ndarray:
        """Split the steps at random quantiles of ``score``."""
        shares = self.rng.dirichlet([self._one_of([0.7, 3.0, 20.0])] * groups)
        edges = (0.94 * shares + 0.06 / groups).cumsum()[:-1] * len(score)
        labels = np.empty(len(score), int)
        labels[np.argsort(score, kind="stable")] = np.searchsorted(edges, np.arange(len(score)))
        return labels

    def _level(self) -> np.ndarray:
        return self._smooth(self._mix(self.levels))

    def _residual(self) -> np.ndarray:
        return self._smooth(self._mix(self.residuals))

    def _size(self) -> np.ndarray:
        return self._smooth(self._mix(np.abs(self.residuals)))

    def _term(self) -> np.ndarray:
        return self._one_of(self.terms)

    def _slope(self) -> np.ndarray:
        term = self._term()
        return self._smooth(self._mix(self.residuals) * (term - term.mean()))

    def _progress(self) -> np.ndarray:
        steps = self.problem.steps
        taken = np.arange(len(steps)) - np.repeat(steps.starts, steps.lengths)
        return taken / np.repeat(steps.lengths, steps.lengths)

    def _time(self) -> np.ndarray:
        steps = self.problem.steps
        if self.rng.random() < 0.5:
            return self._progress()
        return uniform_filter1d(self.rng.random(len(steps)), len(steps) // 20 + 2)

    def _by_nearest(self) -> np.ndarray:
        """Assign each step to the nearest of some steps that lie far apart, as k-means++ does."""
        points = self.residuals if self.rng.random() < 0.5 else self.levels
        distances, nearest = [], np.ones(points.shape[1])
        for _ in range(self.regimes):
            reach = np.cumsum(nearest + 1e-12)
            chosen = reach.searchsorted(self.rng.random() * reach[-1])
            distances.append(((points - points[:, chosen, None]) ** 2).sum(axis=0))
            nearest = np.min(distances, axis=0)
        return np.argmin(distances, axis=0)


def _standardised(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    scores = np.where(seen, values - values[seen].mean(), 0.0) / (values[seen].std() or 1.0)
    # Rounded, so that rounding error in other units does not break ties differently.
    return scores.round(7)
