"""Checks of the observations, made as their variable joins a model."""

import logging
from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.arguments import first_row
from pymc_nhms.distributions.emission_density import PARTLY_MISSING, has_marginals, partly_missing
from pymc_nhms.distributions.graphs import current_value
from pymc_nhms.distributions.one_step_terms import NO_RESTART
from pymc_nhms.distributions.series import Rows, has_gaps
from pymc_nhms.distributions.support import support_of

_TELLING_CHANGES = 10

_log = logging.getLogger("pymc.nhms")


def check_observed(
    observed: TensorVariable, emission: TensorVariable, covariates: Sequence[TensorVariable]
) -> None:
    """Raise now, with the row, for what the likelihood would refuse later."""
    missing = pt.isnan(observed)
    if (never := current_value(missing.all(axis=0))) is not None and never.any():
        where = f" in column {first_row(never)}" if never.ndim else ""
        raise ValueError(f"observed has only missing values{where}; leave it out")
    if emission.owner.op.ndim_supp and not has_marginals(emission):
        _refuse(partly_missing(emission, missing), PARTLY_MISSING)
    if emission.dtype in discrete_dtypes:
        _refuse(observed > pt.floor(observed), "a discrete emission needs whole numbers")
    if (values := current_value(observed)) is None:
        return
    if (support := support_of(emission)) is not None:
        with np.errstate(invalid="ignore"):
            outside = ~np.isnan(values) & ~support.contains(values)
        if (row := first_row(outside)) is not None:
            raise ValueError(
                f"row {row} of observed is {values[outside][0]:g}, but the emission needs "
                f"{support.description}. {support.advice(values[outside][0])}Use NaN for a "
                "missing value"
            )
    for covariate in map(current_value, covariates):
        if covariate is not None and _shares_a_column(covariate, values):
            raise ValueError(
                "a covariate is the observed series itself, and row t of a covariate leads into "
                "step t. Use the series' lags instead, through presample="
            )


def _shares_a_column(covariate: np.ndarray, values: np.ndarray) -> bool:
    columns = covariate.reshape(len(covariate), -1).T
    for response in values.reshape(len(values), -1).T:
        seen = ~np.isnan(response)
        # A few rows can be equal by chance.
        is_telling = np.count_nonzero(np.diff(response[seen])) >= _TELLING_CHANGES
        if is_telling and any(np.array_equal(x[seen], response[seen]) for x in columns):
            return True
    return False


def _refuse(flags: TensorVariable, message: str) -> None:
    if (row := first_row(current_value(flags))) is not None:
        raise ValueError(f"row {row} of observed: {message}")


def check_rows(name: str | None, rows: Rows | None, may_restart: bool) -> None:
    """Refuse rows that leave no likelihood, and say what missing inputs cost."""
    if rows is None:
        return
    if not may_restart:
        _refuse(rows.restarts, NO_RESTART)
    ready, restarts = current_value(rows.ready), current_value(rows.restarts)
    if ready is None or restarts is None:
        return
    if not ready.any():
        raise ValueError("no row has all its lags and covariates, so none can be scored")
    if not ready.all():
        _log.info(
            "%s: rows not scored for a missing lag or covariate: %d of %d. Restarts: %d.",
            name, (~ready).sum(), len(ready), restarts.sum(),
        )  # fmt: skip


def widened_dtype(observed: TensorVariable, emission: TensorVariable) -> str | None:
    """Return "float64" for counts that can be missing: PyMC would cast them to an integer."""
    can_be_missing = observed.dtype not in discrete_dtypes and (
        not isinstance(observed, Constant) or has_gaps(observed)
    )
    return "float64" if can_be_missing and emission.dtype in discrete_dtypes else None
