"""A model with draws from its posterior."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.data.tables import Table
from pymc_nhms.definition import ModelBase
from pymc_nhms.diagnostics.leave_future_out import FutureScore, leave_future_out
from pymc_nhms.priors.pieces import is_plain
from pymc_nhms.results.report import describe_with_priors
from pymc_nhms.results.result import Result
from pymc_nhms.sampling import inference_data, pointwise
from pymc_nhms.sampling.nuts import run_nuts, sampler_options
from pymc_nhms.sampling.posterior_summary import summarise
from pymc_nhms.sampling.samplers import NUTS
from pymc_nhms.sampling.target import Target
from pymc_nhms.simulation import Generator
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.random_effects import Effects
from pymc_nhms.storage.saving import save_posterior
from pymc_nhms.to_pymc.parameter_variables import variable_name
from pymc_nhms.to_pymc.pymc_model import observed_name
from pymc_nhms.typesetting import Printable, Report

type Seed = int | np.random.Generator | None


class Posterior(Result, Printable):
    """The result of :meth:`Model.sample` or :meth:`Model.approximate`.

    It answers as a :class:`Fit` does, with the parameters' uncertainty included.
    ``Posterior(model, idata)`` also takes draws of your own from ``model.to_pymc()``.

    Attributes
    ----------
    model : Model
    idata : xarray.DataTree
        What ArviZ reads: ``posterior``, ``sample_stats``, ``log_likelihood``, ``observed_data``.
    method : str
        "nuts" or "variational".
    message : str
        What is wrong with the draws and what to do about it; empty if nothing is.
    """

    _default_draws = 1000

    def __init__(self, model: ModelBase, idata: xr.DataTree) -> None:
        self.idata, attrs = idata, idata["posterior"].attrs
        self.method, self.message = attrs.get("method", NUTS), attrs.get("message", "")
        self._effects = model.definition.prior.effects
        #: The draws (chains, n, size), random effects included.
        self._chains = inference_data.read_draws(self._effects, idata["posterior"].to_dataset())
        super().__init__(model, self._chains.reshape(-1, self._chains.shape[2]))
        if self._effects:
            self.problem, self._draws = self._conditioned(np.random.default_rng(0))

    def _conditioned(self, rng: np.random.Generator, *tables: Table) -> tuple[Problem, np.ndarray]:
        """Return the model given its effects. Levels that the fit never met draw their own."""
        problem, draws = (
            self.model.definition.problem,
            self._chains.reshape(-1, self._chains.shape[2]),
        )
        effects = Effects(problem, [self.model.definition.fitted_table, problem.table, *tables])
        extended = effects.extended(draws, self._effects, rng)
        return effects.conditional_problem(problem), effects.conditional_coefs(extended)

    def _meeting(self, data: Any, seed: Seed) -> tuple[Result, Seed]:
        """Return the posterior that knows the levels in ``data``, and the seed to go on with."""
        if data is None or not self._effects:
            return self, seed
        columns, rng = self.problem.spec.columns, np.random.default_rng(seed)
        optional = set(columns.names) - {effect.group for effect in self._effects}
        # Future rows may come without times, and only the levels are read here.
        table = replace(columns, time=None, freq=None).read(data, optional=sorted(optional))
        problem, draws = self._conditioned(rng, table)
        return Result(self.model, draws, problem), rng

    def simulate(
        self,
        steps: int | None = None,
        *,
        data: Any = None,
        draws: int | None = None,
        seed: Seed = None,
    ) -> xr.Dataset:
        """Simulate as a :class:`Fit` does, each path from another draw: 1,000 by default.

        A level of a random intercept that only ``data`` has draws its own effect.
        """
        posterior, seed = self._meeting(data, seed)
        draws = self._default_draws if draws is None else draws
        return Result.simulate(posterior, steps, data=data, draws=draws, seed=seed)

    def forecast(
        self, steps: int | None = None, *, data: Any = None, seed: Seed = None, **options: Any
    ) -> xr.Dataset:
        """Forecast as a :class:`Fit` does, each path from another draw."""
        posterior, seed = self._meeting(data, seed)
        return Result.forecast(posterior, steps, data=data, seed=seed, **options)

    def _applied(self, model: ModelBase) -> "Posterior":
        kept = {name: self.idata[name].to_dataset() for name in self.idata.children}
        stale = "log_likelihood", "observed_data", "posterior_predictive"
        tree = xr.DataTree.from_dict({name: g for name, g in kept.items() if name not in stale})
        return Posterior(model, tree)

    @property
    def n_params(self) -> int:
        """The number of parameters. Random effects count by their standard deviations."""
        return self._effects.layout.n_params

    @property
    def converged(self) -> bool:
        """Whether the diagnostics found nothing to put in :attr:`message`."""
        return not self.message

    @property
    def params(self) -> xr.Dataset:
        """The parameters over ``chain`` and ``draw``, in the data's units."""
        linked = [variable_name(b) for b in self._effects.blocks if b.is_free and not is_plain(b)]
        return inference_data.posterior_group(self._effects, self._chains).drop_vars(linked)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return the rows and columns of a fit's summary, and for NUTS ``r_hat`` and bulk ``ess``.

        ``estimate`` and ``se`` are the mean and standard deviation. Intervals have equal tails.
        """
        return summarise(self._effects, self._chains, level, self.method == NUTS)

    def renumbered_summary(self, order: np.ndarray | None, level: float) -> pd.DataFrame:
        move = self._effects.layout.relabelling(order)
        return summarise(self._effects, move(self._chains), level, False)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model, its data and the draws to one NetCDF file, for :func:`load`."""
        save_posterior(self.model.definition, self.idata, path)

    def log_likelihood(self, kind: str | None = None) -> xr.DataArray:
        """Return the pointwise log-likelihood over ``chain``, ``draw`` and the scored steps.

        Parameters
        ----------
        kind
            "leave-one-out" for log p(step | all other steps), the default for a model without
            lagged responses; "one-step" for log p(step | earlier steps), the default otherwise;
            or "sequence" for one term per sequence. All are given any random effects.
        """
        kind = pointwise.resolve_kind(self.source, kind)
        if "log_likelihood" in self.idata.children:
            for stored in self.idata["log_likelihood"].data_vars.values():
                if stored.attrs.get("kind") == kind:
                    return stored
        return pointwise.log_likelihood(self.source, len(self._chains), kind)

    def loo(self, kind: str | None = None, **options: Any) -> Any:
        """Return ``arviz.loo`` on the terms of :meth:`log_likelihood`, to which ``options`` go.

        On one-step terms it ranks models well, but each term has still seen the future through the
        parameters: :meth:`leave_future_out` is the strict test.
        """
        posterior, name = self.idata["posterior"].to_dataset(), observed_name(self.problem)
        return pointwise.loo(posterior, self.log_likelihood(kind), name, options)

    def leave_future_out(
        self, first: int | None = None, *, pareto_k: float = 0.7, seed: Seed = None, **options: Any
    ) -> FutureScore:
        """Score each step's forecast, with parameters learnt from the earlier steps alone.

        Draws are reweighted as steps come in, and sampled anew when the weights grow unreliable.
        The sequences of a panel advance together.

        Parameters
        ----------
        first
            The number of steps that are only learnt from. By default, half of them.
        pareto_k
            The Pareto k of the weights above which the model is sampled again.
        seed, **options
            As for :meth:`Model.sample`.
        """
        model, rng = self.model, np.random.default_rng(seed)
        options = sampler_options({"quiet": True, "random_seed": rng} | options)

        def draw(earlier: Problem) -> np.ndarray:
            mode = replace(model.definition, problem=earlier).modes().optima[0].coefs
            draws = run_nuts(Target(earlier, model.definition.prior, mode), options)[0]
            return self._effects.conditional_coefs(draws.reshape(-1, draws.shape[2]))

        given = self._effects.conditional_problem(model.definition.problem)
        return leave_future_out(model.definition.problem, given, draw, first, pareto_k)

    def add_predictive(self, seed: Seed = None) -> xr.DataTree:
        """Simulate once from each draw, and return ``idata`` with its ``posterior_predictive``."""
        problem, rng = self.problem, np.random.default_rng(seed)
        drawn = Generator(problem, self._draws, len(self._draws), rng).run().responses
        y = np.stack([drawn[name] for name in problem.spec.needs.responses], axis=-1)
        y = y.reshape(*self._chains.shape[:2], *y.shape[1:])
        self.idata["posterior_predictive"] = inference_data.observed_group(
            self.source, y, *inference_data.SAMPLE_DIMS
        )
        return self.idata

    def _report(self) -> Report:
        chains, draws = self._chains.shape[:2]
        method = f"NUTS; {chains} chain(s) of {draws:,} draws"
        if "bound" in self.idata.children:
            method = (
                f"Variational EM; evidence bound {self.idata['bound/bound'].to_numpy()[-1]:.2f}"
            )
        definition = self.model.definition
        lines = [*describe_with_priors(definition.problem, definition.prior), ("Method", method)]
        lines += [("Warning", self.message)] if self.message else []
        return Report(lines, (), self.summary())
