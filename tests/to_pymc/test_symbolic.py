"""to_pymc(), mostly through PyTensor's interpreter, which needs no compiler."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pymc.distributions.shape_utils import change_dist_size

import pymc_nhms as nhms
from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.sampling.inference_data import posterior_group
from tests.families.cases import CASES
from tests.to_pymc.points import assert_same_as_the_fit

QUICK = {"progressbar": False, "compile_kwargs": {"mode": NUMPY_MODE}}


def test_an_autoregression_with_gaps_has_the_likelihood_of_the_fit():
    table = CASES["Normal"].table(60)
    table.loc[[20, 41], "y"] = np.nan
    assert_same_as_the_fit(CASES["Normal"].model(table))


@pytest.mark.parametrize(
    "options",
    [
        {"transition": nhms.Logit("~ x", order=2), "sequence": "animal", "initial": "~ x"},
        {"transition": nhms.Logit(allowed=[[1, 1], [0, 1]]), "known": "seen"},
        {"priors": {"transition": pm.Dirichlet.dist([2, 3]), "y_sigma": pm.Gamma.dist(2, 1)}},
        pytest.param({"transition": nhms.Probit("~ x"), "initial": 1}, marks=pytest.mark.thorough),
    ],
)
def test_every_kind_of_chain_has_the_likelihood_of_the_fit(plain, options):
    table = plain.assign(animal=np.arange(200) // 25, seen=np.where(plain.index == 9, 0, np.nan))
    assert_same_as_the_fit(nhms.Model(table, regimes=2, emission=nhms.Normal("y ~ x"), **options))


def test_variables_are_the_reported_parameters(lynx_model, lynx_fit):
    pymc = lynx_model.to_pymc()
    dims = {rv.name: pymc.named_vars_to_dims[rv.name] for rv in pymc.free_RVs}
    assert dims == {name: values.dims for name, values in lynx_fit.params.items()}
    assert pymc.coords["time"] == tuple(range(1823, 1935))


def test_the_observed_variable_is_a_markov_switching(lynx_model):
    pymc = cloudpickle.loads(cloudpickle.dumps(lynx_model.to_pymc()))
    assert isinstance(pymc["y"].owner.op, nhms.MarkovSwitching)
    assert "y ~ MarkovSwitching(y_mu_coef, y_sigma, transition_coef)" in pymc.str_repr()
    with pytest.raises(ValueError, match="one series"):
        change_dist_size(pymc["y"], 3)


def test_pymc_reads_our_draws(lynx_model, lynx_fit):
    draws = np.tile(lynx_fit.coefs, (1, 40, 1))
    idata = xr.DataTree.from_dict(
        {"posterior": posterior_group(lynx_model.definition.prior.effects, draws)}
    )
    with lynx_model.to_pymc():
        terms = pm.compute_log_likelihood(idata, **QUICK)["log_likelihood"]["y"]
        paths = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False)
    assert terms.dims == ("chain", "draw", "time")
    np.testing.assert_allclose(terms.sum("time"), lynx_fit.loglik)

    # Each path follows its own past; the observed cycle soon says nothing about it.
    y, observed = (
        paths["posterior_predictive"]["y"][0, :, 50:].to_numpy(),
        paths["observed_data"]["y"],
    )
    assert np.corrcoef(y[:, 1:].ravel(), y[:, :-1].ravel())[0, 1] > 0.7
    assert abs(np.corrcoef(y.ravel(), np.tile(observed[49:-1], 40))[0, 1]) < 0.15


def test_draws_from_the_prior_look_like_data(lynx_model):
    with lynx_model.to_pymc():
        idata = pm.sample_prior_predictive(60, random_seed=0, compile_kwargs={"mode": NUMPY_MODE})
    y, observed = idata["prior_predictive"]["y"][0].to_numpy(), nhms.datasets.lynx()["y"]
    assert 0.5 < np.median(y.std(axis=1)) / observed.std() < 4
    assert (np.abs(y - observed.mean()).max(axis=1) < 20 * observed.std()).mean() > 0.6


def test_an_estimated_threshold_is_refused(plain):
    emission, transition = nhms.Normal("y ~ 1"), nhms.Threshold("x")
    with pytest.raises(ValueError, match="step function of threshold"):
        nhms.Model(plain, regimes=2, emission=emission, transition=transition).sample()


def test_a_slash_in_a_name_becomes_an_underscore(plain):
    table = plain.assign(**{"mm/day": plain["y"], "site/plot": plain.index // 50})
    model = nhms.Model(table, regimes=2, emission=nhms.Normal("`mm/day` ~ 1"))
    posterior = model.approximate(10)
    assert set(posterior.params) == {"mm_day_mu", "mm_day_sigma", "transition"}
    assert "mm_day" in posterior.idata["observed_data"]
    assert "mm/day" in posterior.forecast(1)
    grouped = nhms.Model(table, regimes=2, emission=nhms.Normal("`mm/day` ~ (1 | `site/plot`)"))
    assert "mm_day_mu_site_plot" in grouped.to_pymc().named_vars


@pytest.mark.thorough
def test_find_mle_and_recover_regimes_agree_with_the_fit(lynx_model, lynx_fit):
    pymc = lynx_model.to_pymc()
    found = nhms.find_mle(pymc, start=dict(lynx_fit.params))
    assert found.loglik == pytest.approx(lynx_fit.loglik)
    assert found.n_params == lynx_fit.n_params
    smoothed = nhms.recover_regimes(lynx_fit.params, pymc)["y_smoothed"]
    np.testing.assert_allclose(smoothed, lynx_fit.smoothed(), atol=1e-9)
