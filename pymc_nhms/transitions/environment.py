"""How the environment of a random walk changes from site to site.

The walk's counts run from the last site down to the first, so the hidden chain is the environment
read backwards. The parameters describe it forwards, and the graphs turn it round.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.components.component import Context
from pymc_nhms.kernels.first_state import STATIONARY
from pymc_nhms.ops.first_state_op import StartLaws
from pymc_nhms.parameters.blocks import REGIME, TO_REGIME, Block, SimplexBlock
from pymc_nhms.parameters.links import Link
from pymc_nhms.transitions.transition import Transition

KINDS = "markov", "iid", "continuous"
ARCTANH = Link("arctanh", np.arctanh, np.tanh, pt.tanh)


def grid_nodes(count: int) -> np.ndarray:
    """Return evenly spaced nodes for a standard normal. More of them lie both closer and wider."""
    return 0.8 * np.sqrt(count - 1) * np.linspace(-1, 1, count)


def grid_block(name: str, count: int) -> Block:
    """Return the block that carries each regime's node into a graph."""
    return replace(Block.given(name, grid_nodes(count)[:, None, None]), row_dims=(REGIME,))


def grid_logits[A: (np.ndarray, TensorVariable)](nodes: A, correlation: A) -> A:
    """Return the logits (K, K, 1) of a standard Gaussian AR(1) among ``nodes`` (K, 1, 1)."""
    return -((nodes.transpose(1, 0, 2) - correlation * nodes) ** 2) / (2 * (1 - correlation**2))


class Environment(Transition):
    """The law of the sites of :func:`pymc_nhms.presets.random_walk`.

    Parameters
    ----------
    kind
        "markov" reports ``environment``, the matrix from each site to the one on its right. "iid"
        reports the weights under that name. "continuous" is a Gaussian AR(1) on a grid, and reports
        its ``correlation``.
    """

    def __init__(self, kind: str = "markov") -> None:
        if not isinstance(kind, str) or kind not in KINDS:
            raise ValueError(f"environment must be one of {list(KINDS)}, not {kind!r}.")
        self.kind, self.formulas, self.arguments = kind, {}, {"kind": kind}

    @property
    def graph_key(self) -> tuple:
        return type(self), self.kind

    def blocks(self, context: Context) -> list[Block]:
        count = context.regimes
        if self.kind == "continuous":
            correlation = Block.free("correlation", 1, 1, None, link=ARCTANH, row_dims=())
            return [correlation, grid_block("environment_node", count)]
        if self.kind == "iid":
            reference, labels = np.zeros(1, int), {"row_dims": (), "width_dim": REGIME}
        else:
            reference, labels = np.arange(count), {"width_dim": TO_REGIME}
        return [SimplexBlock.against(reference, "environment", count, None, **labels)]

    def graph(self, predictors: Sequence[TensorVariable], *data: TensorVariable) -> TensorVariable:
        if self.kind == "continuous":
            # A Gaussian AR(1) is the same in both directions, on the grid too.
            return grid_logits(predictors[1], pt.tanh(predictors[0]))
        count = predictors[0].type.shape[1]
        if self.kind == "iid":
            return predictors[0] + np.zeros((count, 1, 1))
        logits, columns = predictors[0], predictors[0].type.shape[2] or predictors[0].shape[2]
        rules, unused = pt.full((columns,), STATIONARY, "int64"), pt.zeros((columns, count))
        log_law = StartLaws(per_sequence=True)(logits, rules, unused).T
        # Backwards, a leads to b in proportion to law[b] * environment[b, a].
        return log_law + pt.special.log_softmax(logits, axis=1).transpose(1, 0, 2)

    def start_coefs(self, blocks: Sequence[Block], matrix: np.ndarray) -> list[np.ndarray]:
        if self.kind == "continuous":
            return [np.full((1, 1, 1), np.trace(matrix) / len(matrix)), blocks[1].fixed]
        forwards = matrix.T / matrix.sum(axis=0)[:, None]
        wanted = matrix.mean(axis=0, keepdims=True) if self.kind == "iid" else forwards
        return [blocks[0].level(blocks[0].linked(wanted))]
