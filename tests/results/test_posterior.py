import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_nhms as nhms
from pymc_nhms.results.posterior import Posterior
from pymc_nhms.sampling.diagnosis import verdict_on

QUIET = {"seed": 0, "quiet": True, "cores": 1}


def two_levels(table, **options):
    return nhms.Model(table, regimes=2, emission=nhms.Normal("y ~ 1"), **options)


def switching(rng, rows, regimes=2, leaving=0.06):
    return np.cumsum((rng.random(rows) < leaving) * rng.integers(1, regimes, rows)) % regimes


@pytest.fixture(scope="module")
def long():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": rng.normal(3.0 * switching(rng, 1000))})
    table.loc[[5, 500], "y"] = np.nan
    return two_levels(table)


@pytest.fixture(scope="module")
def posterior(long):
    return long.sample(800, chains=2, tune=300, **QUIET)


def test_a_long_series_gives_the_mle_and_its_standard_errors(long, posterior):
    fit = long.fit()
    ours, theirs = posterior.summary(), fit.summary()
    assert posterior.converged
    assert ours.index.equals(theirs.index)
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 0.3 * theirs["se"]).all()
    np.testing.assert_allclose(ours["se"], theirs["se"], rtol=0.12)
    np.testing.assert_allclose(posterior.smoothed(), fit.smoothed(), atol=0.03)
    assert set(posterior.params) == set(fit.params)


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_arviz_reads_the_draws_as_they_are(posterior):
    idata = posterior.idata
    assert az.summary(idata)["r_hat"].astype(float).max() <= 1.01
    draw = idata["posterior"].to_dataset().isel(chain=0, draw=0)
    assert idata["log_likelihood"]["y"][0, 0].sum() == pytest.approx(posterior.model.loglik(draw))
    assert az.loo(idata).n_data_points == posterior.n_obs == 998
    assert az.loo(idata).elpd == pytest.approx(posterior.loo("one-step").elpd)
    # A step is easier to predict from both sides than from the past alone.
    assert posterior.loo("one-step").elpd < posterior.loo().elpd - 20
    for plot in (az.plot_trace, az.plot_rank, az.plot_energy):
        assert plot(idata, backend="matplotlib").viz["figure"].item().axes
    plt.close("all")


# ArviZ divides zero by zero for the R-hat of a fixed entry.
FIXED_ENTRIES = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:arviz_stats")


@FIXED_ENTRIES
def test_fixed_entries_have_no_r_hat_and_set_no_global_filter(plain):
    posterior = two_levels(plain, transition=nhms.Logit("~ x")).sample(chains=2, tune=300, **QUIET)
    table = az.summary(posterior.idata, round_to="none")
    assert table["r_hat"].isna().equals(table["sd"] == 0)
    assert table["r_hat"].isna().sum() == 4
    with warnings.catch_warnings():
        warnings.resetwarnings()
        Posterior(posterior.model, posterior.idata)
        assert not warnings.filters


