"""Clustering rows, for a guess of many regimes at once."""

import numpy as np

# Centres that are drawn for each one that is kept.
_SPARE = 4


def far_apart(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Label ``points`` (n, T) by the nearest of ``count`` that lie far apart, as k-means++ does."""
    labels, nearest = np.zeros(points.shape[1], int), np.full(points.shape[1], np.inf)
    for label in range(count):
        reach = np.cumsum(nearest + 1e-12 if label else np.ones(len(nearest)))
        chosen = reach.searchsorted(rng.random() * reach[-1])
        distances = ((points - points[:, chosen, None]) ** 2).sum(axis=0)
        labels[distances < nearest], nearest = label, np.minimum(nearest, distances)
    return labels


def clustered(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Label ``points`` (n, T) with ``count`` clusters, by merging more of them as Ward's rule does.

    With just ``count`` random centres, some cluster nearly always gets two and another none.
    """
    _, labels = np.unique(far_apart(points, _SPARE * count, rng), return_inverse=True)
    sizes = np.bincount(labels).astype(float)
    sums = np.array([np.bincount(labels, values) for values in points])
    while len(sizes) > count:
        costs = _squared_distances(sums / sizes, sums / sizes) / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        kept, merged = np.unravel_index(costs.argmin(), costs.shape)
        sums[:, kept], sizes[kept] = sums[:, kept] + sums[:, merged], sizes[kept] + sizes[merged]
        sums, sizes = np.delete(sums, merged, axis=1), np.delete(sizes, merged)
    return _squared_distances(sums / sizes, points).argmin(axis=0)


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first**2).sum(axis=0)[:, None] - 2 * first.T @ second + (second**2).sum(axis=0)
