"""The formula interface."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nhms.definition import Definition, ModelBase
from pymc_nhms.estimation.numbering import check_order_by
from pymc_nhms.families import Family
from pymc_nhms.limits import check_array, check_count
from pymc_nhms.priors import Prior
from pymc_nhms.results import report
from pymc_nhms.results.fit import Fit
from pymc_nhms.results.posterior import Posterior
from pymc_nhms.sampling import samplers
from pymc_nhms.sampling.nuts import sampler_options
from pymc_nhms.search.optimiser import DEFAULT_MAX_ITER
from pymc_nhms.search.optimum import FitWarning, Optimum, Search
from pymc_nhms.specification.named_parameters import from_params
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.specification import specify
from pymc_nhms.threads import is_quiet
from pymc_nhms.to_pymc.pymc_model import to_pymc
from pymc_nhms.transitions import Logit, Transition
from pymc_nhms.typesetting import Printable, Report


class Model(ModelBase, Printable):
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
        given the regime. Without one the chain itself is seen, in the column ``known``.
    transition
        How the regime moves. By default with constant probabilities, ``Logit("~ 1")``.
    initial
        The law of the regime on a chain's first row: "stationary" (of that row's matrix),
        "estimated", "uniform", a vector, a formula, or the number of the regime one step earlier.
        By default stationary for one or a few long chains, fitted where many sequences or restarts
        after gaps can teach it, and regime 0 for a chain that is not irreducible.
    sequence
        The column that separates independent sequences.
    time
        The column that orders and labels the rows. By default a date index, or the given order.
    freq
        The time between steps, such as "D" or 1. Steps that the table lacks are missing. By default
        the step of regular times, unless they leave out weekends. False makes each row one step.
    known
        A column that holds the regime on the rows where it is known, and is missing elsewhere.
        A list or a set in a cell means that it is one of those.
    fixed
        Parameters held at given values, by their names in ``fit.params``. NaN leaves an entry free.
    hold_back
        Condition on at least this many rows of each sequence, so that models with different lags
        score the same rows. Or a formula, to condition on the rows that lack any of its inputs.
    priors
        PyMC distributions in the data's units, to replace the default priors, as in
        ``{"y_sigma": pm.HalfNormal.dist(2), "y_mu_coef[x]": pm.Normal.dist(0, 1)}``.
    order_by
        The parameter that rises with the regimes' numbers, such as "y_sigma" or "y_mu_coef[x]".
        By default the first response's level, and its scale where levels are alike.
    """

    def __init__(
        self,
        data: Any,
        *,
        regimes: int,
        emission: Family | Sequence[Family] | None = None,
        transition: Transition | None = None,
        initial: Any = None,
        sequence: str | None = None,
        time: str | None = None,
        freq: Any = None,
        known: str | None = None,
        fixed: Mapping[str, Any] | None = None,
        hold_back: int | str = 0,
        priors: Mapping[str, Any] | None = None,
        order_by: str | None = None,
    ) -> None:
        arguments: dict[str, Any] = {
            "regimes": regimes, "emission": emission, "transition": transition or Logit(),
            "initial": initial, "sequence": sequence, "time": time, "freq": freq, "known": known,
            "hold_back": hold_back, "order_by": order_by,
        }  # fmt: skip
        if not isinstance(fixed, Mapping | None):
            raise ValueError("fixed must be a dict, such as {'y_sigma': 1}.")
        fixed = dict(fixed or {})
        spec, table, steps = specify(data, fixed=fixed, **arguments)
        problem = Problem(spec, table, steps)
        prior = Prior(problem, {} if priors is None else priors)
        self.definition = Definition(arguments, fixed, table, problem, prior)
        check_order_by(problem, prior)

    def _posterior(self, idata: xr.DataTree) -> Posterior:
        posterior = Posterior(self, idata)
        if posterior.message:
            warnings.warn(posterior.message, FitWarning, stacklevel=3)
        return posterior

    def fit(
        self,
        method: str = "mle",
        *,
        starts: int | None = None,
        start: Mapping | None = None,
        seed: int | np.random.Generator | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        order_by: str | None = None,
        n_jobs: int | None = None,
        progressbar: bool | None = None,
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
        order_by
            Replaces the model's own, and the numbering of ``start``.
        n_jobs
            The number of workers among which joblib spreads the starts. The fit is the same.
        progressbar
            By default, shown on a terminal or in a notebook once a fit has taken a second.
        """
        self.definition.refuse_effects("fit")
        model = self if order_by is None else self.redefined(self.definition.ordered_by(order_by))
        search = model.definition.search(
            method,
            start,
            starts=None if starts is None else check_count("starts", starts),
            rng=np.random.default_rng(0 if seed is None else seed),
            max_iter=check_count("max_iter", max_iter),
            n_jobs=n_jobs,
            progressbar=progressbar,
            is_checked=True,
        )
        fit = Fit(model, search, method)
        if fit.message and not is_quiet.get():
            warnings.warn(fit.message, FitWarning, stacklevel=2)
        return fit

    def loglik(self, params: Mapping) -> float:
        """Return the log-likelihood at ``params``: a Dataset like ``fit.params``, or a dict."""
        self.definition.refuse_effects("loglik")
        return self.at(params).loglik

    def at(self, params: Mapping) -> Fit:
        """Return a :class:`Fit` at ``params``, without estimating anything.

        If they leave out an initial law that is fitted by default, the chains start stationary.
        """
        self.definition.refuse_effects("at")
        spec = self.definition.problem.spec
        coefs = from_params(spec, params)
        if spec.initial.is_fitted_by_default and spec.blocks[-1].label not in params:
            return self.redefined(self.definition.started_stationary()).at(params)
        spec.initial.check_moves(spec.transition, spec.layout.split(coefs))
        return Fit(self, Search((Optimum(coefs, np.nan, converged=True),)), "given")

    def sample(
        self,
        draws: int = 1000,
        *,
        start: Mapping | None = None,
        seed: int | np.random.Generator | None = None,
        **options: Any,
    ) -> Posterior:
        """Draw from the posterior by NUTS, with the regimes summed out.

        The chains start dispersed around the best mode. Their draws are aligned, and numbered as a
        fit's are. A warning reports poor diagnostics, and describes any separate modes.

        Parameters
        ----------
        draws
            The number of draws that each chain keeps.
        start
            Parameters like ``fit.params``. The chains start around the mode above them, and the
            regimes keep their numbering.
        seed
            The same as ``random_seed``.
        **options
            Arguments of ``pm.sample``, such as ``chains`` (4 by default), ``target_accept`` (0.9),
            ``tune``, ``cores`` and ``nuts_sampler``: "pymc", "nutpie" or "numpyro".
        """
        options = sampler_options(
            {"draws": check_count("draws", draws), "random_seed": seed} | options
        )
        problem, prior = self.definition.problem, self.definition.prior
        check_array("The draws", options["chains"] or 4, draws, prior.effects.layout.size)
        modes = self.definition.modes(start).optima
        idata = samplers.by_nuts(problem, prior, modes, self.definition.renumbers(start), options)
        return self._posterior(idata)

    def approximate(
        self,
        draws: int = 1000,
        *,
        start: Mapping | None = None,
        widen: bool = True,
        max_iter: int = 500,
        seed: int | np.random.Generator | None = None,
    ) -> Posterior:
        """Approximate the posterior by variational EM: much quicker than :meth:`sample`.

        The approximation is a normal on the link scale around the best mode, mixed with one around
        each mode that is nearly as high. ``idata.bound`` holds the heaviest one's evidence bound at
        each iteration. It warns if much of the posterior lies where a regime is never entered.

        Parameters
        ----------
        draws
            The number of draws from the approximation.
        start
            Parameters like ``fit.params``: only the mode above them is described.
        widen
            Variational EM treats the parameters as independent of the regimes, which makes its
            intervals too short. By default they are widened to the posterior's own curvature.
        max_iter
            The most iterations.
        seed
            Varies the draws, not the approximation.
        """
        self.definition.refuse_effects("approximate")
        draws, max_iter = check_count("draws", draws, 2), check_count("max_iter", max_iter)
        problem, prior = self.definition.problem, self.definition.prior
        check_array("The draws", draws, problem.spec.layout.size)
        modes, rng = self.definition.modes(start).optima, np.random.default_rng(seed)
        options = {"widen": widen, "max_iter": max_iter, "rng": rng}
        is_local = start is not None
        idata = samplers.by_variational_em(problem, prior, modes, draws, is_local, **options)
        return self._posterior(idata)

    def to_pymc(self) -> pm.Model:
        """Return a new ``pm.Model``, to extend or to sample by hand.

        Its free variables have the names, dims and units of ``fit.params``. Its one observed
        variable has a log density for each step, and draws whole paths recursively.
        """
        return to_pymc(self.definition.problem, self.definition.prior)

    def _report(self) -> Report:
        return Report(report.describe_with_priors(self.definition.problem, self.definition.prior))
