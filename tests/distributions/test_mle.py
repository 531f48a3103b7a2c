import numpy as np
import pymc as pm
import pytensor
import pytest

from pymc_nhms import FitWarning, Model, Normal, datasets, find_mle
from pymc_nhms.distributions import HiddenMarkov, MarkovSwitching, logit_transition

pytestmark = pytest.mark.usefixtures("interpreted")

Y = np.random.default_rng(0).normal(2, 3, 50)


def gaussian(y):
    with pm.Model(coords={"entry": ["used", "idle"]}) as model:
        mu = pm.Normal("mu", pm.Normal("hyper"), 0.01, dims="entry")
        sigma = pm.HalfNormal("sigma", 0.01)
        pm.Deterministic("variance", sigma**2)
        pm.Deterministic("unknown", mu - model["hyper"])
        pm.Normal("y", mu[0], sigma, observed=y)
    return model


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_closed_form_in_any_units_and_under_tight_priors(unit):
    y = unit * Y
    mle = find_mle(gaussian(y), start={"sigma": unit})
    table = mle.summary()
    assert list(table.index) == ["mu[used]", "mu[idle]", "sigma", "variance"]
    assert (mle.converged, mle.n_params) == (True, 2)
    np.testing.assert_allclose(table["estimate"].iloc[[0, 2]], [y.mean(), y.std()], rtol=1e-5)
    np.testing.assert_allclose(
        table["se"], y.std() / np.sqrt([50, np.nan, 100, 25 / y.var()]), rtol=1e-5
    )
    assert mle.loglik == pytest.approx(-25 * np.log(2 * np.pi * np.e * y.var()))


def test_default_starts_leave_the_saddle_of_equal_regimes():
    with pm.Model() as model:
        rates = pm.Gamma("rates", mu=20, sigma=10, shape=2)
        matrix = pm.Dirichlet("matrix", np.ones((2, 2)))
        pm.Deterministic("ratio", rates[1] / rates[0])
        HiddenMarkov("y", pm.Poisson.dist(rates), matrix, observed=datasets.earthquakes()["count"])
    mle = find_mle(model, starts=3)
    # The stationary two-state fit of Zucchini and MacDonald (2009).
    assert (mle.loglik, mle.n_params) == (pytest.approx(-342.3183, abs=1e-4), 4)
    np.testing.assert_allclose(np.sort(mle.params["rates"]), [15.472, 26.125], atol=1e-3)
    assert find_mle(model, start=mle.params, max_iter=1).converged
    with pytest.warns(FitWarning, match="reached max_iter=2"):
        assert not find_mle(model, starts=3, max_iter=2).converged
    with pytest.warns(FitWarning, match="in y, regimes 0 and 1 are equal"):
        assert not find_mle(model, start={"rates": [20, 20]}).converged


def test_unidentified_model_is_reported():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 1) * pm.Normal("b", 1), pm.HalfNormal("sigma"), observed=Y)
    with pytest.warns(FitWarning, match="cannot tell a, b apart"):
        table = find_mle(model, starts=1).summary()
    assert list(table["note"]) == ["the likelihood is flat here"] * 2 + [""]
    assert table["se"]["sigma"] == pytest.approx(Y.std() / 10, rel=1e-4)


@pytest.mark.parametrize(
    ("start", "message"),
    [({"sd": 1}, "free variables are"), ({"mu": 1}, "must have shape"), ({"sigma": -1}, "finite")],
)
def test_bad_start(start, message):
    with pytest.raises(ValueError, match=message), np.errstate(all="ignore"):
        find_mle(gaussian(Y), start=start)


def test_single_precision_is_refused():
    with pytensor.config.change_flags(floatX="float32"), pytest.raises(ValueError, match="double"):
        find_mle(gaussian(Y))


def test_impossible_row_is_named():
    with pm.Model() as model:
        pm.Exponential("rain", pm.HalfNormal("rate"), observed=[1.0, 2.0, -999.0])
    with pytest.raises(ValueError, match="row 2 of rain"):
        find_mle(model)


