"""Compiling the graph of one family or transition, with its derivative.

Graphs are free of the data and, for families, of the number of regimes. So one compilation, kept
on disk by PyTensor, serves every model that uses the same component in the same way.
"""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core import event
from pymc.logprob.utils import local_remove_check_parameter
from pytensor.gradient import pullback
from pytensor.graph import rewrite_graph
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Dot

from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.kernels.linear import predict, predict_pullback, rows_together
from pymc_nhms.model.component import Part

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
    ``prepare`` gives the data terms from the data, once for each data set.
    """

    value: Callable
    pullback: Callable
    prepare: Callable


_compiled: dict[Hashable, Compiled] = {}


def compile_part(part: Part, data: Sequence[np.ndarray] = ()) -> Compiled:
    """Return the compiled graph of ``part``, for arrays like ``data`` (1, responses, steps)."""
    is_static = part.component.static_shapes

    def pattern(shape: tuple[int, ...], varies: bool) -> tuple[int | None, ...]:
        return *(n if is_static or n == 1 else None for n in shape[:2]), None if varies else 1

    shapes = tuple(pattern(block.index.shape, block.varies) for block in part.blocks)
    free = tuple(block.is_free for block in part.blocks)
    data_types = tuple((array.dtype.name, pattern(array.shape, True)) for array in data)
    key = part.component.graph_key, shapes, free, data_types
    if key not in _compiled:
        predictors = [pt.tensor(dtype="float64", shape=shape) for shape in shapes]
        inputs = [pt.tensor(dtype=dtype, shape=shape) for dtype, shape in data_types]
        value = _simplified(part.component.graph(predictors, *inputs))
        moving = [predictor for predictor, is_free in zip(predictors, free, strict=True) if is_free]
        _compiled[key] = _compile(value, predictors, moving, inputs)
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
    terms = (
        pytensor.function(data, costly, NUMPY_MODE, on_unused_input="ignore") if costly else None
    )

    def prepare(*arrays: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return [np.ascontiguousarray(a) for a in (*arrays, *(terms(*arrays) if terms else ()))]

    gradients = pullback(value, moving, cotangent, disconnected_inputs="ignore") if moving else []
    backward = nopython([*inputs, cotangent], gradients) if moving else lambda *_: ()
    compiled = Compiled(nopython(inputs, [value]), backward, prepare)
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

    return Compiled(value, pullback, factors.prepare)


def nopython(inputs: list, outputs: list) -> Callable:
    """Compile to the bare Numba function, which returns a tuple and keeps nothing between calls.

    PyTensor's wrapper would cost as much as a whole short series.
    """
    function = pytensor.function(inputs, outputs, "NUMBA", on_unused_input="ignore")
    bare, arrays = function.vm.jit_fn, [shared.get_value() for shared in function.get_shared()]
    return (lambda *arguments: bare(*arguments, *arrays)) if arrays else bare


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
    def on_start(self, _: Any) -> None:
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
