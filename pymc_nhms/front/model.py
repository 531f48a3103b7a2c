"""The formula interface."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pymc_nhms.analysis import report
from pymc_nhms.front.fit import Fit, FitWarning
from pymc_nhms.inference.climb import DEFAULT_MAX_ITER, LogPrior, Optimum
from pymc_nhms.inference.estimate import CLIMBERS, estimate
from pymc_nhms.inference.search import Climber, Search
from pymc_nhms.model.families import Family
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.limits import check_count
from pymc_nhms.model.parameters import from_params
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.specification import specify
from pymc_nhms.model.tables import Table
from pymc_nhms.model.transitions import Logit, Transition


class Model:
    """A Markov-switching model, from a table and formulas.

    Parameters
    ----------
    data
        A pandas or Polars DataFrame, or a dict of arrays, with one row for each step. The columns
        in use are copied.
    regimes
        The number of regimes.
    emission
        A family, such as ``Normal("y ~ lag(y, 1)")``, or a list of families, which are independent
        given the regime.
    transition
        How the regime moves. By default with constant probabilities, ``Logit("~ 1")``.
    initial
        The law of the regime on a chain's first row: "stationary" (of that row's matrix),
        "estimated", "uniform", a vector, a formula, or the number of the regime one step earlier.
        By default stationary, except that a chain that is not irreducible starts in regime 0, and
        that an autoregression which starts 30 times or more gets a fitted logit in its lags.
    sequence
        The column that separates independent sequences.
    time
        The column that orders and labels the rows. By default a date index, or the given order.
    freq
        The time between steps, such as "D" or 1. Steps that the table lacks become missing rows.
    known
        A column that holds the regime on the rows where it is known, and is missing elsewhere.
    fixed
        Parameters held at given values, by their names in ``fit.params``. NaN leaves an entry free.
    hold_back
        Condition on at least this many rows of each sequence, so that models with different lags
        score the same rows.
    priors
        PyMC distributions by parameter name, in the data's units, to replace the default priors.
    """

    def __init__(
        self,
        data: Any,
        *,
        regimes: int,
        emission: Family | Sequence[Family],
        transition: Transition | None = None,
        initial: Any = None,
        sequence: str | None = None,
        time: str | None = None,
        freq: Any = None,
        known: str | None = None,
        fixed: Mapping[str, Any] | None = None,
        hold_back: int = 0,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        #: Everything but the data, ``fixed`` and ``priors``, as given.
        self._arguments: dict[str, Any] = {
            "regimes": regimes, "emission": emission, "transition": transition or Logit(),
            "initial": initial, "sequence": sequence, "time": time, "freq": freq, "known": known,
            "hold_back": hold_back,
        }  # fmt: skip
        self._fixed, self._priors = dict(fixed or {}), dict(priors or {})
        spec, table, steps = specify(data, **self._arguments)
        self._problem = Problem(spec.holding(self._fixed), table, steps)
        self._problem.evidence  # noqa: B018 (checks the known regimes now)

    def _on(self, table: Table) -> "Model":
        """Return the same model on other rows, with its transforms and levels as fitted."""
        model = copy.copy(self)
        model._problem = Problem(self._problem.spec, table)
        return model

    @property
    def _may_renumber(self) -> bool:
        return not self._priors

    def _log_prior(self, method: str) -> LogPrior | None:
        return None

    def _climber(self, method: str) -> Climber:
        if method not in CLIMBERS:
            raise ValueError(f"method must be one of {list(CLIMBERS)}, not {method!r}.")
        return CLIMBERS[method]

    def fit(
        self,
        method: str = "mle",
        *,
        starts: int | None = None,
        start: Mapping | None = None,
        seed: int | np.random.Generator | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        progressbar: bool = False,
    ) -> Fit:
        """Estimate the parameters.

        Returns the best regular optimum that many starts reach, and lists the rest in ``optima``.
        A collapsed regime never wins while a regular optimum exists.

        Parameters
        ----------
        method
            "mle" for maximum likelihood, "em" for the same by the EM algorithm, or "map" for the
            mode of the posterior.
        starts
            The number of starts. By default, starts are added while they find new optima.
        start
            Parameters to start from, like ``fit.params``. Unless ``starts`` is given it is the
            only start. The regimes keep its numbering.
        seed
            Varies the starts. Without one, every run gives the same fit.
        max_iter
            The most iterations from each start.
        progressbar
            Whether to show progress through the starts.
        """
        search = estimate(
            self._problem,
            self._climber(method),
            start=None if start is None else from_params(self._problem.spec, start),
            renumber=start is None and self._may_renumber,
            starts=None if starts is None else check_count("starts", starts),
            rng=np.random.default_rng(0 if seed is None else seed),
            max_iter=check_count("max_iter", max_iter),
            progressbar=progressbar,
        )
        fit = Fit(self, search, method)
        if fit.message:
            warnings.warn(fit.message, FitWarning, stacklevel=2)
        return fit

    def loglik(self, params: Mapping) -> float:
        """Return the log-likelihood at ``params``: a Dataset like ``fit.params``, or a dict."""
        return float(Likelihood(self._problem).value(from_params(self._problem.spec, params)))

    def at(self, params: Mapping) -> Fit:
        """Return a :class:`Fit` at ``params``, without estimating anything."""
        coefs = from_params(self._problem.spec, params)
        return Fit(self, Search((Optimum(coefs, np.nan, converged=True),)), "given")

    def __repr__(self) -> str:
        return report.as_text(report.describe(self._problem))
