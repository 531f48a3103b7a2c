"""A refusal names the remedy for the mistake that was made."""

import numpy as np
import pymc as pm
import pytest

import pymc_nhms as nhms


@pytest.mark.parametrize(
    ("family", "values", "remedy"),
    [
        (nhms.Gamma, [1, 2, 0], "HurdleGamma"),
        (nhms.LogNormal, [1, 2, 0], "HurdleGamma"),
        (nhms.Weibull, [1, 2, -0.5], "Normal"),
        (nhms.Beta, [0.1, 0.2, 1], "Binomial"),
        (nhms.Beta, [0.1, 0.2, 30], "by 100"),
        (nhms.Poisson, [1, 2, 0.5], "offset"),
        (nhms.Bernoulli, [0, 1, 2], "Binomial.*Categorical"),
        (nhms.Bernoulli, [0, 1, 0.5], "Beta"),
    ],
)
def test_a_value_outside_the_support(family, values, remedy):
    with pytest.raises(ValueError, match=f"at row 2, but .* needs .*{remedy}"):
        nhms.Model({"y": values}, regimes=2, emission=family("y ~ 1"))


def test_a_zero_under_a_gamma_of_ones_own():
    with pm.Model(), pytest.raises(ValueError, match="HurdleGamma"):
        nhms.HiddenMarkov("y", pm.Gamma.dist([1, 2], 1), np.full((2, 2), 0.5), observed=[1.0, 0.0])


def test_an_unseen_label():
    model = nhms.Model({"y": list("abab")}, regimes=1, emission=nhms.Categorical("y ~ 1"))
    with pytest.raises(ValueError, match="levels="):
        model.at({"y_p": 0.5, "transition": 1}).apply({"y": list("abc")})


def test_too_many_regimes_are_refused_at_once(plain):
    with pytest.raises(ValueError, match=r"142 regimes .* the limit is 20,000"):
        nhms.Model(plain, regimes=142, emission=nhms.Normal("y ~ 1"))
    nhms.Model(plain, regimes=140, emission=nhms.Normal("y ~ 1"))
