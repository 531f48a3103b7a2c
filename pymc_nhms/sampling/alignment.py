"""Undoing label switching: each draw's regimes are renumbered to resemble the other draws'."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.pytensorf import inputvars
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.distributions.sampled_chain import draws_of, posterior_draws, snapshot
from pymc_nhms.parameters.blocks import REGIME, TO_REGIME
from pymc_nhms.sampling.relabelling import SAMPLE_DIMS, Axes, named_axes, relabelled, tested_axes
from pymc_nhms.search.optimum import FitWarning

# With more regimes, draws move by one exchange at a time rather than by any permutation.
_MOST_PERMUTED = 5
_MOST_ROUNDS = 100
_OWN_STARTS = 2
_MOST_DRAWS_AGREE = 2 / 3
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
    model: pm.Model | None = None,
) -> Any:
    """Undo label switching in the draws of any PyMC model.

    The model must treat its regimes alike. Given the model, the likelihood shows how each variable
    moves, named axes or not, and is never changed. Without it, the variables along ``dims`` move,
    and one with any other axis that may run over regimes or moves is refused. It warns if the
    chains still disagree afterwards, as they do in different modes.

    Parameters
    ----------
    idata
        The result of ``pm.sample``, or a Dataset over ``chain`` and ``draw``.
    dims
        The dimensions that run over the regimes. Those that no variable has are ignored.
    by
        Regimes are numbered by the rising mean of this variable, or of its first entry for each
        regime. By default, the first variable that has just one of ``dims``; but regimes with
        names keep the meaning that the priors, or else most of the draws, give them.
    model
        By default the model in context, if there is one.

    Returns
    -------
    A copy of ``idata`` with the ``posterior`` group renumbered.
    """
    draws: Any = posterior_draws(idata).transpose(*SAMPLE_DIMS, ...)
    wanted = [dims] if isinstance(dims, str) else list(dims)
    dims = [dim for dim in wanted if dim in draws.dims]
    if len({draws.sizes[dim] for dim in dims}) != 1:
        raise ValueError(
            f"dims must name the regimes' dimensions, of one length, not {wanted}. The draws have "
            f"{dict(draws.sizes)}; name others in the model with dims=."
        )
    regimes, shape = draws.sizes[dims[0]], (draws.sizes["chain"], draws.sizes["draw"])
    if (model := model or pm.Model.get_context(error_if_none=False)) is None:
        axes = named_axes(draws, dims, regimes)
    else:
        axes = tested_axes(model := snapshot(model), draws, dims, regimes)
    along = {name: draws[name] for name in axes}
    choices = [name for name in along if len(axes[name].regimes) == 1]
    if by is not None and by not in choices:
        raise ValueError(f"by must be one of {choices}, not {by!r}.")

    features = np.hstack([v.to_numpy().reshape(np.prod(shape), -1) for v in along.values()]) * 1.0
    edges = np.cumsum([0, *(v[0, 0].size for v in along.values())])
    spots = {
        name: np.arange(first, stop).reshape(along[name].shape[2:])
        for name, first, stop in zip(along, edges, edges[1:], strict=False)
    }

    def columns(order: np.ndarray) -> np.ndarray:
        return np.concatenate([axes[n].reordered(spots[n], order).ravel() for n in along])

    finite = np.where(np.isfinite(features), features, 0.0)
    pivot = np.median(finite[: shape[1]], axis=0)
    pivot = finite[np.abs((finite - pivot) / (finite.std(axis=0) + 1e-300)).sum(axis=1).argmin()]
    orders = best_orders(finite, columns, candidate_orders(regimes), regimes, pivot)
    if by is None and draws[dims[0]].dtype.kind in "OUST":
        orders = orders[:, _order_of_names(draws, axes, orders, model)]
    elif choices:
        name = by or choices[0]
        firsts = np.moveaxis(spots[name], axes[name].regimes[0], 0).reshape(regimes, -1)[:, 0]
        levels = np.take_along_axis(features[:, firsts], orders, axis=1)
        orders = orders[:, levels.mean(axis=0).argsort()]
    draws = relabelled(draws, axes, orders, model)

    moved = [draws[name].to_numpy().reshape(*shape, -1) for name in along]
    _warn_of_modes(np.concatenate(moved, axis=2) * 1.0, spots)
    if not isinstance(idata, xr.DataTree):
        return draws
    result = idata.copy()
    result["posterior"] = draws
    return result


def _order_of_names(
    draws: xr.Dataset, axes: dict[Any, Axes], orders: np.ndarray, model: pm.Model | None
) -> np.ndarray:
    """Return the order of the aligned regimes under which their names keep their meaning."""
    # Each of these leaves some of the draws as they are.
    choices, counts = np.unique(orders.argsort(axis=1), axis=0, return_counts=True)
    if model is not None:
        variables = inputvars([model.varlogp])
        function = pm.compile(variables, model.varlogp, mode=NUMPY_MODE)
        some = draws.isel(draw=[-1])
        lasts = orders.reshape(draws.sizes["chain"], -1, orders.shape[1])[:, -1]
        moved = (draws_of(relabelled(some, axes, lasts[:, o], None), variables) for o in choices)
        priors = np.array([sum(map(function, *arrays)) for arrays in moved])
        counts = counts * np.isclose(priors, priors.max())
    elif counts.max() < _MOST_DRAWS_AGREE * len(orders):
        raise ValueError(
            f"The draws of {next(iter(axes))} disagree on what the regimes' names mean. Pass by=, "
            "a variable that rises from the first name to the last, or model=."
        )
    return choices[counts.argmax()]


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
