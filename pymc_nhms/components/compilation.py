"""Compiling the graph of one family or transition, with its derivative.

Graphs are free of the data and, for families, of the number of regimes. So one compilation, kept
on disk by PyTensor, serves every model that uses the same component in the same way.
"""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress
from threading import Lock
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core import event
from numba.core.dispatcher import Dispatcher
from pymc.logprob.utils import local_remove_check_parameter
from pytensor.gradient import pullback
from pytensor.graph import rewrite_graph
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Dot

from pymc_nhms.components.component import Part
from pymc_nhms.components.graph_keys import key_of
from pymc_nhms.components.second_derivatives import SecondDerivatives, second_derivatives
from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.kernels.linear import predict, predict_pullback, rows_together

_COSTLY = ("Log", "Log1p", "GammaLn", "Cos", "Sin", "Exp", "Pow", "Sqrt", "Join")
_log = logging.getLogger("pymc.nhms")


def without_checks(graph: TensorVariable) -> TensorVariable:
    """Drop PyMC's checks of parameters, which the links already keep in range."""
    return rewrite_graph(
        graph, include=(), custom_rewrite=dfs_rewriter(local_remove_check_parameter)
    )


def _simplified(graph: TensorVariable) -> TensorVariable:
    return rewrite_graph(without_checks(graph), include=["canonicalize", "stabilize"])


@dataclass(frozen=True)
class Compiled:
    """Nopython functions of (predictors..., data terms...), each returning a tuple.

    ``pullback`` also takes the value's cotangent, and returns those of the free predictors.
    ``prepare`` gives the data terms from the data, once for each data set. The
    ``second_derivatives`` take the same arguments, and are built when first asked for.
    """

    value: Callable
    pullback: Callable
    prepare: Callable
    second_derivatives: Callable[[], SecondDerivatives | None]


_compiled: dict[Hashable, Compiled] = {}


def compile_part(part: Part, data: Sequence[np.ndarray] = ()) -> Compiled:
    """Return the compiled graph of ``part``, for arrays like ``data`` (1, responses, steps)."""
    is_static = part.component.static_shapes

    def pattern(shape: tuple[int, ...], varies: bool) -> tuple[int | None, ...]:
        return *(n if is_static or n == 1 else None for n in shape[:2]), None if varies else 1

    shapes = tuple(pattern(block.index.shape, block.varies) for block in part.blocks)
    free = tuple(block.is_free for block in part.blocks)
    data_types = tuple((array.dtype.name, pattern(array.shape, True)) for array in data)

    def graph() -> tuple[list, TensorVariable]:
        predictors = [pt.tensor(dtype="float64", shape=shape) for shape in shapes]
        arrays = [pt.tensor(dtype=dtype, shape=shape) for dtype, shape in data_types]
        return [*predictors, *arrays], part.component.graph(predictors, *arrays)

    key = key_of(part.component, (shapes, data_types), graph), free
    if key not in _compiled:
        inputs, value = graph()
        predictors, arrays = inputs[: len(free)], inputs[len(free) :]
        moving = list(compress(predictors, free))
        # Threads that compile at once all take the first result, which Numba then compiles once.
        _compiled.setdefault(key, _compile(_simplified(value), predictors, moving, arrays))
    return _compiled[key]


def _compile(value: TensorVariable, predictors: list, moving: list, data: list) -> Compiled:
    statistics = []
    if _is_product_with_data(value, predictors):
        value, *statistics = value.owner.inputs
    costly = [*_costly_data_terms(value, predictors, data), *statistics]
    stand_ins = [term.type() for term in costly]
    if costly:
        value = graph_replace(value, dict(zip(costly, stand_ins, strict=True)), strict=False)
    inputs, cotangent = [*predictors, *data, *stand_ins], value.type()
    terms = interpreted(data, costly) if costly else lambda *_: ()

    def prepare(*arrays: np.ndarray) -> list[np.ndarray]:
        return [np.ascontiguousarray(array) for array in (*arrays, *terms(*arrays))]

    gradients = pullback(value, moving, cotangent, disconnected_inputs="ignore") if moving else []
    backward = nopython([*inputs, cotangent], gradients) if moving else lambda *_: ()
    whole = pt.dot(value, stand_ins[-1]) if statistics else value
    lazily = cache(partial(second_derivatives, inputs, moving, whole))
    compiled = Compiled(nopython(inputs, [value]), backward, prepare, lazily)
    return _times_statistics(compiled) if statistics else compiled


