"""Which regime gets which number."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pymc_nhms as nhms


def normal(data, formula="y ~ 1", shared=(), **options):
    return nhms.Model(data, regimes=2, emission=nhms.Normal(formula, shared=shared), **options)


@pytest.fixture
def opposed(plain):
    """The higher regime has the smaller scale and the smaller slope."""
    noise = plain.y - 3 * plain.truth
    return plain.assign(y=np.where(plain.truth, 6 + noise / 2 - plain.x, noise + plain.x))


def test_returns_keep_their_numbers_as_the_series_grows():
    rng = np.random.default_rng(0)
    is_wild = np.cumsum(rng.random(20_000) < 0.02) % 2
    y = rng.normal(0.08 - 0.2 * is_wild, 0.7 + is_wild)
    for rows in 500, 2000, 20_000:
        fit = normal({"y": y[:rows]}).fit()
        assert_allclose(fit.params.y_sigma, [0.7, 1.7], rtol=0.15)
    means = fit.summary().loc[["y_mu[0]", "y_mu[1]"]]
    assert -means.estimate.diff().iloc[1] > 5 * np.hypot(*means.se)


@pytest.mark.parametrize("name", ["y_sigma", "y_mu_coef[x]"])
def test_order_by_chooses_the_numbers(opposed, name, tmp_path):
    usual = normal(opposed, "y ~ x").fit()
    swapped = usual.params.y_mu_coef[::-1]
    model = normal(opposed, "y ~ x", order_by=name)
    for fit in model.fit(), model.fit(start=usual.params), usual.model.fit(order_by=name):
        assert_allclose(fit.params.y_mu_coef, swapped, atol=1e-4)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(nhms.load(tmp_path / "fit.nc").model.fit().params.y_mu_coef, swapped, atol=1e-4)
    draws = model.approximate(seed=0).params.y_mu_coef
    assert_allclose(draws.mean(["chain", "draw"]), swapped, atol=0.1)
    assert_allclose(usual.model.fit().params.y_mu_coef, usual.params.y_mu_coef)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"order_by": "sigma"}, r"one of \['y_mu', 'y_sigma'\], not 'sigma'"),
        ({"order_by": "y_sigma", "shared": "sigma"}, "differs between the regimes"),
        ({"order_by": "y_sigma", "fixed": {"y_mu": [0, np.nan]}}, "have a meaning already"),
        ({"order_by": "y_sigma", "known": "truth"}, "have a meaning already"),
    ],
)
def test_order_by_is_never_ignored(plain, options, reason):
    with pytest.raises(ValueError, match=reason):
        normal(plain, **options)


def test_order_by_in_a_model_of_ones_own(opposed, interpreted):
    with pm.Model():
        emission = pm.Normal.dist(pm.Normal("mu", shape=2), pm.HalfNormal("sigma", shape=2))
        moves = pm.Dirichlet("moves", np.ones((2, 2)))
        nhms.HiddenMarkov("y", emission, moves, observed=opposed.y)
        mle = nhms.find_mle(starts=3, order_by="sigma")
        with pytest.raises(ValueError, match="one value for each regime"):
            nhms.find_mle(order_by="moves")
    assert_allclose(mle.params.mu, normal(opposed).fit().params.y_mu[::-1], atol=1e-3)
