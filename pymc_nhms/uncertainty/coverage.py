"""How estimates and their intervals behave on data simulated at known parameters."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.estimation.summary import Rows, wald_summary
from pymc_nhms.search.optimum import REGULAR, THRESHOLD_LIMIT
from pymc_nhms.specification.problem import Problem
from pymc_nhms.uncertainty.bootstrap import status_of
from pymc_nhms.uncertainty.information import observed_covariance
from pymc_nhms.uncertainty.replicates import Replicate, over_replicates


def study(
    problem: Problem,
    coefs: np.ndarray,
    replicates: int,
    *,
    estimator: Estimator,
    starts: int | None,
    level: float,
    **how: Any,
) -> pd.DataFrame:
    """Return one row for each parameter. ``how`` is for :func:`over_replicates`."""
    work = partial(_refit, problem, coefs, estimator, starts, level)
    results = over_replicates(work, problem, coefs, replicates, **how)
    tables = [table for _, table in results if table is not None]
    if not tables:
        raise ValueError(
            f"All {len(results)} replicates of {problem.n_obs:,} rows failed or collapsed. Use "
            "larger sizes, and check the true model with stability()."
        )
    rows = Rows(problem.spec, coefs)
    truth, (estimates, lower, upper) = rows.values(coefs), np.array(tables).transpose(2, 0, 1)
    errors, count = estimates - truth, len(tables)
    # An interval that does not exist covers nothing; one that never exists has no coverage.
    coverage = ((lower <= truth) & (truth <= upper)).mean(axis=0)
    coverage[np.isnan(lower).all(axis=0)] = np.nan
    columns = {
        "truth": truth,
        "bias": errors.mean(axis=0),
        "bias_mcse": pd.DataFrame(errors).sem().to_numpy(),
        "rmse": np.sqrt((errors**2).mean(axis=0)),
        "median_error": np.median(np.abs(errors), axis=0),
        "coverage": coverage,
        "coverage_mcse": np.sqrt(coverage * (1 - coverage) / count),
        "used": count,
        "limits": sum(status == THRESHOLD_LIMIT for status, _ in results),
    }
    return pd.DataFrame(columns, rows.index)


def _refit(
    problem: Problem,
    coefs: np.ndarray,
    estimator: Estimator,
    starts: int | None,
    level: float,
    replicate: Replicate,
) -> tuple[str, np.ndarray | None]:
    """Return how the refit ended and, if it is usable, each parameter's estimate and interval."""
    found = replicate.refit(problem, coefs, estimator, starts=starts)
    status = status_of(found)
    if found is None or status not in (REGULAR, THRESHOLD_LIMIT):
        return status, None
    covariance = observed_covariance(replicate.on(problem), found.coefs, estimator.prior)
    table = wald_summary(problem.spec, found.coefs, covariance, level)
    return status, table[["estimate", "lower", "upper"]].to_numpy()
