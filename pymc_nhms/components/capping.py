"""Coordinates without a wall, for a parameter whose upper limit depends on others.

A GARCH's beta must keep its persistence under 1. Optimisers and samplers therefore move the logit
of the share that beta has of its cap, in place of its own.
"""

from collections.abc import Callable, Hashable

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.components.compilation import nopython
from pymc_nhms.components.component import Part
from pymc_nhms.components.graph_keys import key_of
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.parameters.layout import Layout

_functions: dict[Hashable, Callable] = {}


def capped_block(part: Part) -> Block | None:
    """Return a part's capped block, if it has one whose entries are all free and distinct."""
    if part.component.capped is None:
        return None
    block = part.blocks[part.component.capped]
    return block if len(np.unique(block.index[block.index >= 0])) == block.index.size else None


def from_share(share: TensorVariable, cap: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """Return the parameter's logit from its share's, and the log of that map's slope."""
    log_value = pt.log(cap) - pt.softplus(-share)
    log_rest = pt.log1mexp(log_value)
    return log_value - log_rest, -pt.softplus(share) - log_rest


def to_share(logit: TensorVariable, cap: TensorVariable) -> TensorVariable:
    """Undo :func:`from_share`."""
    value = pt.sigmoid(logit)
    return pt.log(value) - pt.log(pt.maximum(cap - value, 1e-15))


class Capping:
    """Those coordinates for one part, on vectors of coefficients."""

    def __init__(self, part: Part, layout: Layout) -> None:
        block, places = capped_block(part), layout.split(np.arange(layout.size))
        assert block is not None
        #: The first term's coefficients (blocks, n), and those of the capped block alone.
        self.inputs = np.array([places[b.name][..., 0].ravel() for b in part.blocks])
        self.own = places[block.name].ravel()

        def graph() -> tuple[list, TensorVariable]:
            linked = pt.tensor(shape=(len(part.blocks), None))
            return [linked], part.component.cap([linked[n] for n in range(len(part.blocks))])

        if (key := key_of(part.component, Capping, graph)) not in _functions:
            [linked], cap = graph()
            own = linked[part.component.capped]
            logit = from_share(own, cap)[0]
            outputs = [logit, pt.grad(logit.sum(), linked), to_share(own, cap)]
            _functions[key] = nopython([linked], outputs)
        self._function = _functions[key]

    def to_coefs(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients, and the slopes (blocks, n) of the capped ones in ``inputs``."""
        coefs = point.copy()
        coefs[self.own], slopes, _ = self._function(point[self.inputs])
        return coefs, slopes

    def to_point(self, coefs: np.ndarray) -> np.ndarray:
        """Undo :meth:`to_coefs`."""
        point = coefs.copy()
        point[self.own] = self._function(coefs[self.inputs])[2]
        return point
