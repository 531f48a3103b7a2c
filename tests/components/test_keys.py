"""A family or transition of one's own gets its own graph, wherever its options are kept."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.components import compilation as compiled

Y = np.array([0.3, -4.0, 1.5, 7.0, -0.2])
SETTINGS = {"nu": 3}


class Heavy(nhms.Normal):
    def distribution(self, mu, sigma):
        return pm.StudentT.dist(nu=self.nu, mu=mu, sigma=sigma)


class FromModule(Heavy):
    nu = property(lambda self: SETTINGS["nu"])


def in_attribute(family, nu):
    family.nu = nu
    return family


def in_class(nu):
    Heavy.nu = nu
    return Heavy("y ~ 1")


def in_module(nu):
    SETTINGS["nu"] = nu
    return FromModule("y ~ 1")


def in_closure(nu):
    class Heavy(nhms.Normal):
        def distribution(self, mu, sigma):
            return pm.StudentT.dist(nu=nu, mu=mu, sigma=sigma)

    return Heavy("y ~ 1")


def standard(family):
    model = nhms.Model({"y": Y}, regimes=1, emission=family)
    return model.at({"y_mu": 0, "y_sigma": 1, "transition": 1})


@pytest.mark.parametrize(
    "family", [partial(in_attribute, Heavy("y ~ 1")), in_class, in_module, in_closure]
)
def test_each_option_has_its_own_density_residuals_and_draws(family):
    for nu in 3, 100:
        fit, law = standard(family(nu)), stats.t(nu)
        assert fit.loglik == pytest.approx(law.logpdf(Y).sum())
        np.testing.assert_allclose(fit.residuals().squeeze(), stats.norm.ppf(law.cdf(Y)), atol=1e-5)
        assert stats.kstest(fit.simulate(draws=4000, seed=0).y.values.ravel(), law.cdf)[0] < 0.015


def test_a_model_keeps_the_option_that_it_was_built_with():
    family = in_attribute(Heavy("y ~ 1"), 3)
    fit, family.nu = standard(family), 100
    assert fit.loglik == pytest.approx(stats.t(3).logpdf(Y).sum())


def test_the_same_graph_is_compiled_once():
    first = standard(in_closure(3)).loglik
    count = len(compiled._compiled)
    assert (standard(in_closure(3)).loglik, len(compiled._compiled)) == (first, count)


def test_a_transition_with_an_option():
    class Steep(nhms.Probit):
        def graph(self, predictors):
            return self.gain * predictors[0]

    params = {"y_mu": [0, 3], "y_sigma": 2}
    build = partial(nhms.Model, {"y": Y}, regimes=2, emission=nhms.Normal("y ~ 1"))
    for gain in 1.0, 3.0:
        transition = Steep()
        transition.gain = gain
        leave = 1 / (1 + np.exp(gain))
        ours = params | {"transition": stats.norm.cdf([[1, -1], [-1, 1]])}
        same = params | {"transition": [[1 - leave, leave], [leave, 1 - leave]]}
        assert build(transition=transition).loglik(ours) == pytest.approx(build().loglik(same))


def test_a_new_distribution_replaces_its_parents_density():
    class Geometric(nhms.Poisson):
        def distribution(self, mu):
            return pm.Geometric.dist(pt.reciprocal(1 + mu))

    model = nhms.Model({"y": [1, 4, 2]}, regimes=1, emission=Geometric("y ~ 1"))
    expected = stats.geom(0.25).logpmf([1, 4, 2]).sum()
    assert model.loglik({"y_mu": 3, "transition": 1}) == pytest.approx(expected)
