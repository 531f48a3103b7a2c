"""A PyMC model with draws from its posterior."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nhms.distributions.sampled_chain import SampledChain, sampled_chains, snapshot
from pymc_nhms.prediction.source import Source
from pymc_nhms.pymc_models.variable_source import source_of
from pymc_nhms.results.switching_result import SwitchingResult
from pymc_nhms.sampling import pointwise
from pymc_nhms.sampling.posterior_summary import summary_table
from pymc_nhms.sampling.relabelling import SAMPLE_DIMS, renumbered
from pymc_nhms.typesetting import Printable, Report


def from_pymc(
    model: pm.Model, idata: xr.DataTree | xr.Dataset, name: str | None = None
) -> "PyMCPosterior":
    """Decode, check and forecast a model that was written in PyMC.

    Parameters
    ----------
    model
        Any model with a :class:`MarkovSwitching`, :class:`HiddenMarkov` or :class:`SwitchingAR`.
        A potential made with :func:`forward_loglik` has decodings and scores only. The result
        keeps the data that the model has now.
    idata
        The result of ``pm.sample``, or a Dataset of parameters such as ``find_mle(...).params``.
    name
        The variable, where the model has several hidden chains.
    """
    if not isinstance(model, pm.Model):
        raise ValueError(f"from_pymc takes a pm.Model first, not {type(model).__name__}.")
    return PyMCPosterior(model, only_chain(snapshot(model), idata, name))


def only_chain(model: pm.Model, idata: xr.DataTree | xr.Dataset, name: str | None) -> SampledChain:
    """Return the chain of a snapshot that ``name`` picks, or its only one."""
    sampled, *others = sampled_chains(model, idata, None if name is None else [name], "name")
    if others:
        raise ValueError(
            f"The model has the hidden chains {[own.name for own in (sampled, *others)]}. Pick one "
            "with from_pymc(model, idata, name=...), which also takes find_mle's params as idata."
        )
    return sampled


class PyMCPosterior(SwitchingResult, Printable):
    """The result of :func:`from_pymc`. It answers as a :class:`Posterior` does.

    Attributes
    ----------
    model : pm.Model
    name : str
        The variable that it describes.
    params : xarray.Dataset
        The draws.
    """

    _default_draws = 1000

    def __init__(self, model: pm.Model, sampled: SampledChain) -> None:
        self.model, self.name, self.params, self._sampled = (
            model,
            sampled.name,
            sampled.draws,
            sampled,
        )

    @cached_property
    def source(self) -> Source:
        return source_of(self._sampled)

    @property
    def n_obs(self) -> int:
        """The number of scored rows."""
        return int(self.source.has_term.sum())

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each entry's mean (``estimate``), ``se``, interval, ``r_hat`` and bulk ``ess``."""
        return _summary(self.params, level, is_chain=True)

    def renumbered_summary(self, order: np.ndarray | None, level: float) -> pd.DataFrame:
        return _summary(renumbered(self._sampled.model, self.params, order), level, is_chain=False)

    def log_likelihood(self, kind: str | None = None) -> xr.DataArray:
        """Return the terms of the scored steps, as :meth:`Posterior.log_likelihood` does."""
        sizes = [self.params.sizes.get(dim, 1) for dim in SAMPLE_DIMS]
        return pointwise.log_likelihood(self.source, sizes[0], kind)

    def loo(self, kind: str | None = None, **options: Any) -> Any:
        """Return ``arviz.loo`` on :meth:`log_likelihood`, which leaves out unscored rows."""
        return pointwise.loo(_by_chain(self.params), self.log_likelihood(kind), self.name, options)

    def _report(self) -> Report:
        sizes = f"{self.source.regimes} regimes, {self.n_obs:,} scored rows"
        lines = [("Variable", f"{self.name}: {sizes}"), ("Draws", f"{self._sampled.n_draws:,}")]
        return Report(lines, table=self.summary() if self.params else None)


def _by_chain(draws: xr.Dataset) -> xr.Dataset:
    absent = [dim for dim in SAMPLE_DIMS if dim not in draws.dims]
    return draws.expand_dims(absent).transpose(*SAMPLE_DIMS, ...)


@np.errstate(all="ignore")
def _summary(draws: xr.Dataset, level: float, is_chain: bool) -> pd.DataFrame:
    arrays = _by_chain(draws).values()
    labels = pd.Index(
        f"{array.name}[{', '.join(map(str, place))}]" if place else array.name
        for array in arrays
        for place in product(*(array[dim].values for dim in array.dims[2:]))
    )
    values = np.concatenate([x.to_numpy().reshape(*x.shape[:2], -1) for x in arrays], axis=2)
    return summary_table(labels, values.astype(float), level, is_chain)
