"""The width of a family that declares none."""

import numpy as np
import pymc as pm
import pytest

import pymc_nhms as nhms


class Bell(nhms.Family):
    parameters = (nhms.Parameter("mu"), nhms.Parameter("sigma", nhms.links.LOG))

    def distribution(self, mu, sigma):
        return pm.Normal.dist(mu, sigma)

    def start(self, y, weights):
        mu = weights @ y
        return {"mu": mu, "sigma": np.sqrt(weights @ y**2 - mu**2)}


class Amounts(Bell):
    support = nhms.supports.NON_NEGATIVE

    def distribution(self, mu, sigma):
        return pm.HurdleLogNormal.dist(0.8, mu, sigma)


class Undrawable(Bell):
    def distribution(self, mu, sigma):
        return pm.CustomDist.dist(mu, sigma, logp=lambda y, *p: pm.logp(pm.Normal.dist(*p), y))


VALUES = {"mu": np.array([[-20.0, 0], [5, 5]]), "sigma": np.array([[1.0, 1e-9], [0.1, 3]])}


@pytest.mark.parametrize("family", [Bell, Amounts])
def test_it_is_the_median_distance_on_the_scale_of_the_support(family):
    # The median of |N(0, 2)| is 0.954, and that of 160 pairs has a standard error of 9%.
    np.testing.assert_allclose(family("a + b ~ 1").spread(**VALUES), 0.954 * VALUES["sigma"], 0.3)


def test_without_draws_there_is_none():
    assert Undrawable("a + b ~ 1").spread(**VALUES) is None


def test_a_regime_on_tied_values_is_a_collapse(plain):
    tied = plain.assign(y=np.where(np.arange(200) // 30 == 2, 1.5, plain.y))
    ours, normal = (
        nhms.Model(tied, regimes=2, emission=family("y ~ 1")).fit()
        for family in (Bell, nhms.Normal)
    )
    assert "collapsed" in set(ours.optima.status)
    assert ours.loglik == pytest.approx(normal.loglik)