def _is_product_with_data(value: TensorVariable, predictors: list) -> bool:
    if value.owner is None or not isinstance(value.owner.op, Dot):
        return False
    return set(predictors).isdisjoint(ancestors(value.owner.inputs[1:]))


def _times_statistics(factors: Compiled) -> Compiled:
    """Multiply the value (states, Q) by the last data term (Q, steps), faster than BLAS would."""

    def value(*arguments: np.ndarray) -> tuple[np.ndarray]:
        coefs, statistics = np.ascontiguousarray(factors.value(*arguments)[0]), arguments[-1]
        product = np.empty((len(coefs), statistics.shape[1]))
        predict(rows_together(*coefs.shape), coefs, statistics, product)
        return (product,)

    def pullback(*arguments: np.ndarray) -> tuple:
        statistics, cotangent = arguments[-2:]
        d_coefs = np.zeros((len(cotangent), len(statistics)))
        predict_pullback(rows_together(*d_coefs.shape), cotangent, statistics, d_coefs)
        return factors.pullback(*arguments[:-1], d_coefs)

    return replace(factors, value=value, pullback=pullback)


def nopython(inputs: list, outputs: list) -> Callable:
    """Compile to the bare Numba function, which returns a tuple and keeps nothing between calls.

    PyTensor's wrapper would cost as much as a whole short series.
    """
    function = pytensor.function(inputs, outputs, "NUMBA", on_unused_input="ignore")
    bare, arrays = function.vm.jit_fn, [shared.get_value() for shared in function.get_shared()]
    return (lambda *arguments: bare(*arguments, *arrays)) if arrays else bare


def interpreted(inputs: Sequence[TensorVariable], outputs: Any) -> Callable:
    """Return a small graph as a function that needs no compiler and does not warn of infinities.

    PyTensor's functions hold their arguments while they run, so threads take turns.
    """
    function = pytensor.function(inputs, outputs, NUMPY_MODE, on_unused_input="ignore")
    lock = Lock()

    def call(*arguments: Any) -> Any:
        with lock, np.errstate(all="ignore"):
            return function(*arguments)

    return call


def _costly_data_terms(value: TensorVariable, predictors: list, data: list) -> list[Variable]:
    """Return the largest costly subgraphs that need only the data, such as log(y)."""
    moving, from_data, found = set(predictors), set(data), {}
    costly: set[Variable] = set()
    for node in toposort([value]):
        if moving.intersection(node.inputs):
            moving.update(node.outputs)
            found.update(dict.fromkeys(v for v in node.inputs if v in costly))
        elif from_data.intersection(node.inputs):
            from_data.update(node.outputs)
            operation = type(getattr(node.op, "scalar_op", node.op)).__name__
            if operation in _COSTLY or costly.intersection(node.inputs):
                costly.update(node.outputs)
    return list(found)


class _CompileNotice(event.Listener):
    def on_start(self, started: event.Event) -> None:
        # What is never kept on disk, such as the look-up of a BLAS routine, compiles in every run.
        dispatcher = started.data["dispatcher"]
        if isinstance(dispatcher, Dispatcher) and dispatcher.stats.cache_path:
            _say_compiling()

    def on_end(self, _: Any) -> None:
        pass


@cache
def _say_compiling() -> None:
    _log.info("Compiling this kind of model; later runs load it from disk.")


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Log one line if Numba has to compile, rather than load, something within the context."""
    with event.install_listener("numba:compile", _CompileNotice()):
        yield
