import numpy as np
import pytest
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.comparison.lrtest import lr_test


def fitted(table, formula="y ~ 1", regimes=2, shared=(), **options):
    emission = nhms.Normal(formula, shared=shared)
    return nhms.Model(table, regimes=regimes, emission=emission, **options).fit()


def test_the_bootstrap_of_a_regression_has_the_exact_law(plain):
    table = plain[:10]
    test = lr_test(fitted(table, regimes=1), fitted(table, "y ~ x", 1), 400, seed=1)
    assert stats.kstest(8 * np.expm1(test.replicates / 10), stats.f(1, 8).cdf).pvalue > 1e-3
    exact = stats.linregress(table["x"], table["y"]).pvalue
    assert test.p_value == pytest.approx(exact, abs=4 * np.sqrt(exact * (1 - exact) / 400))


def test_two_clear_regimes_beat_every_replicate_of_one(plain):
    null, alternative = fitted(plain, regimes=1), fitted(plain)
    test = lr_test(null, alternative, 19, starts=3, seed=1)
    assert (test.p_value, test.df, test.failed) == (0.05, 4, 0)
    assert test.statistic == pytest.approx(2 * (alternative.loglik - null.loglik), abs=1e-3)
    assert "19 replicates" in repr(test)


@pytest.mark.parametrize(
    ("null", "alternative", "df"),
    [
        ({}, {"formula": "y ~ x"}, 2),
        ({"shared": "sigma"}, {}, 1),
        ({}, {"transition": nhms.Logit("~ x")}, 2),
        ({"fixed": {"y_mu": [0, np.nan]}}, {}, 1),
    ],
)
def test_chi_square_where_it_holds(plain, null, alternative, df):
    fits = fitted(plain, **null), fitted(plain, **alternative)
    expected = stats.chi2(df).sf(2 * (fits[1].loglik - fits[0].loglik))
    assert lr_test(*fits, method="chi2").p_value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("null", "alternative", "reason"),
    [
        ({"regimes": 1}, {}, "numbers of regimes"),
        ({"formula": "y ~ I(x**3)"}, {"formula": "y ~ x + I(x**2)"}, "terms that"),
        ({"shared": "mu"}, {"formula": "y ~ x", "shared": "sigma"}, "not a special case"),
        ({"transition": nhms.Logit(allowed=[[1, 1], [1, 0]])}, {}, "boundary"),
        ({"shared": ["mu", "sigma"]}, {}, "coincide"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*regimes 0 and 1 are equal:pymc_nhms.FitWarning")
def test_chi_square_is_refused_elsewhere(plain, null, alternative, reason):
    with pytest.raises(ValueError, match=reason):
        lr_test(fitted(plain, **null), fitted(plain, **alternative), method="chi2")


def test_fits_that_cannot_be_compared_are_refused(plain):
    small, large = fitted(plain, regimes=1), fitted(plain)
    for null, alternative, reason in [
        (large, small, "smaller model first"),
        (small, fitted(plain, "y ~ lag(y, 1)"), "hold_back=1"),
        (small.model.at(small.params), large, "maximum-likelihood"),
    ]:
        with pytest.raises(ValueError, match=reason):
            lr_test(null, alternative)
