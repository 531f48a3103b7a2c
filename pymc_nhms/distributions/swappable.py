"""Data that can change after a model is built: ``pm.Data`` and ``pm.Minibatch``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.data import MinibatchOp
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor import TensorType


class _GapsAsNaN(TensorType):
    def filter(self, data: Any, strict: bool = False, allow_downcast: Any = None) -> np.ndarray:
        if isinstance(data, np.ma.MaskedArray):
            data = np.where(np.ma.getmaskarray(data), np.nan, data.data).astype(self.dtype)
        return super().filter(data, strict, allow_downcast)


def store_gaps_as_nan(variables: Sequence[Variable]) -> None:
    """Make the ``pm.Data`` behind ``variables`` hold missing values as NaN.

    ``pm.set_data`` would store a masked array, which Numba refuses.
    """
    for root in graph_inputs(variables):
        is_data = isinstance(root, SharedVariable) and isinstance(root.type, TensorType)
        if is_data and root.dtype.startswith("float"):
            root.container.type = _GapsAsNaN(root.dtype, root.type.shape)
            root.container.value = root.container.value


def refuse_minibatches(variables: Sequence[Variable], steps: int | None) -> None:
    """Raise a ValueError if the steps are rows of a minibatch. Whole sequences may be."""
    for variable in ancestors(variables):
        if variable.owner is not None and isinstance(variable.owner.op, MinibatchOp):
            rows = variable.type.shape[0]
            if None in (rows, steps) or rows == steps:
                raise ValueError(
                    "pm.Minibatch draws rows at random, which scrambles the order of time. Pass "
                    "all the rows, or draw whole sequences from an array (sequences, steps), "
                    "flatten them, and label them with sequence="
                )
