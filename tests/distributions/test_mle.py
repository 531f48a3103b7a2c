import numpy as np
import pymc as pm
import pytest

from pymc_nhms import datasets
from pymc_nhms.distributions import HiddenMarkov, find_mle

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
    with pytest.warns(UserWarning, match="did not reach a strict maximum"):
        assert not find_mle(model, starts=1, max_iter=1).converged


def test_unidentified_model_is_reported():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b"), observed=Y)
    with pytest.warns(UserWarning, match="not identified"):
        assert find_mle(model, starts=1).summary()["se"].isna().all()


@pytest.mark.parametrize(
    ("start", "message"),
    [({"sd": 1}, "free variables are"), ({"mu": 1}, "must have shape"), ({"sigma": -1}, "finite")],
)
def test_bad_start(start, message):
    with pytest.raises(ValueError, match=message), np.errstate(all="ignore"):
        find_mle(gaussian(Y), start=start)
