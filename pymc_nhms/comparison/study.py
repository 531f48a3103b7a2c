"""Simulation studies."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pymc_nhms.estimation.summary import check_level
from pymc_nhms.limits import check_count
from pymc_nhms.prediction.simulated_data import for_steps
from pymc_nhms.results.fit import Fit
from pymc_nhms.uncertainty.coverage import study


def simulation_study(
    truth: Fit,
    sizes: int | Sequence[int],
    replicates: int = 1000,
    *,
    level: float = 0.95,
    method: str = "mle",
    starts: int | None = None,
    seed: int | np.random.Generator | None = None,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> pd.DataFrame:
    """Simulate from a model, refit it, align the regimes, and compare with the truth.

    Parameters
    ----------
    truth
        A fit, or ``model.at(params)``. Any covariates are the first rows of its table.
    sizes
        The numbers of steps in each sequence.
    replicates
        The number of data sets of each size.
    level
        The probability of the intervals, which are those of :meth:`Fit.summary`.
    method
        As for :meth:`Model.fit`.
    starts
        By default each refit starts from the truth alone. More starts test the search as well.
    seed, n_jobs, progressbar
        As for :meth:`Fit.bootstrap`.

    Returns
    -------
    pandas.DataFrame
        By ``size`` and ``parameter``: ``truth``, ``bias``, ``rmse``, ``median_error`` (absolute)
        and ``coverage``, with the Monte Carlo errors ``bias_mcse`` and ``coverage_mcse``. ``used``
        counts the replicates that neither failed nor collapsed, and ``limits`` those among them
        that ran to a threshold limit. A replicate with no interval counts as a miss.
    """
    if not isinstance(truth, Fit):
        raise ValueError("truth must be a Fit: model.fit(), or model.at(params).")
    given = list(sizes) if hasattr(sizes, "__iter__") else [sizes]
    steps = [check_count("sizes", size) for size in given]
    if not steps or len(set(steps)) < len(steps):
        raise ValueError(f"sizes must hold different numbers of steps, not {sizes!r}.")
    replicates = check_count("replicates", replicates)
    starts = None if starts is None else check_count("starts", starts)
    check_level(level)
    estimator = truth.model.definition.estimator(method)
    # Every size is checked before the first takes any time.
    problems = {size: for_steps(truth.problem, size) for size in steps}
    rngs, tables = np.random.default_rng(seed).spawn(len(steps)), {}
    for (size, problem), rng in zip(problems.items(), rngs, strict=True):
        tables[size] = study(
            problem, truth.coefs, replicates, estimator=estimator, starts=starts,
            level=level, seed=rng, n_jobs=n_jobs, progressbar=progressbar,
            description=f"Size {size:,}",
        )  # fmt: skip
    return pd.concat(tables, names=["size", "parameter"])
