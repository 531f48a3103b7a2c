"""The likelihood-ratio test between two fits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtrc

from pymc_nhms.limits import check_count
from pymc_nhms.results.fit import Fit
from pymc_nhms.search.optimum import COLLAPSED, REGULAR
from pymc_nhms.typesetting import Printable, Report
from pymc_nhms.uncertainty.comparability import check_comparable
from pymc_nhms.uncertainty.likelihood_ratio import Ratio
from pymc_nhms.uncertainty.nesting import why_not_chi_square
from pymc_nhms.uncertainty.replicates import over_replicates


@dataclass(frozen=True, eq=False, repr=False)
class LRTest(Printable):
    """The result of :func:`lr_test`.

    Attributes
    ----------
    statistic : float
        Twice the alternative's gain in log-likelihood.
    df : int
        The number of parameters that it adds.
    p_value : float
    method : str
        "bootstrap" or "chi2".
    replicates : numpy.ndarray
        The statistic of each simulated data set that could be fitted.
    failed : int
        The number of the others.
    """

    statistic: float
    df: int
    p_value: float
    method: str
    replicates: np.ndarray
    failed: int = 0

    def _report(self) -> Report:
        source = f"chi-square with {self.df} degree(s) of freedom"
        if self.method == "bootstrap":
            source = f"parametric bootstrap, {len(self.replicates):,} replicates"
            source += f"; {self.failed:,} more failed" if self.failed else ""
        return Report([
            ("Likelihood ratio", f"{self.statistic:.4f}, for {self.df} more parameter(s)"),
            ("p-value", f"{self.p_value:.3g} ({source})"),
        ])  # fmt: skip


def lr_test(
    null: Fit,
    alternative: Fit,
    n: int = 199,
    *,
    method: Literal["bootstrap", "chi2"] = "bootstrap",
    starts: int | None = None,
    seed: int | np.random.Generator | None = None,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> LRTest:
    """Test a fit against a larger one, of the same rows, by the ratio of their likelihoods.

    Parameters
    ----------
    null, alternative
        Maximum-likelihood fits.
    n
        The number of data sets simulated from ``null``, to each of which both models are fitted.
        The least p-value is ``1 / (n + 1)``.
    method
        "bootstrap" is always valid, and the only valid test of the number of regimes. "chi2"
        simulates nothing, and is refused where the chi-square law does not hold.
    starts
        The number of starts of each search; by default as in :meth:`Model.fit`. Fewer are faster.
        The observed data are then searched in the same way, which keeps the test's size.
    seed, n_jobs, progressbar
        As in :meth:`Fit.bootstrap`.
    """
    df = _checked(null, alternative, method)
    observed = max(2 * (alternative.loglik - null.loglik), 0.0)
    if method == "chi2":
        reason = why_not_chi_square(null.problem, null.coefs, alternative.problem)
        if any(fit.status != REGULAR or not fit.converged for fit in (null, alternative)):
            reason = reason or "a fit is not at a regular optimum"
        if reason:
            raise ValueError(f"The chi-square law does not hold: {reason}. Use method='bootstrap'.")
        return LRTest(observed, df, float(chdtrc(df, observed)), method, np.empty(0))

    rng, starts = (
        np.random.default_rng(seed),
        None if starts is None else check_count("starts", starts),
    )
    ratio = Ratio(null.problem, alternative.problem, starts)
    observed = observed if starts is None else ratio.observed(rng)
    how = {"seed": rng, "n_jobs": n_jobs, "progressbar": progressbar}
    values = np.array(over_replicates(ratio, null.problem, null.coefs, n, **how))  # type: ignore[arg-type]
    usable = values[~np.isnan(values)]
    if not len(usable) or np.isnan(observed):
        raise ValueError("The null model could not be refitted. Allow more starts.")
    p_value = (1 + int((usable >= observed).sum())) / (1 + len(usable))
    return LRTest(observed, df, p_value, method, usable, len(values) - len(usable))


def _checked(null: Fit, alternative: Fit, method: str) -> int:
    """Return the number of parameters that the alternative adds."""
    if method not in ("bootstrap", "chi2"):
        raise ValueError(f"method must be 'bootstrap' or 'chi2', not {method!r}.")
    for name, fit in {"null": null, "alternative": alternative}.items():
        if not isinstance(fit, Fit) or fit.method not in ("mle", "em"):
            raise ValueError(f"{name} must be a maximum-likelihood fit, from Model.fit().")
        if fit.status == COLLAPSED:
            raise ValueError(f"The {name} has no likelihood to compare. {fit.message}")
    check_comparable({"null": null.problem, "alternative": alternative.problem})
    tables = null.problem.table, alternative.problem.table
    if not tables[0].times.equals(tables[1].times):
        raise ValueError("Build both models from the same rows, with the same time= and freq=.")
    if alternative.n_params <= null.n_params:
        raise ValueError(
            f"The alternative has {alternative.n_params} parameters and the null "
            f"{null.n_params}. Pass the smaller model first."
        )
    return alternative.n_params - null.n_params
