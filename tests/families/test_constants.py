"""Responses that never vary, means of zero, and intercepts fixed at infinity."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_nhms as nhms

MOVES = [[0.9, 0.1], [0.2, 0.8]]


@pytest.fixture
def counts(plain):
    rng = np.random.default_rng(2)
    return plain.assign(
        n=rng.poisson(1 + 6 * plain.truth),
        gated=rng.poisson(plain.truth * np.exp(1 + 0.3 * plain.x)),
        rain=rng.gamma(2, 1 + 4 * plain.truth) * (rng.random(200) < 0.2 + 0.7 * plain.truth),
        silent=0,
    )


def by_matrices(densities):
    """The log-likelihood under ``MOVES``, from its stationary law."""
    law = np.array([2, 1]) / 3
    for density in densities:
        law = (law * density) @ MOVES
    return np.log(law.sum())


def use_everywhere(fit, path, future=None):
    assert fit.converged
    assert fit.model.loglik(fit.params) == pytest.approx(fit.loglik)
    assert fit.model.fit("em", start=fit.params).loglik == pytest.approx(fit.loglik, abs=1e-3)
    assert fit.summary().se.notna().sum() >= 4
    fit.save(path / "fit.nc")
    assert nhms.load(path / "fit.nc").aic == pytest.approx(fit.aic)
    assert np.isfinite(fit.forecast(1, data=future).to_dataarray()).all()
    assert np.isfinite(fit.model.approximate(20, seed=0).log_scores()).all()


@pytest.mark.parametrize(
    ("family", "params", "density"),
    [
        (nhms.Poisson, {"y_mu": [0.5, 2]}, stats.poisson([0.5, 2]).pmf(0)),
        (nhms.Poisson, {"y_mu": [0, 2]}, stats.poisson([0, 2]).pmf(0)),
        (nhms.Normal, {"y_mu": [0, 2], "y_sigma": 1}, stats.norm([0, 2]).pdf(0)),
        (nhms.HurdleGamma, {"y_mu": 3, "y_sigma": 2, "y_psi": [0.1, 0.6]}, [0.9, 0.4]),
    ],
)
def test_six_zeros_have_a_likelihood_but_no_estimates(family, params, density):
    model = nhms.Model({"y": np.zeros(6)}, regimes=2, emission=family("y ~ 1"))
    assert model.loglik(params | {"transition": MOVES}) == pytest.approx(by_matrices([density] * 6))
    for method in model.fit, model.sample, model.approximate:
        with pytest.raises(ValueError, match="'y' has the same value on every row"):
            method()


@pytest.mark.parametrize(
    ("family", "other"),
    [(nhms.Poisson, "n"), (nhms.NegativeBinomial, "n"), (nhms.HurdleGamma, "rain")],
)
def test_a_silent_channel_changes_nothing(counts, family, other, tmp_path):
    fit = nhms.Model(counts, regimes=2, emission=family(f"{other} + silent ~ 1")).fit()
    alone = nhms.Model(counts, regimes=2, emission=family(f"{other} ~ 1")).fit()
    assert fit.loglik == pytest.approx(alone.loglik, abs=1e-3)
    np.testing.assert_allclose(fit.smoothed(), alone.smoothed(), atol=1e-3)
    assert not fit.simulate(seed=0).silent.any()
    use_everywhere(fit, tmp_path)


def test_the_past_of_a_silent_channel_has_no_slope(counts):
    emission = nhms.Poisson("n + silent ~ log1p(lag(n, 1)) + log1p(lag(silent, 1))")
    fit = nhms.Model(counts, regimes=2, emission=emission).fit()
    alone = nhms.Model(counts, regimes=2, emission=nhms.Poisson("n ~ log1p(lag(n, 1))")).fit()
    assert fit.loglik == pytest.approx(alone.loglik, abs=1e-3)
    assert "lag(silent" not in "".join(fit.summary().index)


def test_a_silent_channel_in_a_model_of_ones_own(counts):
    with pm.Model():
        mu = pm.HalfNormal("mu", 5, shape=(2, 2))
        moves = pm.Dirichlet("moves", np.ones((2, 2)))
        observed = counts[["n", "silent"]].to_numpy()
        nhms.HiddenMarkov("y", pm.Poisson.dist(mu), moves, observed=observed)
        found = nhms.find_mle()
    alone = nhms.Model(counts, regimes=2, emission=nhms.Poisson("n ~ 1")).fit()
    assert found.loglik == pytest.approx(alone.loglik, abs=1e-3)


def test_a_constant_with_a_width_is_refused_among_others_too(counts):
    with pytest.raises(ValueError, match="'silent' has the same value on every row"):
        nhms.Model(counts, regimes=2, emission=nhms.Normal("y + silent ~ 1")).fit()


def test_a_constant_count_of_different_totals_has_a_rate():
    data = pd.DataFrame({"y": 2, "size": np.arange(1.0, 11)})
    fit = nhms.Model(data, regimes=1, emission=nhms.Poisson("y ~ offset(log(size))")).fit()
    assert np.exp(fit.params.y_mu_coef[0, 0]) == pytest.approx(20 / 55, rel=1e-5)


def test_a_mean_of_zero(plain, tmp_path):
    y = (plain.x * (1 + 3 * plain.truth)).to_numpy()
    model = nhms.Model({"y": y}, regimes=2, emission=nhms.Normal("y ~ 0"))
    expected = by_matrices(stats.norm(0, [1, 4]).pdf(y[:, None]))
    assert model.loglik({"y_sigma": [1, 4], "transition": MOVES}) == pytest.approx(expected)
    fit = model.fit()
    assert fit.n_params == 4
    np.testing.assert_allclose(fit.params.y_sigma, [1, 4], rtol=0.2)
    use_everywhere(fit, tmp_path)


def test_an_intercept_at_minus_infinity(counts, tmp_path):
    options = {"regimes": 2, "emission": nhms.Poisson("gated ~ x")}
    rates = np.exp(1 + 0.3 * counts.x.to_numpy())[:, None] * [0, 1]
    expected = by_matrices(stats.poisson(rates).pmf(counts[["gated"]]))
    params = {"gated_mu_coef": [[-np.inf, 7], [1, 0.3]], "transition": MOVES}
    fixed = {"gated_mu_coef": [[-np.inf, np.nan], [np.nan, np.nan]]}
    model = nhms.Model(counts, fixed=fixed, **options)
    assert model.loglik(params) == pytest.approx(expected)
    assert nhms.Model(counts, **options).loglik(params) == pytest.approx(expected)
    fit = model.fit()
    assert (fit.n_params, fit.loglik > expected) == (4, True)
    drawn = fit.simulate(seed=0)
    assert not drawn.gated.where(drawn.regime == 0, 0).any()
    use_everywhere(fit, tmp_path, {"x": [0.0]})


def test_a_regime_that_is_fixed_dry_has_no_amounts(counts):
    emission = nhms.HurdleGamma("rain ~ 1")
    fit = nhms.Model(counts, regimes=2, emission=emission, fixed={"rain_psi": [0, np.nan]}).fit()
    assert fit.n_params == 3 + 2


@pytest.mark.parametrize("fixed", [{"y_sigma": [0, np.nan]}, {"y_mu": [-np.inf, np.nan]}])
def test_an_infinity_that_leaves_no_distribution_is_refused(plain, fixed):
    with pytest.raises(ValueError, match="outside its range"):
        nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ 1"), fixed=fixed)
