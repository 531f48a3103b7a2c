"""Loads the JAX versions of the Ops the first time that a graph is compiled for JAX.

PyTensor has no entry point for this, and importing JAX up front would cost every user a second.
Every route to JAX runs the rewrites tagged "jax" first, so one that changes nothing is the hook.
"""

from importlib import import_module

from pytensor.compile import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import graph_rewriter


@graph_rewriter
def load_jax_dispatch(fgraph: FunctionGraph) -> None:
    import_module("pymc_nhms.ops.jax_dispatch")


if "pymc_nhms_jax_dispatch" not in optdb:  # the module may be reloaded
    optdb.register("pymc_nhms_jax_dispatch", load_jax_dispatch, "jax", position=100)
