"""Users' data and options, checked and put in the form of ``Inputs``."""

from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from pymc_nhms.distributions.graphs import current_shape, current_value, require

_INTERLEAVED = (
    "sequence returns to an earlier label{}; sort the rows so that each sequence is in one piece"
)


def first_row(flags: np.ndarray | None) -> int | None:
    """Return the first row in which any flag is set."""
    return None if flags is None or not flags.any() else int(np.argwhere(flags)[0, 0])


def as_data(values: Any, argument: str) -> TensorVariable:
    """Return a tensor with at least one axis, in which missing entries are NaN."""
    if not isinstance(values, Variable):
        try:
            if isinstance(values, pd.Series | pd.DataFrame) and values.isna().to_numpy().any():
                values = values.where(values.notna()).astype("float64")
            values = np.ma.asarray(values)
            if values.dtype.kind in "Mmc":
                raise TypeError(f"it holds {values.dtype}")
            whole = values.dtype.kind in "iub" and not np.ma.is_masked(values)
            values = values.astype("int64" if whole else "float64").filled(0 if whole else np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{argument} must be an array of numbers: {error}") from None
    tensor = pt.as_tensor(values)
    if tensor.ndim == 0:
        raise ValueError(f"{argument} must have one row for each step, but is a single number")
    if (known := current_value(tensor)) is not None and (
        row := first_row(np.isinf(known))
    ) is not None:
        raise ValueError(f"{argument} holds {known[row]} in row {row}; use NaN for a missing value")
    return tensor


def as_matrix(rows: Any) -> TensorVariable:
    """Return a tensor, also from nested lists that hold variables."""
    is_nested = isinstance(rows, list | tuple) and any(isinstance(r, list | tuple) for r in rows)
    return pt.stack([as_matrix(row) for row in rows]) if is_nested else pt.as_tensor(rows)


def sequence_starts(sequence: Any) -> tuple[TensorVariable, TensorVariable]:
    """Return the first row (n,) of each run of equal labels, and the number of rows."""
    if np.ndim(sequence) != 1:
        raise ValueError("sequence must be a vector, with one label for each row")
    if not isinstance(sequence, Variable):
        sequence = pd.factorize(np.asarray(sequence))[0]
        if (row := first_row(sequence < 0)) is not None:
            raise ValueError(f"sequence has no label in row {row}")
    labels = pt.as_tensor(sequence)
    changes = pt.neq(labels[1:], labels[:-1]).nonzero()[0] + 1
    starts = pt.concatenate([np.zeros(1, "int64"), changes])
    known, known_starts = current_value(labels), current_value(starts)
    if known is not None and known_starts is not None:
        if (run := first_row(pd.Index(known[known_starts]).duplicated())) is not None:
            raise ValueError(_INTERLEAVED.format(f" in row {known_starts[run]}"))
        if not isinstance(sequence, Variable):
            return pt.as_tensor(known_starts), pt.as_tensor(np.int64(len(known)))
    # pm.set_data can bring other labels.
    runs = pt.sort(labels[starts])
    return require(starts, pt.neq(runs[1:], runs[:-1]), _INTERLEAVED.format("")), labels.shape[0]


def sequence_labels(starts: TensorVariable) -> TensorVariable:
    """Return the variable of labels from which :func:`sequence_starts` made ``starts``."""
    unchecked = starts.owner.inputs[0]
    changes = [node for node in toposort([unchecked]) if node.op == pt.neq][-1]
    return changes.inputs[0].owner.inputs[0]


def as_presample(presample: Any, n_sequences: int | None, is_panel: bool) -> TensorVariable:
    """Return the presample as (n, lags, *event), with all but n static."""
    presample = as_data(presample, "presample")
    shape = current_shape(presample)
    if not is_panel:
        presample, shape = presample[None], (1, *shape)
    elif len(shape) < 2 or len({shape[0], n_sequences} - {None}) > 1:
        raise ValueError(
            f"with sequence=, presample must have shape (sequences, lags, ...), with a row for "
            f"each of the {n_sequences} sequences in order of appearance; got {shape}"
        )
    if None in shape[1:]:
        raise ValueError("the number of lags in presample must be known; use pt.specify_shape")
    return pt.specify_shape(presample, (None, *shape[1:]))


def check_dates(observed: Any, sequence: Any) -> None:
    """Raise a ValueError if the observations are indexed by dates that do not rise."""
    dates = getattr(observed, "index", None)
    if isinstance(dates, pd.DatetimeIndex | pd.PeriodIndex):
        starts = [0] if sequence is None else current_value(sequence_starts(sequence)[0])
        backwards = np.r_[False, dates[1:] <= dates[:-1]]
        backwards[slice(None) if starts is None else starts] = False
        if (row := first_row(backwards)) is not None:
            raise ValueError(
                f"row {row} of observed is dated {dates[row]}, which is not after the row before. "
                "Sort all the data oldest first, and separate series with sequence="
            )


def check_same_order(observed: Any, argument: str, values: Any) -> None:
    """Raise a ValueError if pandas ``values`` have the rows of ``observed`` in another order."""
    for table in values if isinstance(values, tuple) else [values]:
        rows, own = (getattr(x, "index", None) for x in (observed, table))
        if not (isinstance(rows, pd.Index) and isinstance(own, pd.Index)) or rows.equals(own):
            continue
        if len(rows) == len(own) and rows.isin(own).all() and own.isin(rows).all():
            raise ValueError(
                f"{argument} has the index of observed in another order, but rows are matched by "
                "position. Sort them alike, or pass .to_numpy() if the order is meant"
            )


def agree(first: tuple, second: tuple) -> bool:
    """Tell whether two shapes, with None for unknown lengths, can be the same."""
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )
