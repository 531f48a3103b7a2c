"""Undoing label switching: each draw's regimes are renumbered to resemble the other draws'."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pymc_nhms.parameters.blocks import REGIME, TO_REGIME
from pymc_nhms.search.optimum import FitWarning

# With more regimes, draws move by one exchange at a time rather than by any permutation.
_MOST_PERMUTED = 5
_MOST_ROUNDS = 100
_OWN_STARTS = 2
# An R-hat above this, from at least so many draws a chain, is not chance.
_DISAGREEING, _FEWEST_DRAWS = 1.1, 50


def candidate_orders(regimes: int) -> list[np.ndarray]:
    """Return the renumberings that are tried, other than the identity."""
    if regimes <= _MOST_PERMUTED:
        return [np.array(order) for order in itertools.permutations(range(regimes))][1:]
    same = np.arange(regimes)
    pairs = itertools.combinations(same, 2)
    return [np.select([same == i, same == j], [j, i], same) for i, j in pairs]


def best_orders(
    features: np.ndarray,
    columns: Callable[[np.ndarray], np.ndarray],
    candidates: Sequence[np.ndarray],
    regimes: int,
    pivot: np.ndarray,
) -> np.ndarray:
    """Return for each draw the order (n, K) in which regime ``order[k]`` becomes k.

    This is k-means with one cluster and its own variances: draws take the
    order that brings them nearest the mean, which begins at ``pivot`` (p,). ``columns(order)`` says
    where each of the ``features`` (n, p) comes from under an order.
    """
    moves = np.array([np.arange(regimes), *candidates])
    sources = np.array([columns(order) for order in moves])
    # Features that renumbering can exchange form a group, and are scaled alike at first.
    links = np.tile(sources[0], len(sources)), sources.ravel()
    group = connected_components(coo_array((np.ones(sources.size), links)))[1]
    groups = [group == number for number in range(group.max() + 1)]
    overall = np.array([features[:, own].var() or 1.0 for own in groups])[group]

    def blur(own: np.ndarray) -> float:
        return np.sort(features[:, own]).var(axis=0).mean() / overall[own][0]

    # Many idle features can drown a telling one, so the most telling also get starts of their own.
    telling = [own for own in groups if own.sum() == regimes and np.ptp(features[:, own])]
    starts = [1 / overall, *(own / overall for own in sorted(telling, key=blur)[:_OWN_STARTS])]
    ends = [_settle(features, moves, sources, pivot, w, 1e-9 * overall) for w in starts]
    return min(ends, key=lambda end: end[1])[0]


def _settle(
    features: np.ndarray,
    moves: np.ndarray,
    sources: np.ndarray,
    mean: np.ndarray,
    weights: np.ndarray,
    floor: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Return the orders at which no draw gains by moving, and the log volume that they fill."""
    orders, is_fresh = np.tile(moves[0], (len(features), 1)), False
    for _ in range(_MOST_ROUNDS):
        best = np.argmin([(features[:, s] - mean) ** 2 @ weights for s in sources], axis=0)
        if best.any():
            features = np.take_along_axis(features, sources[best], axis=1)
            orders, is_fresh = np.take_along_axis(orders, moves[best], axis=1), False
        elif is_fresh:
            break
        else:
            mean, weights, is_fresh = features.mean(0), 1 / (features.var(0) + floor), True
    return orders, np.log(features.var(axis=0) + floor).sum()


