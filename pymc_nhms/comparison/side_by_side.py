"""Several fits or posteriors side by side."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.comparison.backtests import compare_backtests
from pymc_nhms.estimation.summary import check_level
from pymc_nhms.mle import MaximumLikelihood
from pymc_nhms.results.bootstrap_result import Bootstrap
from pymc_nhms.results.decodings import probabilities
from pymc_nhms.results.fit import Fit
from pymc_nhms.results.result import Result
from pymc_nhms.results.switching_result import SwitchingResult
from pymc_nhms.sampling.pointwise import resolve_kind
from pymc_nhms.search.optimum import COLLAPSED, REGULAR
from pymc_nhms.supports import ANGLES
from pymc_nhms.uncertainty.comparability import check_comparable, matching_order

_COLUMNS = ["estimate", "lower", "upper"]


def compare(results: Mapping[Any, Any], **options: Any) -> pd.DataFrame:
    """Score fits, posteriors or back-tests that have the same data.

    Parameters
    ----------
    results
        Fits by name, or posteriors by name, of formula models or of PyMC ones. They must score the
        same values on the same rows; ``Model(hold_back=)`` sees to that where their lags differ.
        Or tables from ``backtest`` by name, which are compared on the forecasts that all score.
    **options
        For posteriors, the arguments of :meth:`Posterior.loo`.

    Returns
    -------
    pandas.DataFrame
        For fits, in the order given: ``loglik``, ``n_params``, ``aic``, ``bic``, their distances
        from the lowest (``delta_aic``, ``delta_bic``) and ``status``. A collapsed fit gets no
        criteria, since its likelihood has no bound. For posteriors, ArviZ's table, best first.

        For back-tests, by horizon if there are several: the number of forecasts ``n``, and each
        mean score with Diebold and Mariano's test against the best (``log_score_dm``,
        ``log_score_dm_p``). Each quantile has its share of hits and the p-values of two tests,
        as ``y_hit_0.01``, ``y_kupiec_p_0.01`` and ``y_christoffersen_p_0.01``.
    """
    if isinstance(results, Mapping) and any(isinstance(r, pd.DataFrame) for r in results.values()):
        if options or not all(isinstance(r, pd.DataFrame) for r in results.values()):
            raise ValueError("Back-tests are compared only with back-tests, and take no options.")
        return compare_backtests(results)
    _check_named(results, (SwitchingResult,), "compare")
    problems = {name: own.problem for name, own in results.items() if isinstance(own, Result)}
    if problems:
        check_comparable(problems)
    if len(problems) < len(results):
        _check_same_values(results)
    fits = {name: own for name, own in results.items() if isinstance(own, Fit | MaximumLikelihood)}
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


def _check_same_values(results: Mapping[Any, Any]) -> None:
    """Refuse results that score other values. Their names and labels need not agree."""
    values = {}
    for name, result in results.items():
        pairs = zip(result.source.families, result.source.scored_values(), strict=True)
        if own := [(family.support, y[~np.isnan(y)]) for family, y in pairs]:
            # Angles are compared by their sines, whichever turn they were given on.
            flat = np.hstack([np.sin(y) if kind == ANGLES else y for kind, y in own])
            values[name] = np.sort(flat), sum(len(y) for kind, y in own if kind.is_discrete)
    for (first, a), (second, b) in pairwise(results.items()):
        if a.n_obs != b.n_obs:
            raise ValueError(
                f"{first!r} and {second!r} score different rows ({a.n_obs:,} and {b.n_obs:,}), so "
                "their likelihoods cannot be compared. Give both the same observations."
            )
    for (first, (a, counts)), (second, (b, other_counts)) in pairwise(values.items()):
        if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=1e-6 * np.ptp(a)):
            raise ValueError(
                f"{first!r} and {second!r} were fitted to different values, so their likelihoods "
                "cannot be compared. Use the same responses, in the same units."
            )
        if counts != other_counts:
            raise ValueError(
                f"One of {first!r} and {second!r} gives a probability where the other gives a "
                "density, which cannot be compared. Use distributions of one kind."
            )


def _status(fit: Fit | MaximumLikelihood) -> str:
    if fit.status != REGULAR:
        return fit.status
    if not fit.converged:
        return "not converged"
    method = fit.method if isinstance(fit, Fit) else "mle"
    return {"given": "not estimated", "map": "posterior mode"}.get(method, fit.status)


def _compare_posteriors(posteriors: Mapping[Any, Any], options: dict[str, Any]) -> pd.DataFrame:
    import arviz as az

    # Leave-one-out terms see the future and one-step terms do not, so all must use one kind.
    kinds = {resolve_kind(p.source, options.get("kind")) for p in posteriors.values()}
    options = options | {"kind": kinds.pop() if len(kinds) == 1 else "one-step", "pointwise": True}
    return az.compare({name: p.loo(**options) for name, p in posteriors.items()}, round_to="none")


def _check_named(results: Any, kinds: tuple[type, ...], function: str) -> None:
    is_named = isinstance(results, Mapping) and len(results) > 0
    if not (is_named and all(isinstance(result, kinds) for result in results.values())):
        raise ValueError(
            f"{function} takes a dict of fits or posteriors, as in {{'first': model.fit(), ...}}."
        )


def compare_estimates(results: Mapping[Any, Any], level: float = 0.95) -> pd.DataFrame:
    """Put the estimates and intervals of several methods in one table.

    Parameters
    ----------
    results
        Fits, bootstraps and posteriors by name, all with the same number of regimes. Each is
        renumbered to agree with the first, by the steps that the regimes share, unless its
        constraints give the numbers a meaning. Parameters of one name share a row.
    level
        The probability of the intervals.

    Returns
    -------
    pandas.DataFrame
        One row for each parameter, and under each name the columns ``estimate``, ``lower`` and
        ``upper``. For a posterior these are the mean and the equal-tailed interval.
    """
    _check_named(results, (SwitchingResult, Bootstrap), "compare_estimates")
    check_level(level)
    regimes = {name: result.source.regimes for name, result in results.items()}
    if len(set(regimes.values())) > 1:
        raise ValueError(f"Estimates need the same number of regimes to line up, not {regimes}.")
    laws = [probabilities(result.source, "smoothed") for result in results.values()]
    tables = [
        result.renumbered_summary(_matching(laws[0], own), level)[_COLUMNS]
        for result, own in zip(results.values(), laws, strict=True)
    ]
    table = pd.concat(tables, axis=1, sort=False).rename_axis("parameter")
    names = pd.Index(list(results), tupleize_cols=False)
    return table.set_axis(pd.MultiIndex.from_product([names, _COLUMNS]), axis=1)


def _matching(reference: pd.DataFrame, laws: pd.DataFrame) -> np.ndarray | None:
    """Match the regimes by the steps' labels or, where one model has none, by their positions."""
    is_numbered = any(
        (times := table.index.get_level_values(-1)).dtype.kind == "i" and times[0] == 0
        for table in (reference, laws)
    )
    if is_numbered and len(laws) == len(reference):
        laws = laws.set_axis(reference.index)
    return matching_order(reference, laws)
