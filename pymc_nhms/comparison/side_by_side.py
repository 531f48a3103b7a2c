"""Several fits or posteriors side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.estimation.summary import check_level
from pymc_nhms.prediction import decoding
from pymc_nhms.results.bootstrap_result import Bootstrap
from pymc_nhms.results.fit import Fit
from pymc_nhms.results.result import Result
from pymc_nhms.sampling.pointwise import resolve_kind
from pymc_nhms.search.optimum import COLLAPSED, REGULAR
from pymc_nhms.uncertainty.comparability import check_comparable, matching_order

_COLUMNS = ["estimate", "lower", "upper"]


def compare(results: Mapping[Any, Result], **options: Any) -> pd.DataFrame:
    """Score fits, or posteriors, that have the same data.

    Parameters
    ----------
    results
        Fits by name, or posteriors by name. They must score the same values on the same rows;
        ``Model(hold_back=)`` sees to that where their lags differ.
    **options
        For posteriors, the arguments of :meth:`Posterior.loo`.

    Returns
    -------
    pandas.DataFrame
        For fits, in the order given: ``loglik``, ``n_params``, ``aic``, ``bic``, their distances
        from the lowest (``delta_aic``, ``delta_bic``) and ``status``. A collapsed fit gets no
        criteria, since its likelihood has no bound. For posteriors, ArviZ's table, best first.
    """
    _check_named(results, (Result,), "compare")
    check_comparable({name: result.problem for name, result in results.items()})
    fits = {name: result for name, result in results.items() if isinstance(result, Fit)}
    if not fits:
        return _compare_posteriors(results, options)
    if len(fits) < len(results):
        raise ValueError(
            "Fits are scored by AIC and BIC, and posteriors by cross-validation: compare each kind "
            "apart. compare_estimates() puts their estimates in one table."
        )
    if options:
        raise ValueError(f"{list(options)} apply only to posteriors.")
    columns = "loglik", "n_params", "aic", "bic"
    rows = [[getattr(fit, column) for column in columns] for fit in fits.values()]
    table = pd.DataFrame(rows, pd.Index(list(fits), tupleize_cols=False), columns)
    status = np.array([_status(fit) for fit in fits.values()])
    table.loc[status == COLLAPSED, ["aic", "bic"]] = np.nan
    gaps = {f"delta_{name}": table[name] - table[name].min() for name in ("aic", "bic")}
    return table.assign(**gaps, status=status)


def _status(fit: Fit) -> str:
    if fit.status != REGULAR:
        return fit.status
    if not fit.converged:
        return "not converged"
    return {"given": "not estimated", "map": "posterior mode"}.get(fit.method, fit.status)


def _compare_posteriors(posteriors: Mapping[Any, Any], options: dict[str, Any]) -> pd.DataFrame:
    import arviz as az

    # Leave-one-out terms see the future and one-step terms do not, so all must use one kind.
    kinds = {resolve_kind(p.problem, options.get("kind")) for p in posteriors.values()}
    options = options | {"kind": kinds.pop() if len(kinds) == 1 else "one-step", "pointwise": True}
    return az.compare({name: p.loo(**options) for name, p in posteriors.items()}, round_to="none")


def _check_named(results: Any, kinds: tuple[type, ...], function: str) -> None:
    is_named = isinstance(results, Mapping) and len(results) > 0
    if not (is_named and all(isinstance(result, kinds) for result in results.values())):
        raise ValueError(
            f"{function} takes a dict of fits or posteriors, as in {{'first': model.fit(), ...}}."
        )


def compare_estimates(
    results: Mapping[Any, Result | Bootstrap], level: float = 0.95
) -> pd.DataFrame:
    """Put the estimates and intervals of several methods in one table.

    Parameters
    ----------
    results
        Fits, bootstraps and posteriors by name, all with the same number of regimes. Each is
        renumbered to agree with the first, by the steps that the regimes share, unless its
        constraints give the numbers a meaning.
    level
        The probability of the intervals.

    Returns
    -------
    pandas.DataFrame
        One row for each parameter, and under each name the columns ``estimate``, ``lower`` and
        ``upper``. For a posterior these are the mean and the equal-tailed interval.
    """
    _check_named(results, (Result, Bootstrap), "compare_estimates")
    check_level(level)
    regimes = {name: result.problem.spec.regimes for name, result in results.items()}
    if len(set(regimes.values())) > 1:
        raise ValueError(f"Estimates need the same number of regimes to line up, not {regimes}.")
    laws = [_smoothed(result) for result in results.values()]
    tables = [
        result.renumbered_summary(matching_order(laws[0], own), level)[_COLUMNS]
        for result, own in zip(results.values(), laws, strict=True)
    ]
    table = pd.concat(tables, axis=1, sort=False).rename_axis("parameter")
    names = pd.Index(list(results), tupleize_cols=False)
    return table.set_axis(pd.MultiIndex.from_product([names, _COLUMNS]), axis=1)


def _smoothed(result: Result | Bootstrap) -> pd.DataFrame:
    if isinstance(result, Bootstrap):
        return decoding.probabilities(result.problem, result.coefs[None], "smoothed")
    return result.smoothed()
