"""A model written in PyMC answers as the same model does when it is written with formulas."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
import xarray as xr
from matplotlib import pyplot as plt
from scipy import stats
from scipy.integrate import quad
from scipy.special import logsumexp

import pymc_nhms as nhms
from tests.distributions.reference import all_paths, stationary, terms

P = np.array([[0.9, 0.1], [0.3, 0.7]])
MU, SIGMA = np.array([[0.0, 0.5, 1.0], [2.0, -0.4, -1.0]]), np.array([0.5, 1.0])
LEAVE = np.array([[-1.5, 0.8], [-0.5, -0.6]])
NONE = xr.Dataset()


@pytest.fixture(scope="module")
def table():
    """Two sequences. The first has a gap in the middle, and the second ends in a missing value."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": rng.normal(1, 1.5, 42), "x": rng.normal(size=42)})
    table["id"], table["day"] = np.repeat([3, 7], [24, 18]), np.r_[100:124, 200:218]
    table.loc[[10, 41], "y"] = np.nan
    return table


@pytest.fixture(scope="module")
def fit(table):
    model = nhms.Model(
        table, regimes=2, emission=nhms.Normal("y ~ lag(y, 1) + x"),
        transition=nhms.Logit("~ lag(y, 1)"), sequence="id", time="day", initial="stationary",
    )  # fmt: skip
    moves = LEAVE[:, None] * (1 - np.eye(2))[..., None]
    return model.at({"y_mu_coef": MU, "y_sigma": SIGMA, "transition_coef": moves})


@pytest.fixture(scope="module")
def own(table):
    rows = table.drop([0, 24])
    with pm.Model(coords={"day": rows["day"], "regime": [0, 1]}) as model:
        nhms.SwitchingAR(
            "y", MU, pmd.HalfNormal("sigma", dims="regime").values, LEAVE,
            covariates=pm.Data("x", rows["x"].to_numpy(), dims="day"),
            sequence=pm.Data("id", rows["id"].to_numpy(), dims="day"),
            presample=table["y"].to_numpy()[[0, 24], None], initial="stationary",
            observed=rows["y"], dims="day",
        )  # fmt: skip
    return nhms.from_pymc(model, xr.Dataset({"sigma": ("regime", SIGMA)}))


@pytest.mark.parametrize(
    "method", ["filtered", "predicted", "smoothed", "viterbi", "log_scores", "residuals"]
)
def test_a_panel_with_gaps_has_the_answers_and_labels_of_a_fit(own, fit, method):
    ours, theirs = (pd.DataFrame(getattr(result, method)()) for result in (own, fit))
    pd.testing.assert_frame_equal(ours, theirs.reindex(ours.index), check_index_type=False)
    assert ours.index.equals(theirs.index)
    assert own.n_obs == fit.n_obs


@pytest.mark.thorough
def test_a_forecast_carries_on_from_each_sequence_as_a_fits_does(own, fit):
    future = pd.DataFrame({"id": [3, 3, 3, 7, 7, 7], "x": [1, -1, 2, 0.5, 0, -2]})
    ours, theirs = (r.forecast(data=future, draws=4000, seed=1, summary=True) for r in (own, fit))
    assert {n: (v.dims, v.dtype) for n, v in ours.items()} == {
        n: (v.dims, v.dtype) for n, v in theirs.items()
    }
    xr.testing.assert_equal(ours.coords.to_dataset(), theirs.coords.to_dataset())
    for name in "y_mean", "y_quantile", "regime_probability":
        xr.testing.assert_allclose(ours[name].isel(time=0), theirs[name].isel(time=0), rtol=1e-7)
        np.testing.assert_allclose(ours[name], theirs[name], atol=0.1 if name[0] == "y" else 0.02)
    error = 4 * ours["y"].std("draw") / np.sqrt(4000)
    assert (abs(ours["y"].mean("draw") - theirs["y_mean"]) < error).all()
    np.testing.assert_allclose(
        ours["regime"].mean("draw"), theirs["regime_probability"][:, 1], atol=0.03
    )

    one = own.forecast(data=future[3:], draws=4000, seed=1)
    assert list(one["time"]) == [218, 219, 220]
    assert (abs(one["y"].mean("draw") - theirs["y_mean"][3:]) < error[3:]).all()


