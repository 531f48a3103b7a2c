"""How the variables of any PyMC model move when its regimes are renumbered."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pymc.pytensorf import inputvars

from pymc_nhms.distributions.chains import OverDraws
from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.distributions.sampled_chain import draws_of

SAMPLE_DIMS = "chain", "draw"
_MOST_TRIALS = 5000


class Axes(NamedTuple):
    """A variable's axes that run over the regimes, counted from its last.

    ``moves`` runs over the K - 1 destinations from the regime of the first of them.
    """

    regimes: tuple[int, ...] = ()
    moves: int | None = None

    def reordered(self, array: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Return ``array`` with regime ``order[k]`` as k."""
        for axis in self.regimes:
            array = array.take(order, axis)
        if self.moves is None:
            return array
        targets = np.array([np.delete(order, origin) for origin in range(len(order))])
        array = np.moveaxis(array, (self.regimes[0], self.moves), (-2, -1))
        array = array[..., np.arange(len(order))[:, None], targets - (targets > order[:, None])]
        return np.moveaxis(array, (-2, -1), (self.regimes[0], self.moves))


class AsymmetryError(ValueError):
    """Renumbering the regimes would, or might, change the likelihood."""


def _own_sizes(values: xr.DataArray) -> dict[int, tuple[Any, int]]:
    own = [(dim, size) for dim, size in values.sizes.items() if dim not in SAMPLE_DIMS]
    return dict(enumerate(own, -len(own)))


def _readings(values: xr.DataArray, dims: Sequence[str], regimes: int) -> Iterator[Axes]:
    """Yield all that the axes could mean, beginning with what their names say."""
    sizes = _own_sizes(values)
    named = [axis for axis, (dim, _) in sizes.items() if dim in dims]
    open_axes = [a for a, (_, size) in sizes.items() if size == regimes and a not in named]
    short = [axis for axis, (_, size) in sizes.items() if size == regimes - 1 > 1]
    for count in range(len(open_axes) + 1):
        for more in itertools.combinations(open_axes, count):
            yield Axes(axes := tuple(sorted([*named, *more])))
            yield from (Axes(axes, moves) for moves in short if len(axes) == 1)


def named_axes(draws: xr.Dataset, dims: Sequence[str], regimes: int) -> dict[Any, Axes]:
    """Return the axes as the dimensions name them, unless those leave a doubt."""
    axes = {}
    for name, values in draws.items():
        axes[name], *others = _readings(values, dims, regimes)
        sizes = _own_sizes(values)
        is_unnamed = any(
            str(dim).startswith(f"{name}_dim_") and size == regimes for dim, size in sizes.values()
        )
        may_be_moves = any(
            other.regimes == axes[name].regimes
            and other.moves is not None
            # The formula interface's terms and responses are no moves.
            and not str(sizes[other.moves][0]).endswith(("_term", "response"))
            for other in others
        )
        if is_unnamed or may_be_moves:
            raise AsymmetryError(
                f"{name} has the axes {dict(sizes.values())}, of which one may run over the "
                "regimes or their moves without being named in dims. Pass model=, so that the "
                "likelihood can tell."
            )
    return {name: own for name, own in axes.items() if own.regimes}


def tested_axes(
    model: pm.Model, draws: xr.Dataset, dims: Sequence[str], regimes: int
) -> dict[Any, Axes]:
    """Return axes of the free variables along which renumbering keeps the likelihood."""
    loglik = model.datalogp
    variables = inputvars([loglik])
    function = pm.compile(variables, loglik, mode=NUMPY_MODE)
    point = [array[-1] for array in draws_of(draws, variables)]
    readings = {v.name: list(_readings(draws[v.name], dims, regimes)) for v in variables}
    # One exchange and one rotation make up every renumbering.
    same = np.arange(regimes)
    orders = [np.r_[same[1::-1], same[2:]], np.roll(same, 1)]

    def keeps(axes: Sequence[Axes], order: np.ndarray) -> bool:
        moved = (own.reordered(x, order) for own, x in zip(axes, point, strict=True))
        return bool(np.isclose(function(*moved), height, tolerance, tolerance))

    tolerance = max([1e-9, *(100 * np.finfo(x.dtype).eps for x in point if x.dtype.kind == "f")])
    with np.errstate(all="ignore"):
        height = function(*point)
        for axes in itertools.islice(itertools.product(*readings.values()), _MOST_TRIALS):
            if any(own.regimes for own in axes) and all(keeps(axes, order) for order in orders):
                found = {name: next(_readings(v, dims, regimes)) for name, v in draws.items()}
                found |= dict(zip(readings, axes, strict=True))
                return {name: own for name, own in found.items() if own.regimes}
    suspects = [name for name, own in readings.items() if len(own) > 1] or list(readings)
    raise AsymmetryError(
        f"Renumbering the regimes changes the likelihood, however the axes of {suspects} are read. "
        "The model does not treat its regimes alike, as when logits are against one fixed regime."
    )


def relabelled(
    draws: xr.Dataset, axes: Mapping[Any, Axes], orders: np.ndarray, model: pm.Model | None
) -> xr.Dataset:
    """Renumber each draw by its row of ``orders``, and recompute a model's deterministics."""
    distinct, group = np.unique(orders, axis=0, return_inverse=True)
    draws = draws.transpose(*SAMPLE_DIMS, ..., missing_dims="ignore")
    for name, own in axes.items():
        shape = [size for _, size in _own_sizes(draws[name]).values()]
        values = draws[name].to_numpy().reshape(len(orders), *shape).copy()
        for number, order in enumerate(distinct):
            values[group == number] = own.reordered(values[group == number], order)
        draws = draws.assign({name: draws[name].copy(data=values.reshape(draws[name].shape))})
    if model is None or not (derived := [v for v in model.deterministics if v.name in draws]):
        return draws
    graphs = [getattr(graph, "values", graph) for graph in model.replace_rvs_by_values(derived)]
    variables = inputvars(graphs)
    arrays = OverDraws(graphs, variables).arrays(len(orders), *draws_of(draws, variables))
    olds = [draws[variable.name] for variable in derived]
    pairs = zip(olds, arrays, strict=True)
    return draws.assign({v.name: v.copy(data=x.reshape(v.shape).copy()) for v, x in pairs})


def renumbered(model: pm.Model, draws: xr.Dataset, order: np.ndarray | None) -> xr.Dataset:
    """Return all the draws in one order, or as they are if the numbers have a meaning."""
    if order is None or (order == np.arange(len(order))).all():
        return draws
    try:
        axes = tested_axes(model, draws, ["regime", "to_regime"], len(order))
    except AsymmetryError:
        return draws
    count = draws.sizes.get("chain", 1) * draws.sizes.get("draw", 1)
    return relabelled(draws, axes, np.tile(order, (count, 1)), model)
