"""to_pymc(), mostly through PyTensor's interpreter, which needs no compiler."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.pytensorf import rewrite_pregrad

import pymc_nhms as nhms
from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.sampling.inference_data import posterior_group
from pymc_nhms.sampling.space import Space
from tests.families.cases import CASES

QUICK = {"progressbar": False, "compile_kwargs": {"mode": NUMPY_MODE}}


def assert_same_as_the_fit(model):
    """At a random point, the terms, the prior and the gradient are those that the fit computes."""
    pymc, space = model.to_pymc(), Space(model.definition.prior)
    point = np.random.default_rng(0).normal(0, 0.3, space.size)
    names = [value.name for value in pymc.value_vars]
    values = dict(zip(names, np.split(point, space.edges[1:-1]), strict=True))
    *priors, terms = pymc.logp(sum=False)
    gradients = pt.concatenate(pt.grad(rewrite_pregrad(pymc.logp()), pymc.value_vars))
    outputs = [terms, sum(priors), gradients]
    terms, prior, gradient = pymc.compile_fn(outputs, mode=NUMPY_MODE, inputs=pymc.value_vars)(
        values
    )

    (coefs,), (density,) = space.to_coefs(point[None])
    likelihood = Likelihood(model.definition.problem)
    likelihood.value(coefs)
    np.testing.assert_allclose(terms, likelihood.terms, atol=1e-9)
    assert prior == pytest.approx(density)
    expected = space.pullback(point[None], likelihood.gradient()[None])[0]
    np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "Normal" else pytest.mark.slow) for n in CASES]
)
def test_every_family_has_the_likelihood_of_the_fit(name):
    table = CASES[name].table(60)
    table.loc[[20, 41], CASES[name].family.responses[0]] = np.nan
    assert_same_as_the_fit(CASES[name].model(table))


@pytest.mark.parametrize(
    "options",
    [
        {"transition": nhms.Logit("~ x", order=2), "sequence": "animal", "initial": "~ x"},
        {"transition": nhms.Logit(allowed=[[1, 1], [0, 1]]), "known": "seen"},
        {"priors": {"transition": pm.Dirichlet.dist([2, 3]), "y_sigma": pm.Gamma.dist(2, 1)}},
        pytest.param({"transition": nhms.Probit("~ x"), "initial": 1}, marks=pytest.mark.slow),
        pytest.param({"transition": nhms.Logit("~ x", floor="estimated")}, marks=pytest.mark.slow),
        pytest.param({"transition": nhms.Threshold("x", at=0)}, marks=pytest.mark.slow),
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


@pytest.mark.slow
def test_find_mle_and_recover_regimes_agree_with_the_fit(lynx_model, lynx_fit):
    pymc = lynx_model.to_pymc()
    found = nhms.find_mle(pymc, start=dict(lynx_fit.params))
    assert found.loglik == pytest.approx(lynx_fit.loglik)
    assert found.n_params == lynx_fit.n_params
    smoothed = nhms.recover_regimes(lynx_fit.params, pymc)["y_smoothed"]
    np.testing.assert_allclose(smoothed, lynx_fit.smoothed(), atol=1e-9)