def test_simulations_begin_from_the_presample(own, fit):
    ours, theirs = (result.simulate(5, draws=3000, seed=2) for result in (own, fit))
    xr.testing.assert_equal(ours.coords.to_dataset(), theirs.coords.to_dataset())
    error = 4 * theirs.std("draw") * np.sqrt(2 / 3000)
    assert (abs(ours.mean("draw") - theirs.mean("draw")) < error).to_dataarray().all()
    xr.testing.assert_equal(ours, own.simulate(5, draws=3000, seed=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 2}, "need their 'x'"),
        ({"data": {"z": [1.0]}}, r"pm.Data are .*'x'"),
        ({"steps": 2, "data": {"x": [1.0, 2.0]}}, "has 2 rows, but needs 4"),
        ({"data": {"x": [1.0], "id": [5]}}, "sequence 5"),
        ({"data": {"x": [np.nan, 1.0]}}, "missing values"),
        ({"data": [1.0]}, "must map the names"),
    ],
)
def test_future_data_that_do_not_fit_are_refused(own, options, message):
    with pytest.raises(ValueError, match=message):
        own.forecast(**options)


def test_plots_take_it_or_refuse_it_by_name(own, fit):
    for plot in nhms.plots.series, nhms.plots.residuals:
        ours, theirs = (np.ravel(plot(result))[0].lines[0].get_ydata() for result in (own, fit))
        np.testing.assert_allclose(ours[~np.isnan(ours)][-15:], theirs[~np.isnan(theirs)][-15:])
    assert len(nhms.plots.probabilities(own).collections) == 3
    assert len(nhms.plots.lag_plot(own).collections[-1].get_offsets()) == 35
    with pytest.raises(ValueError, match="needs a formula model"):
        nhms.plots.transitions(own)
    plt.close("all")


COUNTS = np.array([1, 4, np.nan, 0, 7, 5])
RATES = np.array([[1.0, 4.0], [0.5, 6.0], [2.0, 3.0], [1.0, 5.0]])


@pytest.fixture(scope="module")
def counts():
    months = pd.period_range("2020-01", periods=6, freq="M")
    with pm.Model() as model:
        rate = pm.HalfNormal("rate", shape=2, initval=[1.0, 2.0])
        emission = pm.Poisson.dist(pm.Data("exposure", np.ones(6))[:, None] * rate)
        nhms.HiddenMarkov("y", emission, P, observed=pd.Series(COUNTS, months))
    draws = xr.Dataset({"rate": (("chain", "draw", "k"), RATES.reshape(2, 2, 2))})
    result = nhms.from_pymc(model, xr.DataTree.from_dict({"posterior": draws}))
    pm.set_data({"exposure": np.full(6, 9.0)}, model=model)  # which the result must not see
    return result


def test_draws_are_averaged_as_enumeration_has_it(counts):
    densities = np.nan_to_num(stats.poisson.logpmf(COUNTS[:, None], RATES[:, None]))
    paths, _ = all_paths(densities[0], P, stationary(P))
    joint = np.array([all_paths(density, P, stationary(P))[1] for density in densities])
    chances = np.exp(joint - logsumexp(joint, axis=1, keepdims=True)).mean(axis=0)
    np.testing.assert_allclose(counts.smoothed()[1], chances @ paths)
    np.testing.assert_array_equal(counts.viterbi(), paths[joint.mean(axis=0).argmax()])
    steps = np.array([terms(density, P) for density in densities])
    np.testing.assert_allclose(counts.log_scores(), np.log(np.exp(steps).mean(0)) + 0 * COUNTS)
    found = counts.log_likelihood("one-step")
    np.testing.assert_allclose(found.values.reshape(4, 5), steps[:, ~np.isnan(COUNTS)])

    ahead = counts.forecast(data={"exposure": [2.0, 3.0]}, draws=4000, seed=0, summary=True)
    last = np.exp(joint - logsumexp(joint, axis=1, keepdims=True)) @ np.eye(2)[paths[:, -1]]
    laws = np.array([last @ P, last @ P @ P])
    np.testing.assert_allclose(ahead["y_mean"], [2, 3] * (laws * RATES).sum(2).mean(1))
    np.testing.assert_allclose(ahead["y"].mean("draw"), ahead["y_mean"], rtol=0.05)
    grid = np.arange(60)
    cdf = (laws[0] * stats.poisson.cdf(grid[:, None, None], 2 * RATES)).sum(2).mean(1)
    np.testing.assert_array_equal(ahead["y_quantile"][:, 0], cdf.searchsorted([0.05, 0.5, 0.95]))
    assert ahead["y"].dtype == np.int64
    assert ahead.indexes["time"].equals(pd.period_range("2020-07", periods=2, freq="M"))