def test_maximum_with_a_probability_of_zero():
    with pm.Model() as model:
        emission = pm.Poisson.dist(pm.Gamma("rates", mu=20, sigma=10, shape=3))
        matrix = pm.Dirichlet("matrix", np.ones((3, 3)))
        counts = datasets.earthquakes()["count"]
        HiddenMarkov("y", emission, matrix, initial="estimated", observed=counts)
    mle = find_mle(model, starts=3)
    # The three-state fit by EM of Zucchini and MacDonald (2009).
    assert (mle.loglik, mle.converged) == (pytest.approx(-328.5275, abs=1e-4), True)
    assert mle.params["matrix"].min() < 1e-6
    assert (mle.se["rates"] > 0.5).all()
    table = mle.summary()
    assert table["note"]["matrix[2, 0]"] == "on the boundary"
    assert list(table["se"].isna()) == list(table["note"] != "")


def hidden_gaussian(y):
    with pm.Model() as model:
        emission = pm.Normal.dist(pm.Normal("mu", shape=2), pm.HalfNormal("sigma", shape=2))
        HiddenMarkov("y", emission, pm.Dirichlet("matrix", np.ones((2, 2))), observed=y)
    return model


def formula_loglik(y):
    return Model({"y": y}, regimes=2, emission=Normal("y ~ 1")).fit().loglik


@pytest.mark.parametrize(("unit", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
def test_default_starts_do_not_depend_on_the_units(plain, unit, shift):
    mle = find_mle(hidden_gaussian(unit * plain["y"] + shift), starts=6)
    assert mle.loglik + 200 * np.log(unit) == pytest.approx(formula_loglik(plain["y"]), abs=1e-5)


def test_regular_maximum_is_preferred_to_a_collapsed_one(plain):
    y = plain["y"].mask(plain.index.isin(range(50, 80)), 1.3)
    model, onto_the_run = hidden_gaussian(y), {"mu": [1.3, 1.3], "sigma": [2, 1e-3]}
    with pytest.warns(FitWarning, match="the scale of regime 1 runs to zero"):
        assert not find_mle(model, start=onto_the_run).converged
    mle = find_mle(model, start=onto_the_run, starts=10)
    assert (mle.converged, mle.loglik) == (True, pytest.approx(formula_loglik(y), abs=1e-5))


def test_strict_maximum_on_three_close_values_is_a_collapse():
    y = np.r_[Y, 2.99, 3.0, 3.01]
    with pytest.warns(FitWarning, match="in y, regime 0 is very narrow"):
        mle = find_mle(hidden_gaussian(y), start={"mu": [3, 2], "sigma": [0.01, 3]})
    assert not mle.converged


@pytest.mark.parametrize(("rows", "mean", "sd"), [(50, 0, 0.001), (6, -25, 4)])
def test_quiet_or_rare_regime_is_no_collapse(rows, mean, sd):
    own = np.random.default_rng(1).normal(mean, sd, rows)
    mle = find_mle(hidden_gaussian(np.r_[Y[:25], own, Y[25:]]), starts=6)
    assert mle.converged
    np.testing.assert_allclose(np.sort(mle.params["sigma"]), np.sort([own.std(), Y.std()]), 0.02)


def test_threshold_is_reported(plain):
    y = plain["y"] - 3 * plain["truth"] + 3 * (plain["x"] > 0)
    with pm.Model() as model:
        mu = pm.Normal("mu", [0, 3])
        level, slope = pm.Normal("level", shape=2), pm.Normal("slope", shape=2)
        MarkovSwitching(
            "y", lambda _, x: (pm.Normal.dist(mu), logit_transition(level + slope * x)),
            covariates=plain["x"], observed=y,
        )  # fmt: skip
    with pytest.warns(FitWarning, match="slopes for leaving regime . run to infinity.*Threshold"):
        assert not find_mle(model, starts=1).converged