@pytest.mark.parametrize("panel", [None, "id"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_draws_with_periods_or_zoned_times_go_to_netcdf(plain, zone, panel, tmp_path):
    days = pd.date_range("2001-01-01", periods=len(plain), tz=zone)
    table = plain.assign(
        day=days if zone else days.to_period("D"), id=np.where(plain.index < 90, "a", "b")
    )
    posterior = two_levels(table, time="day", sequence=panel).approximate(20, seed=0)
    posterior.add_predictive(0).to_netcdf(tmp_path / "draws.nc")
    with xr.open_datatree(tmp_path / "draws.nc") as again:
        np.testing.assert_array_equal(again["log_likelihood"]["time"], days.to_numpy("M8[ns]"))
        np.testing.assert_array_equal(again["observed_data"]["y"], plain["y"])


@FIXED_ENTRIES
def test_arviz_summarises_a_forbidden_move(plain):
    onward = nhms.Logit("~ x", allowed=[[1, 1], [0, 1]])
    model = two_levels(plain.sort_values("truth"), transition=onward)
    posterior = model.sample(chains=2, tune=300, **QUIET)
    assert np.isfinite(az.summary(posterior.idata, round_to="none")["ess_bulk"]).all()
    assert np.isfinite(az.loo(posterior.idata).elpd)
    assert np.isneginf(posterior.params["transition_coef"][..., 1, 0, 0]).all()
    draw = posterior.idata["posterior"].to_dataset().isel(chain=0, draw=0)
    assert (np.exp(draw["transition_coef"][1, 0, 0]) == 0).all()
    terms = posterior.log_likelihood("one-step")
    assert model.loglik(draw) == pytest.approx(float(terms[0, 0].sum()))


def test_chains_that_give_a_regime_to_one_outlier_say_so(plain):
    outlier = two_levels(plain.assign(y=plain["y"].mask(plain.index == 50, 50)))
    with pytest.warns(nhms.FitWarning, match=r"set aside: regime \d is an outlier, at row 50"):
        assert outlier.fit("map").converged
    with pytest.warns(nhms.FitWarning, match=r"regime \d is an outlier, at row 50"):
        outlier.sample(500, chains=2, **QUIET)


def test_an_approximation_names_the_outlier_that_chains_would_find(plain):
    outlier = two_levels(plain.assign(y=plain["y"].mask(plain.index == 50, 50)))
    with pytest.warns(nhms.FitWarning, match=r"regime \d is an outlier, at row 50"):
        assert not outlier.approximate(seed=0).converged


def test_random_intercepts_do_not_hide_an_outlier():
    rng = np.random.default_rng(0)
    group = np.repeat(range(10), 20)
    y = rng.normal(rng.normal(size=10)[group])
    y[50] = 60
    emission = nhms.Normal("y ~ 1 + (1 | g)", shared="sigma")
    model = nhms.Model({"y": y, "g": group}, regimes=2, emission=emission)
    with pytest.warns(nhms.FitWarning, match=r"regime \d is an outlier, at row 50"):
        assert not model.sample(200, chains=2, tune=200, **QUIET).converged


def test_dry_days_do_not_excuse_a_narrow_regime_in_the_draws():
    rng = np.random.default_rng(0)
    y = rng.gamma(2, 4, 200) * ((np.arange(200) // 50 % 2 == 1) & (rng.random(200) < 0.9))
    y[[20, 120]] = 3.0, 3.001
    model = nhms.Model({"y": y}, regimes=2, emission=nhms.HurdleGamma("y ~ 1"))
    spike = {"y_mu": [3.0005, 8], "y_sigma": [5e-4, 6], "y_psi": [0.02, 0.9]}
    draws = model.at(spike | {"transition": [[0.98, 0.02], [0.02, 0.98]]})._draws
    assert verdict_on(model.definition.problem, draws).problem.startswith("regime 0 is very narrow")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pymc_nhms.FitWarning")
def test_an_approximation_that_gives_a_regime_to_one_outlier_says_so():
    starved = []
    for rng in np.random.default_rng(0).spawn(20):
        y = rng.gamma(4, 1 + 3 * switching(rng, 200))
        y[60] = 20 * y.max()
        posterior = nhms.Model({"y": y}, regimes=2, emission=nhms.Gamma("y ~ 1")).approximate(
            seed=rng
        )
        if posterior.smoothed().sum().min() < 1.9:
            starved.append(posterior.message)
    assert all("is an outlier, at row 60" in message for message in starved)
    assert any(message.startswith("In the draws") for message in starved)


@pytest.mark.parametrize("estimate", [lambda m: m.fit("map"), lambda m: m.approximate(10)])
def test_a_collapse_under_priors_is_not_sent_back_to_priors(estimate):
    y = np.concatenate([np.zeros(50), np.random.default_rng(0).normal(5, 1, 50)])
    with pytest.warns(nhms.FitWarning, match="scale of regime 0 runs to zero") as caught:
        assert not estimate(two_levels({"y": y})).converged
    assert "method='map'" not in str(caught[0].message)


def test_a_posterior_is_rebuilt_from_its_idata(long, posterior):
    pd.testing.assert_frame_equal(Posterior(long, posterior.idata).summary(), posterior.summary())
    assert "NUTS; 2 chain(s) of 800 draws" in repr(posterior)


@pytest.mark.filterwarnings("ignore:.*take more draws:pymc_nhms.FitWarning")
@pytest.mark.parametrize("method", ["approximate", "sample"])
def test_predictive_draws_follow_their_own_past(lynx_model, method):
    options = {"chains": 1, "tune": 300, **QUIET} if method == "sample" else {"seed": 0}
    idata = getattr(lynx_model, method)(200, **options).add_predictive(seed=0)
    y, observed = idata["posterior_predictive"]["y"][0].to_numpy(), idata["observed_data"]["y"]
    assert np.corrcoef(y[:, 51:].ravel(), y[:, 50:-1].ravel())[0, 1] > 0.7
    assert abs(np.corrcoef(y[:, 51:].ravel(), np.tile(observed[50:-1], 200))[0, 1]) < 0.1


@pytest.mark.parametrize("method", ["approximate", "sample"])
def test_units_only_rescale_the_posterior(plain, method):
    def draws(table):
        emission, transition = nhms.Normal("y ~ x"), nhms.Logit("~ x")
        model = nhms.Model(table, regimes=2, emission=emission, transition=transition)
        if method == "sample":
            return model.sample(2000, chains=2, tune=300, **QUIET).params
        return model.approximate(4000, seed=0).params

    base, moved = draws(plain), draws(plain.assign(y=1e6 * plain["y"], x=1e5 + plain["x"] / 50))
    back = {
        "y_sigma": moved["y_sigma"] / 1e6,
        "y_mu_coef": moved["y_mu_coef"].to_numpy() @ [[1, 0], [1e5, 1 / 50]] / 1e6,
        "transition_coef": moved["transition_coef"].to_numpy() @ [[1, 0], [1e5, 1 / 50]],
    }
    for name, values in back.items():
        if method == "approximate":
            np.testing.assert_allclose(values, base[name], atol=1e-3)
        # Rounding sets chains apart, so only their laws agree: each quartile within 5 errors.
        ours, theirs = (
            np.quantile(v, [0.25, 0.5, 0.75], axis=(0, 1)) for v in (values, base[name])
        )
        assert (abs(ours - theirs) <= 0.2 * base[name].std(["chain", "draw"]).values).all()


@pytest.mark.parametrize("name", ["initvals", "var_names", "step"])
def test_arguments_that_cannot_apply_are_refused(long, name):
    with pytest.raises(ValueError, match=f"does not take {name}="):
        long.sample(**{name: None})


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro"])
def test_every_sampler_gives_the_conjugate_posterior(plain, sampler):
    pytest.importorskip(sampler)
    table = plain.assign(count=np.random.default_rng(0).poisson(1 + 4 * plain["truth"]))[:30]
    table["truth"] = np.arange(30) // 5 % 2
    priors = {"count_mu": pm.Gamma.dist(2, 1), "transition": pm.Dirichlet.dist([2, 3])}
    model = nhms.Model(
        table, regimes=2, emission=nhms.Poisson("count ~ 1"), known="truth", initial="uniform",
        priors=priors,
    )  # fmt: skip
    params = model.sample(2000, chains=2, tune=400, nuts_sampler=sampler, **QUIET).params
    shapes = 2 + table.groupby("truth")["count"].sum()
    np.testing.assert_allclose(params["count_mu"].mean(["chain", "draw"]), shapes / 16, rtol=0.02)
    np.testing.assert_allclose(
        params["count_mu"].std(["chain", "draw"]), shapes**0.5 / 16, rtol=0.07
    )
    moves = np.array([[12 + 2, 3 + 3], [2 + 2, 12 + 3]])
    expected = moves / moves.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(params["transition"].mean(["chain", "draw"]), expected, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("differing", ["slopes", "scales"])
def test_regimes_with_equal_levels_keep_their_labels(differing):
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    if differing == "slopes":
        regimes, formula = 2, "y ~ x"
        y = rng.normal(np.array([-1, 1])[switching(rng, 600)] * x)
    else:
        regimes, formula, regime = 3, "y ~ 1", switching(rng, 600, 3)
        y = rng.normal(np.array([0, 0, -2])[regime], np.array([0.5, 1, 3])[regime])
    model = nhms.Model({"y": y, "x": x}, regimes=regimes, emission=nhms.Normal(formula))
    ours, theirs = model.sample(**QUIET).summary(), model.fit().summary()
    assert ours["r_hat"].max() <= 1.01
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 2 * ours["se"]).all()


@pytest.mark.slow
def test_separate_modes_are_named():
    """Three equal clusters for two regimes: the middle one joins either side."""
    noise = np.random.default_rng(0).normal(0, 0.3, 40)
    y = np.concatenate([noise - 3, noise[:20] + 0.04, -noise[19::-1], 3 - noise[::-1]])
    with pytest.warns(nhms.FitWarning, match=r"2 separate modes.*y_.*% of the mass.*no chain"):
        two_levels({"y": y}).sample(400, **QUIET)


@pytest.mark.slow
def test_leave_future_out_scores_a_little_below_the_fitted_terms(lynx_model):
    posterior = lynx_model.approximate(seed=0)
    score = posterior.leave_future_out(90, chains=2, seed=0)
    assert list(score.pointwise.index) == list(range(1913, 1935))
    fitted = posterior.log_scores().loc[1913:].sum()
    assert fitted - 10 < score.elpd < fitted