def one_regime(emission, y):
    with pm.Model() as model:
        nhms.HiddenMarkov("y", emission, [[1.0]], observed=y)
    return nhms.from_pymc(model, NONE)


Y, ONE = np.array([0.0, 1.0, 2.0, 3.0]), np.ones(1)
NORMAL = stats.norm(1, 2).cdf(Y)


@pytest.mark.parametrize(
    ("emission", "below", "at"),
    [
        (lambda: pm.StudentT.dist(4, mu=ONE, sigma=2), None, stats.t(4, 1, 2).cdf(Y)),
        (
            lambda: pm.Truncated.dist(pm.Normal.dist(ONE, 2), lower=-1),
            None,
            stats.truncnorm(-1, np.inf, 1, 2).cdf(Y),
        ),
        (
            lambda: pm.Truncated.dist(pm.Logistic.dist(ONE, 2), upper=5),
            None,
            stats.logistic(1, 2).cdf(Y) / stats.logistic(1, 2).cdf(5),
        ),
        (
            lambda: pm.NormalMixture.dist([0.3, 0.7], mu=[[1.0, 0.0]], sigma=2),
            None,
            0.3 * NORMAL + 0.7 * stats.norm(0, 2).cdf(Y),
        ),
        (
            lambda: pm.Censored.dist(pm.Normal.dist(ONE, 2), 0, 3),
            NORMAL * (Y > 0),
            np.maximum(NORMAL, Y == 3),
        ),
        (
            lambda: pm.HurdleGamma.dist(0.6 * ONE, alpha=2, beta=1),
            (0.4 + 0.6 * stats.gamma(2).cdf(Y)) * (Y > 0),
            0.4 + 0.6 * stats.gamma(2).cdf(Y),
        ),
        (
            lambda: pm.ZeroInflatedPoisson.dist(0.6, 2 * ONE),
            (0.4 + 0.6 * stats.poisson(2).cdf(Y - 1)) * (Y > 0),
            0.4 + 0.6 * stats.poisson(2).cdf(Y),
        ),
        (
            lambda: pm.Categorical.dist([[0.1, 0.2, 0.3, 0.4]]),
            [0, 0.1, 0.3, 0.6],
            [0.1, 0.3, 0.6, 1],
        ),
    ],
)
def test_residuals_follow_the_emissions_distribution_function(emission, below, at):
    below = at if below is None else np.array(below)
    expected = below + np.random.default_rng(3).random(4) * (at - below)
    found = one_regime(emission(), Y).residuals(seed=3)["y"]
    np.testing.assert_allclose(stats.norm.cdf(found), expected, atol=1e-7)


@pytest.mark.parametrize("kind", ["MvNormal", "VonMises", "independent"])
@pytest.mark.thorough
def test_vectors_and_angles_have_the_residuals_and_summaries_of_a_fit(kind):
    rng, mu = np.random.default_rng(1), np.array([[0.0, 1.0], [1.5, -1.0]])
    data = pd.DataFrame(rng.uniform(-3, 3, (30, 2)), columns=["a", "b"])
    data.loc[4, "a"] = data.loc[9, "b"] = np.nan
    sigma, corr = (
        np.array([[1.0, 2.0], [1.5, 0.7]]),
        np.array([[[1, r], [r, 1]] for r in (0.6, -0.3)]),
    )
    family, params, emission = {
        "MvNormal": (
            nhms.MvNormal, {"sigma": sigma, "corr": corr[:, 0, 1:]},
            pm.MvNormal.dist(mu, corr * sigma[..., None] * sigma[:, None]),
        ),
        "VonMises": (nhms.VonMises, {"kappa": sigma}, pm.VonMises.dist(mu, sigma)),
        "independent": (nhms.Normal, {"sigma": sigma}, pm.Normal.dist(mu, sigma)),
    }[kind]  # fmt: skip
    model = nhms.Model(data, regimes=2, emission=family("a + b ~ 1"), initial="stationary")
    fit = model.at({"mu": mu, "transition": P, **params})
    with pm.Model() as model:
        nhms.HiddenMarkov("y", emission, P, observed=data)
    own = nhms.from_pymc(model, NONE)
    pd.testing.assert_frame_equal(own.residuals(seed=0), fit.residuals(seed=0), atol=1e-5)
    ours, theirs = (r.forecast(2, draws=2, summary=True).drop_dims("draw") for r in (own, fit))
    xr.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_student_vectors_are_conditioned_on_their_earlier_entries():
    scale, y = np.array([[1.0, 0.6], [0.6, 2.0]]), np.array([[2.0, 0.5], [-1.0, 1.0]])
    found = one_regime(pm.MvStudentT.dist(4, mu=np.zeros((1, 2)), scale=scale), y).residuals()
    law = stats.multivariate_t(shape=scale, df=4)
    for (a, b), row in zip(y, stats.norm.cdf(found), strict=True):
        joint = quad(lambda x, a=a: law.pdf([a, x]), -np.inf, b)[0]
        np.testing.assert_allclose(row, [stats.t(4).cdf(a), joint / stats.t(4).pdf(a)])