def align_regimes(
    idata: xr.DataTree | xr.Dataset,
    dims: str | Sequence[str] = (REGIME, TO_REGIME),
    *,
    by: str | None = None,
) -> Any:
    """Undo label switching in the draws of any PyMC model.

    Every variable along ``dims`` takes part, and is renumbered. That is right when the model treats
    its regimes alike, and each regime's parameters lie along those dimensions. Logits must be
    against staying or against nothing, not against one fixed regime. It warns if the chains
    still disagree afterwards, as they do in different modes.

    Parameters
    ----------
    idata
        The result of ``pm.sample``, or a Dataset over ``chain`` and ``draw``.
    dims
        The dimensions that run over the regimes. Those that no variable has are ignored.
    by
        Regimes are numbered by the rising mean of this variable, or of its first entry for each
        regime. By default, the first variable that has just one of ``dims``.

    Returns
    -------
    A copy of ``idata`` with the ``posterior`` group renumbered.
    """
    draws: Any = idata["posterior"].to_dataset() if isinstance(idata, xr.DataTree) else idata
    wanted = [dims] if isinstance(dims, str) else list(dims)
    dims = [dim for dim in wanted if dim in draws.dims]
    if len({draws.sizes[dim] for dim in dims}) != 1:
        raise ValueError(
            f"dims must name the regimes' dimensions, of one length, not {wanted}. The draws have "
            f"{dict(draws.sizes)}; name others in the model with dims=."
        )
    regimes, shape = draws.sizes[dims[0]], (draws.sizes["chain"], draws.sizes["draw"])
    names = [name for name in draws if {*dims} & {*draws[name].dims}]
    along: dict[Any, Any] = {name: draws[name].transpose("chain", "draw", ...) for name in names}
    axes = {n: [v.dims.index(d) - 2 for d in dims if d in v.dims] for n, v in along.items()}
    choices = [name for name in along if len(axes[name]) == 1]
    if by is not None and by not in choices:
        raise ValueError(f"by must be one of {choices}, not {by!r}.")

    features = np.hstack([v.to_numpy().reshape(np.prod(shape), -1) for v in along.values()]) * 1.0
    edges = np.cumsum([0, *(v[0, 0].size for v in along.values())])
    spots = {
        name: np.arange(first, stop).reshape(along[name].shape[2:])
        for name, first, stop in zip(along, edges, edges[1:], strict=False)
    }

    def columns(order: np.ndarray) -> np.ndarray:
        return np.concatenate([_reordered(spots[n], axes[n], order).ravel() for n in along])

    finite = np.where(np.isfinite(features), features, 0.0)
    pivot = np.median(finite[: shape[1]], axis=0)
    pivot = finite[np.abs((finite - pivot) / (finite.std(axis=0) + 1e-300)).sum(axis=1).argmin()]
    orders = best_orders(finite, columns, candidate_orders(regimes), regimes, pivot)
    if choices:
        name = by or choices[0]
        levels = features[:, np.moveaxis(spots[name], axes[name][0], 0).reshape(regimes, -1)[:, 0]]
        orders = orders[:, np.take_along_axis(levels, orders, axis=1).mean(axis=0).argsort()]
    features = by_order(features, orders, lambda rows, order: rows[:, columns(order)])

    _warn_of_modes(features.reshape(*shape, -1), spots)
    moved = {
        n: v.copy(data=features[:, spots[n]].reshape(v.shape).astype(v.dtype))
        for n, v in along.items()
    }
    if not isinstance(idata, xr.DataTree):
        return draws.assign(moved)
    result = idata.copy()
    result["posterior"] = draws.assign(moved)
    return result


def _warn_of_modes(features: np.ndarray, spots: dict[Any, np.ndarray]) -> None:
    """Warn if aligned draws (chains, n, p) still differ between chains."""
    from arviz_stats.base import array_stats

    if len(features) < 2 or features.shape[1] < _FEWEST_DRAWS:
        return
    with np.errstate(all="ignore"):  # fixed entries have no R-hat
        r_hat = np.nan_to_num(array_stats.rhat(features, chain_axis=0, draw_axis=1))
    name = max(spots, key=lambda name: r_hat[spots[name]].max())
    if (worst := r_hat[spots[name]].max()) > _DISAGREEING:
        message = (
            f"The chains disagree even when aligned: R-hat is {worst:.2f} for {name}. They are in "
            "different modes, or have not mixed. Look at each chain's draws."
        )
        warnings.warn(message, FitWarning, stacklevel=3)


def by_order(
    draws: np.ndarray, orders: np.ndarray, relabel: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Apply ``relabel(draws, order)`` to each group of draws that share one of ``orders``."""
    result = np.empty_like(draws)
    distinct, group = np.unique(orders, axis=0, return_inverse=True)
    for number, order in enumerate(distinct):
        result[group == number] = relabel(draws[group == number], order)
    return result


def _reordered(array: np.ndarray, axes: Sequence[int], order: np.ndarray) -> np.ndarray:
    for axis in axes:
        array = array.take(order, axis)
    return array
