"""What families refuse, and what they make of labels and angles."""

import numpy as np
import pandas as pd
import pytest

import pymc_nhms as nhms
from pymc_nhms.families.circular import ANGLE, AngleBlock


def model(family, **columns):
    return nhms.Model(columns, regimes=2, emission=family)


@pytest.mark.parametrize(
    ("kind", "good", "bad", "words"),
    [
        (nhms.StudentT, [0, 1, 2], np.inf, "inf"),
        (nhms.HurdleGamma, [0, 1, 2], -999, "-999 at row 3.*code for missing"),
        (nhms.Gamma, [1, 2, 3], 0, "0 at row 3.*above 0"),
        (nhms.LogNormal, [1, 2, 3], 0, "above 0"),
        (nhms.Weibull, [1, 2, 3], -1, "above 0"),
        (nhms.Beta, [0.1, 0.2, 0.3], 1, "strictly between"),
        (nhms.Poisson, [0, 1, 2], 1.5, "1.5 at row 3.*whole numbers"),
        (nhms.NegativeBinomial, [0, 1, 2], -1, "whole numbers"),
        (nhms.ZeroInflatedPoisson, [0, 1, 2], 0.5, "whole numbers"),
        (nhms.Bernoulli, [0, 1, 1], 2, "0 or 1"),
        (nhms.Categorical, [0, 1, 2], 0.5, "labels or whole numbers"),
        (nhms.VonMises, [0, 1, 2], 270, "270 at row 3.*radians"),
        (nhms.VonMises, [0, 1, 2], -4, "radians"),
    ],
)
def test_a_value_outside_the_support_is_named(kind, good, bad, words):
    model(kind("y ~ 1"), y=good * 2)
    with pytest.raises(ValueError, match=f"'y'.*{words}"):
        model(kind("y ~ 1"), y=[*good, bad, *good])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: nhms.Gamma("y ~ 1", alpha="~ x"), "no formula alpha="),
        (lambda: nhms.HurdleGamma("y ~ 1", wet=-1), "wet must be"),
        (lambda: nhms.HurdleGamma("y ~ 1", wet="1"), "wet must be"),
        (lambda: nhms.Binomial("y ~ 1", trials=2.5), "trials must be"),
        (lambda: nhms.Categorical("y ~ 1", levels=["a", "a"]), "levels must"),
        (lambda: nhms.MvNormal("a + b ~ 1", covariance="tied"), "covariance must"),
        (lambda: nhms.MvNormal("a + b ~ 1", covariance="diagonal", corr="~ x"), "no formula corr"),
        (lambda: nhms.VonMises("y ~ x:lag(y, 1)"), "is an angle"),
        (lambda: nhms.VonMises("a + b ~ lag(a, 1)"), "one response"),
        (lambda: nhms.VonMises("y ~ 0 + lag(y, 1)"), "intercept"),
        (lambda: nhms.SwitchingMean("y ~ lag(y, 1)", order=1), "no terms"),
        (lambda: nhms.SwitchingMean("y ~ 1", order=0), "order must"),
        (lambda: model(nhms.Poisson("y ~ 1", shared="sigma"), y=[1, 2]), "shared= names"),
        (lambda: model(nhms.MvNormal("a + b ~ 1"), a=[1, 2, 4], b=[9, 8, 6]), "'b' is a comb"),
        (lambda: model(nhms.HurdleGamma("y ~ 1"), y=[0, 2, 2]).fit(), "two different amounts"),
        (lambda: model(nhms.HurdleGamma("y ~ 1", wet=5), y=[0, 1, 6]).fit(), "at least wet=5"),
        (lambda: model(nhms.Binomial("y ~ 1", trials=3), y=[1, 4]), "4 at row 1.*trials=3"),
        (lambda: model(nhms.Binomial("y ~ 1", trials="n"), y=[1, 4], n=[9, 3]), "4 at row 1"),
        (lambda: model(nhms.Binomial("y ~ 1", trials="n"), y=[1, 0], n=[9, 0.5]), "'n' is 0.5"),
        (lambda: model(nhms.Categorical("y ~ 1", levels=["a", "b"]), y=["a", "c"]), "'c' at row 1"),
        (lambda: model(nhms.Categorical("a + b ~ 1"), a=[0, 1], b=[0, 2]), "different levels"),
    ],
)
def test_a_bad_declaration_is_explained(build, words):
    with pytest.raises(ValueError, match=words):
        build()


def test_labels_keep_their_meaning_on_other_rows_and_in_simulation():
    family = nhms.Categorical("y ~ 1")
    labelled = model(family, y=["rest", "walk", None, "feed", "rest", "walk"])
    p = [[0.0, 0.25, 0.75]] * 2
    fit = labelled.at({"y_p": p, "transition": np.full((2, 2), 0.5)})
    assert list(fit.params["y_level"].values) == ["feed", "rest", "walk"]
    assert fit.apply({"y": ["walk", "rest", "walk"]}).loglik == pytest.approx(np.log(9 / 64))
    assert set(fit.simulate(100, seed=0)["y"].values.ravel()) == {"rest", "walk"}
    with pytest.raises(ValueError, match="'swim' at row 0"):
        fit.apply({"y": ["swim"]})
    # The declaration itself remembers nothing.
    assert model(family, y=[3, 4, 3]).definition.problem.spec.layout.n_params == 4


def test_a_probability_of_zero_rules_out_only_what_it_should():
    table = pd.DataFrame({"y": [1.0, 2.0, 0.0]})
    params = {"y_mu": 1, "y_sigma": 1, "y_psi": 1, "transition": np.full((2, 2), 0.5)}
    assert model(nhms.HurdleGamma("y ~ 1"), **table[:2]).loglik(params) == pytest.approx(-3)
    assert model(nhms.HurdleGamma("y ~ 1"), **table).loglik(params) == -np.inf


def test_draws_of_a_direction_are_not_split_by_the_cut():
    block = AngleBlock.free("mu", 1, 1, None, link=ANGLE)
    draws = np.array([3.0, 3.1, 3.2 - 2 * np.pi, 3.0 + 4 * np.pi])
    np.testing.assert_allclose(block.natural(draws[:, None, None]).ravel(), [3.0, 3.1, 3.2, 3.0])
