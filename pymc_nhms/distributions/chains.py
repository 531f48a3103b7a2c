"""Finding the hidden chains of a model, and running them for many draws at once."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.xtensor.type import XTensorType, as_xtensor

from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.kernels.chain import Chain
from pymc_nhms.ops.forward_op import Forward


def forward_passes(logp: Variable) -> list[Apply]:
    """Return the forward passes in a graph."""
    return [node for node in toposort([logp]) if isinstance(node.op, Forward)]


def forward_nodes(model: pm.Model, variables: Sequence[Variable]) -> dict[str, Apply]:
    """Return by name the forward pass of each variable whose log-probability has just one."""
    nodes = {}
    for variable, logp in zip(variables, model.logp(variables, sum=False), strict=True):
        if len(found := forward_passes(logp)) == 1:
            nodes[variable.name] = found[0]
    return nodes


class OverDraws:
    """Graphs as a function of draws of their ``inputs``, run on NumPy."""

    def __init__(self, outputs: Sequence[Variable], inputs: Sequence[Variable]) -> None:
        plain = [pt.tensor(dtype=v.dtype, shape=v.type.shape) for v in inputs]
        batched = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs]
        # The variables of pymc.dims have named axes, which take no axis of draws.
        stand_ins = {
            v: as_xtensor(x, v.type.dims) if isinstance(v.type, XTensorType) else x
            for v, x in zip(inputs, plain, strict=True)
        }
        self._ndims = [output.ndim for output in outputs]
        outputs = rewrite_graph(clone_replace(outputs, stand_ins), include=["lower_xtensor"])
        outputs = vectorize_graph(outputs, dict(zip(plain, batched, strict=True)))
        self._compile = partial(compile_graph, batched, outputs, on_unused_input="ignore")
        self._function, self._is_compiled = self._compile(mode=NUMPY_MODE), False

    def compile_loops(self) -> None:
        """Compile the graph after all, if NumPy has no vectorised form for some of it."""
        nodes = self._function.maker.fgraph.apply_nodes
        if not self._is_compiled and any(map(_loops_in_python, nodes)):
            self._function, self._is_compiled = self._compile(), True

    def arrays(self, count: int, *values: np.ndarray) -> list[np.ndarray]:
        """Return the outputs, each with a first axis of ``count`` draws."""
        with np.errstate(all="ignore"):  # as in compiled code, where log(0) is no event
            arrays = self._function(*values)
        return [
            np.broadcast_to(array, (count, *array.shape[array.ndim - ndim :]))
            for array, ndim in zip(arrays, self._ndims, strict=True)
        ]


class ChainOfDraws(OverDraws):
    """A forward pass as a function of draws of its ``inputs``."""

    def __init__(self, node: Apply, inputs: Sequence[Variable]) -> None:
        super().__init__(node.inputs, inputs)
        self._node = node

    def __call__(self, count: int, *values: np.ndarray) -> Chain:
        """Return one chain, in which ``count`` draws lie end to end as sequences."""
        emission, transition, initial, starts = self.arrays(count, *values)
        (states, regimes), steps = transition.shape[1:3], emission.shape[2]
        moves = transition[0]
        if count > 1:
            moves = np.moveaxis(transition.reshape(count, states, regimes, -1), 0, 2)
            moves = np.broadcast_to(moves, (*moves.shape[:3], steps)).reshape(states, regimes, -1)
        return Chain(
            emission.swapaxes(0, 1).reshape(states, -1),
            moves,
            initial.reshape(-1, states),
            (starts + steps * np.arange(count)[:, None]).ravel(),
            self._node.op.normalise,
        )


def _loops_in_python(node: Apply) -> bool:
    match node.op:
        case Blockwise(core_op=core):
            return not (node.op.gufunc_spec or getattr(core, "gufunc_spec", None))
        case Elemwise():
            return not node.op.nfunc_spec and not hasattr(node.tag, "ufunc")
    return isinstance(node.op, HasInnerGraph)