def test_what_an_emission_cannot_give_is_refused_by_name():
    shares = one_regime(pm.Dirichlet.dist(np.ones((1, 2))), np.array([[0.2, 0.8], [0.5, 0.5]]))
    for call in shares.residuals, lambda: shares.forecast(1, summary=True):
        with pytest.raises(ValueError, match="none for its emission, dirichlet"):
            call()
    with pytest.raises(ValueError, match=r"Put it in pm.Data"):
        one_regime(pm.Normal.dist(Y[:, None]), Y).forecast(4)


def test_a_potential_is_decoded_and_a_name_picks_among_chains():
    density = np.nan_to_num(stats.poisson.logpmf(COUNTS[:, None], RATES[0]))
    with pm.Model() as model:
        pm.Potential(
            "bare", nhms.forward_loglik(pt.as_tensor(density), np.log(P), np.log([0.75, 0.25]))
        )
        nhms.HiddenMarkov("y", pm.Poisson.dist(RATES[0]), P, observed=COUNTS)
    with pytest.raises(ValueError, match=r"chains \['y', 'bare'\]"):
        nhms.from_pymc(model, NONE)
    bare, full = (nhms.from_pymc(model, NONE, name) for name in ("bare", "y"))
    for method in "filtered", "predicted", "smoothed", "viterbi", "log_scores":
        np.testing.assert_allclose(getattr(bare, method)(), getattr(full, method)())
    for call in bare.residuals, bare.simulate, bare.forecast:
        with pytest.raises(ValueError, match="bare has no"):
            call()
    with pytest.raises(ValueError, match="needs observations"):
        nhms.plots.series(bare)


@pytest.mark.thorough
def test_a_maximum_compares_with_a_fit_whichever_way_its_regimes_are_numbered():
    y = nhms.datasets.earthquakes()["count"].astype(float).mask(lambda y: y.index == 5)
    fit = nhms.Model({"y": y}, regimes=2, emission=nhms.Poisson("y ~ 1")).fit()
    with pm.Model() as model:
        rate = pm.Gamma("y_mu", mu=np.array([26, 15]), sigma=5)
        nhms.HiddenMarkov(
            "y", pm.Poisson.dist(rate), pm.Dirichlet("transition", 10 * P), observed=y
        )
    mle = nhms.find_mle(model, start={"y_mu": [26, 15]})
    table = nhms.compare({"formula": fit, "own": mle})
    np.testing.assert_allclose(
        *table[["loglik", "n_params", "aic", "bic"]].to_numpy(float), atol=1e-4
    )
    np.testing.assert_allclose(mle.smoothed()[1], fit.smoothed()[0], atol=1e-3)
    both = nhms.compare_estimates({"formula": fit, "own": mle}).dropna()
    assert len(both) >= 4
    np.testing.assert_allclose(both["own", "estimate"], both["formula", "estimate"], rtol=1e-3)
    rates = both.loc[["y_mu[0]", "y_mu[1]"]]
    np.testing.assert_allclose(rates["own"], rates["formula"], rtol=0.01)

    for other, message in (y + 1, "different values"), (y[1:], "different rows"):
        other = nhms.Model({"y": other}, regimes=1, emission=nhms.Poisson("y ~ 1")).fit()
        with pytest.raises(ValueError, match=message):
            nhms.compare({"formula": other, "own": mle})
