"""Tests of forecasts, against their formulas by hand and by their size in simulation."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.comparison.forecast_tests import coverage_tests, diebold_mariano


def test_one_step_ahead_diebold_mariano_is_the_t_test():
    differences = np.random.default_rng(0).normal(0.2, 1, 50)
    assert_allclose(diebold_mariano(differences, 1), stats.ttest_1samp(differences, 0)[:2])


@pytest.mark.parametrize(("n", "horizon"), [(50, 1), (500, 1), (250, 3), (1000, 10)])
def test_diebold_mariano_holds_its_size(n, horizon):
    shocks = np.random.default_rng(0).standard_t(5, (2000, n + horizon - 1))
    series = np.lib.stride_tricks.sliding_window_view(shocks, horizon, axis=1).sum(axis=2)
    size = np.mean([diebold_mariano(own, horizon)[1] < 0.05 for own in series])
    assert size == pytest.approx(0.05, abs=0.018)


@pytest.mark.parametrize(("n", "level"), [(250, 0.01), (1000, 0.01), (1000, 0.05)])
def test_coverage_tests_hold_their_size_and_see_runs(n, level):
    rng, follows = np.random.default_rng(1), np.arange(n) > 0
    p_values = np.array(
        [coverage_tests(rng.random(n) < level, follows, level) for _ in range(2000)]
    )
    sizes = (p_values <= 0.05).mean(axis=0)
    # Hits are few, so not every size can be had.
    assert (sizes < 0.065).all()
    assert (sizes > (0.03 if n > 250 else 0.005)).all()
    kupiec, christoffersen = coverage_tests(np.arange(n) < n * level, follows, level)
    assert christoffersen < 0.01 < 0.5 < kupiec


def test_coverage_tests_agree_with_enumeration():
    def ratios(hits):
        rate = stats.bernoulli.logpmf(hits, hits.mean()) - stats.bernoulli.logpmf(hits, 0.3)
        groups = [hits[1:][hits[:-1] == last] for last in (0, 1)]
        apart = sum(stats.bernoulli.logpmf(g, g.mean()).sum() for g in groups if len(g))
        together = stats.bernoulli.logpmf(hits[1:], hits[1:].mean()).sum()
        return rate.sum(), rate.sum() + apart - together

    series, seen = (
        np.array([*itertools.product([0, 1], repeat=8)]),
        np.array([0, 1, 1, 1, 1, 0, 0, 1]),
    )
    chances = stats.bernoulli.pmf(series, 0.3).prod(axis=1)
    expected = chances @ (np.array([*map(ratios, series)]) >= np.array(ratios(seen)) - 1e-9)
    assert_allclose(coverage_tests(seen > 0, np.arange(8) > 0, 0.3), expected, atol=0.015)


@pytest.fixture
def fits(plain):
    return {
        regimes: nhms.Model(plain[:120], regimes=regimes, emission=nhms.Normal("y ~ x")).fit()
        for regimes in (1, 2)
    }


def test_back_tests_are_compared_on_the_forecasts_that_they_share(fits, plain):
    options = {"known_ahead": ["x"], "quantiles": [0.2]}
    tests = {k: fit.backtest(plain[120:], 2, **options) for k, fit in fits.items()}
    table = nhms.compare({1: tests[1], 2: tests[2][10:]})
    one, two = (tests[k][10:].xs(1, level="horizon") for k in (1, 2))
    row = table.loc[1, 1]
    assert row["n"] == len(one) == 75
    assert row["log_score"] == pytest.approx(one["log_score"].mean())
    assert row["y_crps_dm_p"] == pytest.approx(stats.ttest_rel(one.y_crps, two.y_crps).pvalue)
    assert row["y_hit_0.2"] == pytest.approx(one["y_hit_0.2"].mean())
    assert np.isnan(table.loc[(1, 2), "log_score_dm"])
    with pytest.raises(ValueError, match="forecast different values"):
        nhms.compare({1: tests[1], 2: tests[2].assign(y_observed=100 * tests[2].y_observed)})
    with pytest.raises(ValueError, match="only with back-tests"):
        nhms.compare({1: tests[1], 2: fits[2]})


def test_a_regression_has_its_z_values_fitted_values_and_table(fits, plain):
    line, summary = stats.linregress(plain.x[:120], plain.y[:120]), fits[1].summary()
    z = line.slope / line.stderr * np.sqrt(120 / 118)
    assert_allclose(
        summary.loc["y_mu_coef[0, x]", ["z", "p_value"]], [z, 2 * stats.norm.sf(abs(z))], 1e-5
    )
    assert summary.loc["y_sigma[0]", ["z", "p_value"]].isna().all()
    assert_allclose(fits[1].fitted()["y"], line.intercept + line.slope * plain.x[:120], atol=1e-6)

    means = np.c_[np.ones(120), plain.x[:120]] @ fits[2].params.y_mu_coef.to_numpy().T
    for kind in "predicted", "filtered", "smoothed":
        shares = getattr(fits[2], kind)().to_numpy()
        mean = (shares * means).sum(axis=1)
        assert_allclose(fits[2].fitted(kind)["y"], mean)
        squares = (shares * (means**2 + fits[2].params.y_sigma.to_numpy() ** 2)).sum(axis=1)
        assert_allclose(fits[2].volatility(kind)["y"] ** 2, squares - mean**2)

    table = nhms.regression_table(fits)
    place, (estimate, se, *_) = 4, fits[2].summary().loc["y_mu_coef[1, Intercept]"]
    assert table.index[place] == "y_mu_coef[1, Intercept]"
    assert table[place : place + 2].to_numpy().tolist() == [
        ["", f"{estimate:.3f}***"],
        ["", f"({se:.3f})"],
    ]
    assert table.loc["Log-likelihood", 1] == f"{fits[1].loglik:.2f}"


def test_the_shortfall_of_counts_is_the_mean_of_their_lowest_share():
    counts = nhms.Model(pd.DataFrame({"y": [3, 8, 5]}), regimes=1, emission=nhms.Poisson("y ~ 1"))
    ahead = counts.at({"y_mu": 6, "transition": [[1]]}).forecast(1, quantiles=[0.2])
    expected = stats.poisson(6).ppf((np.arange(10**5) + 0.5) / 10**5 * 0.2).mean()
    assert ahead.y_shortfall.item() == pytest.approx(expected, abs=1e-4)
