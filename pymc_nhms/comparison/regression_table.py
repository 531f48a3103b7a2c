"""Several fits as the table of a paper."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from pymc_nhms.limits import check_count
from pymc_nhms.results.fit import Fit

_SHOWN = ["estimate", "se", "p_value"]
_STARS = 0.1, 0.05, 0.01


def regression_table(
    fits: Mapping[Any, Fit], digits: int = 3, *, stars: bool = True, errors: str = "observed"
) -> pd.DataFrame:
    """Return the estimates of several fits as text, each over its standard error in parentheses.

    Parameters
    ----------
    fits
        By the names of their columns. They may differ in their regimes, terms and data.
    digits
        The number of decimals. A number too small for them gets two significant digits.
    stars
        Whether to mark p-values under 0.1, 0.05 and 0.01, where :meth:`Fit.summary` has one.
    errors
        As for :meth:`Fit.summary`.

    Returns
    -------
    pandas.DataFrame
        It ends with the number of observations, the log-likelihood, AIC and BIC. For LaTeX, call
        ``to_latex(escape=True)``.
    """
    if not (isinstance(fits, Mapping) and fits and all(isinstance(f, Fit) for f in fits.values())):
        raise ValueError("regression_table takes a dict of fits, as in {'(1)': model.fit(), ...}.")
    digits = check_count("digits", digits, 0)
    summaries = [fit.summary(errors=errors) for fit in fits.values()]  # type: ignore[arg-type]
    names = list(dict.fromkeys(name for summary in summaries for name in summary.index))
    variables = list(dict.fromkeys(name.partition("[")[0] for name in names))
    names.sort(key=lambda name: variables.index(name.partition("[")[0]))
    columns = []
    for fit, summary in zip(fits.values(), summaries, strict=True):
        cells = []
        for estimate, se, p in summary.reindex(index=names, columns=_SHOWN).to_numpy():
            marks = "*" * sum(stars and p < level for level in _STARS)
            error = _text(se, digits)
            cells += [_text(estimate, digits) + marks, error and f"({error})"]
        criteria = (f"{value:.2f}" for value in (fit.loglik, fit.aic, fit.bic))
        columns.append([*cells, str(fit.n_obs), *criteria])
    rows = [label for name in names for label in (name, "")]
    rows += ["Observations", "Log-likelihood", "AIC", "BIC"]
    return pd.DataFrame(columns, pd.Index(list(fits), tupleize_cols=False), rows).T


def _text(value: float, digits: int) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.2g}" if 0 < abs(value) < 0.5 * 10**-digits else f"{value:.{digits}f}"
