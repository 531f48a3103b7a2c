"""The model of Ailliot and Pene, from their published values to a posterior."""

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytest

from pymc_nhms import datasets, find_mle
from pymc_nhms.distributions import SwitchingAR, recover_regimes
from tests.distributions.reference import evaluate

Y = datasets.lynx()["y"].to_numpy()
LEAVING = np.array([[-42.4, 12.8], [9.07, -3.33]])
PUBLISHED = {
    "beta": np.array([[0.54, 1.11, -0.24], [1.03, 1.49, -0.87]]),
    "sigma": np.array([0.14, 0.22]),
    "slope": LEAVING @ [[1, 0], [3, 1]],  # the model centres the lag at 3
}
SAMPLING = {"draws": 200, "tune": 300, "chains": 1, "progressbar": False, "random_seed": 1,
            "compute_convergence_checks": False, "initvals": PUBLISHED}  # fmt: skip


@pytest.fixture(scope="module")
def idata(lynx_by_hand):
    return pm.sample(model=lynx_by_hand, nuts_sampler="pymc", **SAMPLING)


def test_likelihood_at_the_published_values(lynx_by_hand):
    by_hand = pm.do(cloudpickle.loads(cloudpickle.dumps(lynx_by_hand)), PUBLISHED).observedlogp
    ready_made = SwitchingAR.dist(
        PUBLISHED["beta"], PUBLISHED["sigma"], LEAVING, transition_lags=[2], presample=Y[:2],
        steps=112,
    )  # fmt: skip
    found = evaluate(by_hand, pm.logp(ready_made, Y[2:]).sum())
    np.testing.assert_allclose(found, 26.8615, atol=5e-5, rtol=0)


def test_maximum_from_the_published_values(lynx_by_hand, interpreted):
    mle = find_mle(lynx_by_hand, start=PUBLISHED)
    assert (mle.converged, mle.n_params) == (True, 12)
    assert mle.loglik == pytest.approx(27.4261, abs=5e-5)
    beta = [[0.5427, 1.1147, -0.2393], [1.0259, 1.4916, -0.8707]]
    np.testing.assert_allclose(mle.params["beta"], beta, atol=5e-5)
    np.testing.assert_allclose(mle.params["sigma"], [0.1441, 0.2210], atol=5e-5)
    np.testing.assert_allclose(mle.params["slope"][:, 1], [13.86, -3.352], rtol=2e-4)


def test_find_map_trades_likelihood_for_prior(lynx_by_hand, interpreted):
    mode = pm.find_MAP(
        model=lynx_by_hand, initvals=PUBLISHED, jitter=False, return_inferencedata=True,
        progressbar=False,
    )["posterior"].to_dataset().squeeze()  # fmt: skip
    np.testing.assert_allclose(mode["beta"], PUBLISHED["beta"], atol=0.2)
    assert 0 < mode["slope"][0, 1] < 13.86


def check_posterior(idata, model):
    """Draws must fit like those of a plain autoregression or better, whichever mode they are in."""
    design = np.c_[np.ones(112), Y[1:-1], Y[:-2]]
    variance = np.linalg.lstsq(design, Y[2:])[1][0] / 112
    one_regime = -56 * np.log(2 * np.pi * np.e * variance)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        idata = pm.compute_log_likelihood(idata.copy(), model=model, progressbar=False)
    loglik = idata["log_likelihood"]["y"].sum("year")
    # Four parameters cost a posterior draw 2 on average, with a standard deviation of 1.4.
    assert loglik.mean() > one_regime - 3
    assert loglik.std() > 0.7
    return idata


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_nuts_and_loo_with_one_term_a_year(lynx_by_hand, idata):
    idata = check_posterior(idata, lynx_by_hand)
    assert idata["log_likelihood"]["y"].dims == ("chain", "draw", "year")
    assert az.loo(idata).n_data_points == 112


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["nutpie", "numpyro"])
def test_other_samplers(lynx_by_hand, sampler):
    pytest.importorskip(sampler)
    check_posterior(pm.sample(model=lynx_by_hand, nuts_sampler=sampler, **SAMPLING), lynx_by_hand)


def test_gradient_is_the_same_in_jax(lynx_by_hand, interpreted):
    pytest.importorskip("jax")
    point = {"beta": PUBLISHED["beta"], "sigma_log__": np.log([0.1, 0.3]), "slope": LEAVING}
    expected = lynx_by_hand.compile_dlogp()(point)
    np.testing.assert_allclose(lynx_by_hand.compile_dlogp(mode="JAX")(point), expected, rtol=1e-9)


def test_regimes_of_each_draw(lynx_by_hand, idata, interpreted):
    regimes = recover_regimes(idata, lynx_by_hand, random_seed=0)
    assert regimes["y_smoothed"].sizes == {"chain": 1, "draw": 200, "year": 112, "regime": 2}
    second = regimes["y_smoothed"].sel(regime=1).mean(["chain", "draw"])
    np.testing.assert_allclose(regimes["y_regime"].mean(["chain", "draw"]), second, atol=0.15)
    assert second["year"][0] == 1823


@pytest.mark.slow
def test_posterior_predictive_draws_follow_their_own_past(lynx_by_hand, idata):
    drawn = pm.sample_posterior_predictive(idata, lynx_by_hand, random_seed=0, progressbar=False)
    y = drawn["posterior_predictive"]["y"][0, :, 50:].to_numpy()
    own = [np.corrcoef(series[1:], series[:-1])[0, 1] for series in y]
    observed = [np.corrcoef(series, Y[51:-1])[0, 1] for series in y]
    assert np.median(own) > 0.7
    assert abs(np.median(observed)) < 0.15
