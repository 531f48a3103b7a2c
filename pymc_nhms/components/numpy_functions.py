"""Components' graphs as functions of NumPy arrays, with no wait for a compiler."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph import rewrite_graph
from pytensor.graph.replace import vectorize_graph

from pymc_nhms.components.compilation import without_checks
from pymc_nhms.components.component import Component, Part
from pymc_nhms.components.graph_keys import key_of
from pymc_nhms.distributions.graphs import INLINE, NUMPY_MODE


class _Cache(threading.local):
    """PyTensor's functions keep their arguments and generators, so threads may not share them."""

    def __init__(self) -> None:
        self.functions: dict[Hashable, tuple[Callable, list]] = {}


_cache = _Cache()


def cached_function(
    key: Hashable, build: Callable[[], tuple[list, Any]], mode: Any, rng: np.random.Generator | None
) -> Callable:
    """Compile the (inputs, outputs) of ``build`` once for ``key``, and seed it from ``rng``."""
    if key not in _cache.functions:
        inputs, outputs = build()
        function = pm.compile(inputs, outputs, mode=mode, on_unused_input="ignore")
        function.trust_input = True
        rngs = find_rng_nodes(outputs if isinstance(outputs, list) else [outputs])
        _cache.functions[key] = function, rngs
    function, rngs = _cache.functions[key]
    if rng is not None:
        reseed_rngs(rngs, rng.integers(2**63))
    return function


def _flat(graph: Any) -> Any:
    return rewrite_graph(graph, include=(), custom_rewrite=INLINE)


def numpy_function(
    component: Component,
    build: Callable[[Any, list], Any],
    arrays: Sequence[np.ndarray | tuple],
    rng: np.random.Generator | None = None,
) -> Callable:
    """Return the graph ``build(component, inputs)`` as a function of arrays like ``arrays``.

    Their last axis may change in length, unless it is 1 here and the graph is not random. A tuple
    in place of an array is its shape, with None for each length that may change.
    """
    shapes = tuple(
        a if isinstance(a, tuple) else (*a.shape[:-1], 1 if a.shape[-1] == 1 and not rng else None)
        for a in arrays
    )

    def graph() -> tuple[list, Any]:
        inputs = [pt.tensor(dtype="float64", shape=shape) for shape in shapes]
        return inputs, _flat(build(component, inputs))

    return cached_function(key_of(component, (build, shapes), graph), graph, NUMPY_MODE, rng)


def _logits(component: Component, predictors: list) -> pt.TensorVariable:
    return _flat(without_checks(component.graph(predictors)))


def _logits_by_column(component: Component, predictors: list) -> pt.TensorVariable:
    columns = {pt.tensor(shape=(*p.type.shape[:2], 1)): p[..., None] for p in predictors}
    batches = {column: p.transpose(2, 0, 1, 3) for column, p in columns.items()}
    return vectorize_graph(_logits(component, list(columns)), batches)[..., 0].transpose(1, 2, 0)


def transition_logits(part: Part, predictors: Sequence[np.ndarray]) -> np.ndarray:
    """Return a transition's logits (rows, K, n or 1) for predictors (rows, width, n or 1).

    The columns may belong to different draws of the coefficients.
    """
    if part.component.is_linear:
        return predictors[0]
    # A graph may read only the first column of a block that is constant in time.
    pairs = zip(part.blocks, predictors, strict=True)
    is_mixed = any(p.shape[2] > 1 and not block.varies for block, p in pairs)
    build = _logits_by_column if is_mixed else _logits
    with np.errstate(all="ignore"):
        return numpy_function(part.component, build, predictors)(*predictors)
