"""The parametric bootstrap: its replicates and its table."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.estimation.summary import Rows, check_level
from pymc_nhms.search.optimum import COLLAPSED, REGULAR, THRESHOLD_LIMIT, Optimum
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import Specification
from pymc_nhms.uncertainty.replicates import Replicate, over_replicates

FAILED = "failed"


class Refits(NamedTuple):
    """The ``coefs`` (draws, size) of the usable replicates, and the ``status`` of all of them."""

    coefs: np.ndarray
    status: np.ndarray

    @property
    def counts(self) -> dict[str, int]:
        """How many replicates ended in each way."""
        kinds = REGULAR, THRESHOLD_LIMIT, COLLAPSED, FAILED
        return {kind: int((self.status == kind).sum()) for kind in kinds}


def status_of(optimum: Optimum | None) -> str:
    """Return how a refit ended; one that did not converge has failed."""
    if optimum is None or (optimum.status == REGULAR and not optimum.converged):
        return FAILED
    return optimum.status


def bootstrap(
    problem: Problem,
    coefs: np.ndarray,
    estimator: Estimator,
    n: int,
    starts: int | None,
    **how: Any,
) -> Refits:
    """Refit ``n`` simulated data sets from ``coefs``. ``how`` is for :func:`over_replicates`."""
    if problem.spec.transition.component.is_hidden:
        # A thousandth of a standard error is far less than the replicates' noise.
        estimator = replace(estimator, finest=1e-3)
    work = partial(
        Replicate.refit, problem=problem, start=coefs, estimator=estimator, starts=starts
    )
    optima = over_replicates(work, problem, coefs, n, description="Bootstrap", **how)
    status = np.array([status_of(optimum) for optimum in optima])
    # A threshold limit is an estimate far out in a tail: leaving it out would shorten intervals.
    is_usable = np.isin(status, [REGULAR, THRESHOLD_LIMIT])
    usable = [o.coefs for o, keep in zip(optima, is_usable, strict=True) if o and keep]
    if not usable:
        raise ValueError(
            f"All {len(optima)} replicates failed or collapsed. Check that the fit is regular and "
            "stable (fit.status, fit.stability())."
        )
    return Refits(np.array(usable), status)


def percentile_summary(
    spec: Specification, coefs: np.ndarray, refits: Refits, level: float
) -> pd.DataFrame:
    """Return the estimates with the replicates' bias, standard deviation and quantiles."""
    rows, tail = Rows(spec, coefs), check_level(level)
    estimate, values = rows.values(coefs), rows.values(refits.coefs)
    with np.errstate(all="ignore"):
        lower, upper = np.quantile(values, [tail, 1 - tail], axis=0)
        bias, errors = values.mean(axis=0) - estimate, pd.DataFrame(values).std().to_numpy()
    table = pd.DataFrame(
        {"estimate": estimate, "bias": bias, "se": errors, "lower": lower, "upper": upper},
        index=rows.index,
    )
    share = refits.counts[THRESHOLD_LIMIT] / len(values)
    if not share:
        return table
    is_unbounded = rows.marks(lambda group: group.variable == spec.transition.blocks[0].label)
    table.loc[is_unbounded, ["bias", "se"]] = np.nan
    note = f"{share:.1%} ran to a threshold limit"
    note += ": trust only the end nearer zero" if share > tail else ""
    return table.assign(note=np.where(is_unbounded, note, ""))
